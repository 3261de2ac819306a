td_module(USES runtime/base runtime/os runtime/quant runtime/device runtime/model)

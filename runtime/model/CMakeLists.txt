td_module(USES runtime/base runtime/os runtime/quant runtime/formats runtime/device)

td_module(USES runtime/base runtime/device runtime/formats runtime/os runtime/quant)

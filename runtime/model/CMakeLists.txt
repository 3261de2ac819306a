td_module(FOLDERS families USES runtime/base runtime/os runtime/quant runtime/formats runtime/device)

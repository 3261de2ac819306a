td_module(USES runtime/device runtime/formats runtime/quant)

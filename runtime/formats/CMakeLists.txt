td_module(USES runtime/base runtime/os runtime/quant LIBRARIES PkgConfig::JANSSON)

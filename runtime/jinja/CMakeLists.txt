td_module(USES runtime/base LIBRARIES PkgConfig::JANSSON PkgConfig::UTF8PROC m)

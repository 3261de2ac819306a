td_module(USES runtime/base runtime/formats runtime/text LIBRARIES PkgConfig::UTF8PROC)

td_module(USES runtime/base runtime/text LIBRARIES PkgConfig::UTF8PROC)

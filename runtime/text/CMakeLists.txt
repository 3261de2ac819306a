td_module(USES runtime/base runtime/formats LIBRARIES PkgConfig::PCRE2 PkgConfig::UTF8PROC)

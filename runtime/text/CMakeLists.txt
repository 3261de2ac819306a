td_module(USES runtime/base runtime/formats runtime/jinja LIBRARIES PkgConfig::PCRE2 PkgConfig::UTF8PROC)

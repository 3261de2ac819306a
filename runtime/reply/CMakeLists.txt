td_module(USES runtime/base runtime/formats runtime/jinja runtime/text runtime/grammar)

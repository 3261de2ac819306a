td_module(USES runtime/base runtime/kv LIBRARIES m)

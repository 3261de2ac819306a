td_module(FOLDERS policy USES runtime/base runtime/kv LIBRARIES m)

td_module(USES runtime/base)

td_module(USES runtime/base runtime/device runtime/kv runtime/model runtime/weights)

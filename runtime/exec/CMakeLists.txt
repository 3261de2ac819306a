td_module(USES runtime/base runtime/os runtime/device runtime/kv runtime/model runtime/sched)

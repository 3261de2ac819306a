td_module(USES runtime/kv runtime/model runtime/sched)

td_module(USES runtime/base runtime/os runtime/model runtime/weights runtime/layout runtime/sched)

td_module(USES runtime/base runtime/os runtime/sched runtime/exec)

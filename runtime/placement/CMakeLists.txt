td_module(USES runtime/base runtime/os runtime/device runtime/model runtime/sched runtime/exec)

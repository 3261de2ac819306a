td_module(USES runtime/base runtime/os runtime/model runtime/layout runtime/sched runtime/exec
    runtime/placement)

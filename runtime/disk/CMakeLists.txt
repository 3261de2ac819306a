td_module(USES runtime/base runtime/os runtime/formats runtime/model runtime/kv runtime/sched
    runtime/exec LIBRARIES PkgConfig::SODIUM)

td_module(USES runtime/base runtime/os runtime/device runtime/formats runtime/model runtime/sched
    runtime/exec runtime/placement LIBRARIES PkgConfig::JANSSON)

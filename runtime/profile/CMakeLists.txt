td_module(USES runtime/base runtime/os runtime/device runtime/formats runtime/model runtime/sched
    runtime/exec runtime/placement LIBRARIES PkgConfig::JANSSON)
target_compile_definitions(td_runtime_profile PRIVATE TD_VERSION="${PROJECT_VERSION}")

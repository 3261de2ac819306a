if(TD_HAVE_OPENCL)
    td_module(USES runtime/base runtime/os runtime/device backends/gpu)
    target_include_directories(td_backends_opencl SYSTEM PUBLIC ${TANDEM_OPENCL_INCLUDE})
endif()

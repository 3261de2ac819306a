if(TD_HAVE_VULKAN)
    td_module(USES runtime/base runtime/os runtime/device backends/gpu)
    target_include_directories(td_backends_vulkan SYSTEM PUBLIC ${TANDEM_VULKAN_INCLUDE})
endif()

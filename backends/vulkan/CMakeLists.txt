if(NOT TD_HAVE_VULKAN)
    return()
endif()
td_module(USES runtime/base runtime/os runtime/device backends/gpu generated/spirv)
target_include_directories(td_backends_vulkan SYSTEM
    PRIVATE ${PROJECT_BINARY_DIR}/generated PUBLIC ${TANDEM_VULKAN_INCLUDE})
add_dependencies(td_backends_vulkan td_shaders)

set(below runtime/base runtime/os runtime/device)

td_module(backends/cpu SOURCES attention.c backend.c matmul.c rows.c team.c
    USES ${below} kernels/cpu)
td_module(backends/gpu SOURCES dispatch.c USES ${below})

if(TD_HAVE_VULKAN)
    td_module(backends/vulkan
        SOURCES adapter.c backend.c buffer.c loader.c pipeline.c program.c queue.c
        USES ${below} backends/gpu generated/spirv)
    target_include_directories(td_backends_vulkan SYSTEM
        PRIVATE ${PROJECT_BINARY_DIR}/generated PUBLIC ${TANDEM_VULKAN_INCLUDE})
    add_dependencies(td_backends_vulkan td_shaders)
endif()

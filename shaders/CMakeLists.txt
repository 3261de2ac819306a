# Compiles each kernel to generated/vulkan/NAME.spv.
file(GLOB included CONFIGURE_DEPENDS *.glsl)
td_kernels_for(glsl kernels)
if(NOT TD_HAVE_VULKAN_MATRIX)
    list(REMOVE_ITEM kernels gemm_matrix attention_cooperative)
endif()
foreach(kernel IN LISTS kernels)
    set(stem ${PROJECT_BINARY_DIR}/generated/vulkan/${kernel})
    td_configure_entry(${kernel} entry.comp.in ${stem}.comp)
    add_custom_command(OUTPUT ${stem}.spv DEPENDS ${stem}.comp ${included} ${TD_KERNEL_SOURCES}
        COMMAND ${TANDEM_GLSLANG} --quiet --target-env vulkan1.2 -I${CMAKE_CURRENT_SOURCE_DIR}
                -I${PROJECT_SOURCE_DIR}/kernels -o ${stem}.spv ${stem}.comp
        COMMENT "Compiling ${kernel}.spv" VERBATIM)
    list(APPEND modules ${stem}.spv)
endforeach()
td_embed(td_vk_spirv ${modules})

# The programs that tools/check-kernels needs. Not built by default.
add_executable(kernel_forms EXCLUDE_FROM_ALL forms.c)
target_link_libraries(kernel_forms PRIVATE td_internal)

if(TD_HAVE_VULKAN)
    add_executable(vulkan_compile EXCLUDE_FROM_ALL vulkan_compile.c)
    target_include_directories(vulkan_compile SYSTEM PRIVATE ${TANDEM_VULKAN_INCLUDE})
    target_link_libraries(vulkan_compile PRIVATE td_internal)
endif()

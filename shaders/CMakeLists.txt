# Each entry point becomes spirv/NAME.h, which holds the array td_spirv_NAME.
file(GLOB entry_points CONFIGURE_DEPENDS *.comp)
file(GLOB included CONFIGURE_DEPENDS *.glsl ../kernels/gpu/*.h ../kernels/abi/*.h)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/spirv)

foreach(source IN LISTS entry_points)
    get_filename_component(name ${source} NAME_WE)
    set(header ${PROJECT_BINARY_DIR}/generated/spirv/${name}.h)
    add_custom_command(OUTPUT ${header} DEPENDS ${source} ${included} COMMENT "Compiling ${name}.comp"
        COMMAND ${TANDEM_GLSLANG} --quiet --target-env vulkan1.2 -I${PROJECT_SOURCE_DIR}/kernels
                --vn td_spirv_${name} -o ${header} ${source}
        VERBATIM)
    list(APPEND headers ${header})
endforeach()
add_custom_target(td_shaders DEPENDS ${headers})

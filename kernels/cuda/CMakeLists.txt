# Compiles kernels.cu to generated/cuda/sm_NN.cubin, through the PTX of two virtual architectures:
# the source tells only sm_75 from sm_80 and later. The newer PTX serves all other cards.
if(NOT TD_HAVE_CUDA)
    return()
endif()
set(folder ${PROJECT_BINARY_DIR}/generated/cuda)
td_kernels_for(cuh kernels)
foreach(kernel IN LISTS kernels)
    td_configure_entry(${kernel} entry.cuh.in ${folder}/${kernel}.cuh)
    list(APPEND bodies ${folder}/${kernel}.cuh)
    string(APPEND includes "#include \"${kernel}.cuh\"\n")
endforeach()
file(CONFIGURE OUTPUT ${folder}/bodies.cuh CONTENT "${includes}")
file(GLOB sources CONFIGURE_DEPENDS *.cu *.cuh *.h)

if(TANDEM_WERROR)
    set(warnings --Werror all-warnings)
endif()
list(SORT TD_CUDA_ARCHITECTURES COMPARE NATURAL)
foreach(architecture IN LISTS TD_CUDA_ARCHITECTURES)
    set(virtual compute_80)
    if(architecture LESS 80)
        set(virtual compute_75)
    endif()
    if(NOT ptx STREQUAL ${folder}/${virtual}.ptx)
        set(ptx ${folder}/${virtual}.ptx)
        add_custom_command(OUTPUT ${ptx} DEPENDS ${sources} ${bodies} ${TD_KERNEL_SOURCES}
            COMMAND ${TANDEM_NVCC} --ptx -arch=${virtual} -std=c++17 ${warnings} -I${folder}
                    -I${PROJECT_SOURCE_DIR}/kernels -o ${ptx} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu
            COMMENT "Compiling ${virtual}.ptx" VERBATIM)
    endif()
    set(cubin ${folder}/sm_${architecture}.cubin)
    add_custom_command(OUTPUT ${cubin} DEPENDS ${ptx}
        COMMAND ${TANDEM_NVCC} --cubin -arch=sm_${architecture} -o ${cubin} ${ptx}
        COMMENT "Compiling sm_${architecture}.cubin" VERBATIM)
    list(APPEND images ${cubin})
endforeach()
td_embed(td_cu_images ${images} ${ptx})

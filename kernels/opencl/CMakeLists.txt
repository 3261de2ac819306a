# Writes each kernel's source, with all that it includes, to generated/opencl/NAME.cl.
if(NOT TD_HAVE_OPENCL)
    return()
endif()
set(flatten ${PROJECT_SOURCE_DIR}/tools/cmake/flatten.cmake)
td_kernels_for(cl kernels)
foreach(kernel IN LISTS kernels)
    set(stem ${PROJECT_BINARY_DIR}/generated/opencl/${kernel})
    td_configure_entry(${kernel} entry.cl.in ${stem}.entry)
    add_custom_command(OUTPUT ${stem}.cl DEPENDS ${stem}.entry dialect.h ${flatten} ${TD_KERNEL_SOURCES}
        COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/kernels -DFROM=${stem}.entry
                -DTO=${stem}.cl -P ${flatten}
        COMMENT "Writing ${kernel}.cl" VERBATIM)
    list(APPEND sources ${stem}.cl)
endforeach()
td_embed(td_cl_sources ${sources})

# What the GPU backends' builds share.

# TD_KERNELS: the names in abi/kernels.h. TD_KERNEL_SOURCES: all that their bodies include.
set(td_kernel_list ${PROJECT_SOURCE_DIR}/kernels/abi/kernels.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${td_kernel_list})
file(READ ${td_kernel_list} td_kernel_rows)
string(REGEX MATCHALL "X\\(TD_KERNEL_[A-Z0-9_]+, [a-z0-9_]+" TD_KERNELS "${td_kernel_rows}")
list(TRANSFORM TD_KERNELS REPLACE ".* " "")
file(GLOB TD_KERNEL_SOURCES CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/kernels/gpu/*.h ${PROJECT_SOURCE_DIR}/kernels/abi/*.h)

# The kernels that a language can build: the portable ones, and those with a body of its own.
function(td_kernels_for extension out)
    foreach(name IN LISTS TD_KERNELS)
        if(EXISTS ${PROJECT_SOURCE_DIR}/kernels/gpu/${name}.h OR
           EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}.${extension})
            list(APPEND names ${name})
        endif()
    endforeach()
    set(${out} ${names} PARENT_SCOPE)
endfunction()

# Fills a template's @NAME@, @BODY@, @ARGS@, @BUFFERS@ and @ARRAYS@ from a kernel's row.
function(td_configure_entry NAME template output)
    file(GLOB BODY RELATIVE ${PROJECT_SOURCE_DIR}/kernels ${CMAKE_CURRENT_SOURCE_DIR}/${NAME}.*)
    if(NOT BODY)
        set(BODY gpu/${NAME}.h)
    endif()
    string(REGEX MATCH ", ${NAME}, ([a-z0-9_]+), ([A-Z0-9_]+), ([A-Z0-9_]+)" row "${td_kernel_rows}")
    set(ARGS ${CMAKE_MATCH_1})
    set(BUFFERS ${CMAKE_MATCH_2})
    set(ARRAYS ${CMAKE_MATCH_3})
    configure_file(${template} ${output} @ONLY)
endfunction()

# A module that defines the array `symbol` of td_blob (gpu/blob.h): one for each file, named by
# its stem, and then an empty one.
function(td_embed symbol)
    foreach(file IN LISTS ARGN)
        get_filename_component(name ${file} NAME_WE)
        string(APPEND blobs "TD_BLOB(${symbol}_${name}, \"${file}\");\n")
        string(APPEND rows "    {\"${name}\", ${symbol}_${name}, ${symbol}_${name}_end},\n")
    endforeach()
    set(source ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
    file(CONFIGURE OUTPUT ${source} @ONLY CONTENT
        "#include \"gpu/blob.h\"\n@blobs@const td_blob @symbol@[] = {\n@rows@    {0},\n};\n")
    set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${ARGN}")
    add_library(${symbol} OBJECT ${source} ${ARGN})
    target_link_libraries(${symbol} PRIVATE td_headers)
    set_property(GLOBAL APPEND PROPERTY TD_MODULES ${symbol})
endfunction()

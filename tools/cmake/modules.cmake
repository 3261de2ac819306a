# td_module(FOLDER SOURCES file... [USES folder...] [LIBRARIES library...])
#
# One target for a folder, named td_FOLDER with "/" as "_". A file may include headers only from
# its own folder and from those it USES: anything else stops the configuration, so that the
# dependencies in docs/architecture.md stay true.
function(td_module folder)
    cmake_parse_arguments(arg "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
    string(REPLACE "/" "_" name "td_${folder}")
    list(TRANSFORM arg_SOURCES PREPEND "${PROJECT_SOURCE_DIR}/${folder}/")
    add_library(${name} OBJECT ${arg_SOURCES})
    target_link_libraries(${name} PUBLIC td_headers ${arg_LIBRARIES})
    set_property(GLOBAL APPEND PROPERTY TD_MODULES ${name})

    file(GLOB_RECURSE files "${PROJECT_SOURCE_DIR}/${folder}/*.[ch]")
    foreach(file IN LISTS files)
        file(STRINGS "${file}" includes REGEX "^#include \"[a-z]+/")
        foreach(include IN LISTS includes)
            string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" header "${include}")
            set(allowed FALSE)
            foreach(used IN LISTS arg_USES ITEMS ${folder} include/tandem kernels/abi)
                get_filename_component(root "${PROJECT_SOURCE_DIR}/${used}" DIRECTORY)
                get_filename_component(last "${used}" NAME)
                if(header MATCHES "^${last}/" AND (EXISTS "${root}/${header}" OR last STREQUAL "spirv"))
                    set(allowed TRUE)
                endif()
            endforeach()
            if(NOT allowed)
                message(SEND_ERROR "${file} includes ${header}, but ${folder} does not use its folder")
            endif()
        endforeach()
    endforeach()
endfunction()

add_library(td_headers INTERFACE)
target_include_directories(td_headers INTERFACE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/backends
    ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(td_headers SYSTEM INTERFACE ${JANSSON_INCLUDE_DIRS})

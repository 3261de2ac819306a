# td_check_includes(FOLDER [USES folder...])
#
# A file under FOLDER may include headers only from that folder and from those it USES. Anything
# else stops the configuration, so that the dependencies in docs/architecture.md stay true.
function(td_check_includes folder)
    cmake_parse_arguments(arg "" "" "USES" ${ARGN})
    file(GLOB_RECURSE files "${PROJECT_SOURCE_DIR}/${folder}/*.[ch]")
    foreach(file IN LISTS files)
        file(STRINGS "${file}" includes REGEX "^#include \"[a-z.]+/")
        foreach(include IN LISTS includes)
            string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" header "${include}")
            set(allowed FALSE)
            foreach(used IN LISTS arg_USES ITEMS ${folder} include/tandem kernels/abi)
                # Includes start below the top-level folder, or below tools/tandem.
                string(REGEX MATCH "^(tools/tandem|[a-z]+)/(.*)" parts "${used}")
                set(path "${PROJECT_SOURCE_DIR}/${CMAKE_MATCH_1}/${header}")
                if(header MATCHES "^${CMAKE_MATCH_2}/" AND EXISTS "${path}")
                    set(allowed TRUE)
                endif()
            endforeach()
            if(NOT allowed)
                message(SEND_ERROR "${file} includes ${header}, but ${folder} does not use its folder")
            endif()
        endforeach()
    endforeach()
endfunction()

# td_module([FOLDERS subfolder...] [USES folder...] [LIBRARIES library...])
#
# One of the library's targets, for the C files of the current folder and of its FOLDERS. It is
# named td_FOLDER, with "/" as "_".
function(td_module)
    cmake_parse_arguments(arg "" "" "FOLDERS;USES;LIBRARIES" ${ARGN})
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
    string(REPLACE "/" "_" name "td_${folder}")
    list(TRANSFORM arg_FOLDERS APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS *.c ${arg_FOLDERS})
    add_library(${name} OBJECT ${sources})
    target_link_libraries(${name} PUBLIC td_headers ${arg_LIBRARIES})
    set_property(GLOBAL APPEND PROPERTY TD_MODULES ${name})
    td_check_includes(${folder} USES ${arg_USES})
endfunction()

# Adds each folder here that has a CMakeLists.txt.
function(td_add_folders)
    file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
    foreach(list IN LISTS lists)
        get_filename_component(folder ${list} DIRECTORY)
        add_subdirectory(${folder})
    endforeach()
endfunction()

add_library(td_headers INTERFACE)
target_include_directories(td_headers INTERFACE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/backends
    ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(td_headers SYSTEM INTERFACE ${JANSSON_INCLUDE_DIRS})

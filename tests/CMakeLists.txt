# Every build compiles the fuzz targets, so that the linter sees them and none goes stale.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*_fuzz.c)
add_custom_target(fuzzers)
foreach(source IN LISTS fuzz_sources)
    get_filename_component(name ${source} NAME_WE)
    if(TANDEM_FUZZ)
        add_executable(${name} ${source})
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
        add_dependencies(fuzzers ${name})
    else()
        add_library(${name} OBJECT ${source})
    endif()
    target_link_libraries(${name} PRIVATE td_server td_diagnostics)
endforeach()
if(TANDEM_FUZZ)
    return()
endif()

if(TD_HAVE_CUDA)
    add_subdirectory(cuda)
endif()
if(TD_HAVE_VULKAN)
    add_subdirectory(vulkan)
endif()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
list(FILTER support EXCLUDE REGEX "/(keep_loaded|probe|grammar_probe|text_probe).c$")
add_library(td_test_support STATIC ${support})
target_include_directories(td_test_support PUBLIC .)
target_link_libraries(td_test_support PUBLIC td_server td_diagnostics PkgConfig::CMOCKA)

add_library(td_keep_loaded OBJECT support/keep_loaded.c)
if(TANDEM_SANITIZE)
    target_sources(td_test_support INTERFACE $<TARGET_OBJECTS:td_keep_loaded>)
    target_sources(tandem_command PRIVATE $<TARGET_OBJECTS:td_keep_loaded>)
endif()

foreach(probe probe grammar_probe text_probe)
    add_executable(${probe} support/${probe}.c)
    target_link_libraries(${probe} PRIVATE td_test_support)
endforeach()

# td_test(FOLDER/NAME [DEVICE...]) runs FOLDER/NAME_test.c once, or once on each device.
# Vulkan's validation layer prints its findings but leaves the exit status alone.
function(td_test path)
    string(REPLACE "/" "_" target "${path}_test")
    add_executable(${target} ${path}_test.c)
    target_link_libraries(${target} PRIVATE td_test_support)
    if(NOT ARGN)
        add_test(NAME ${path} COMMAND ${target})
        set(names ${path})
    endif()
    foreach(device IN LISTS ARGN)
        add_test(NAME ${path}:${device} COMMAND ${target} ${device})
        list(APPEND names ${path}:${device})
        if(device STREQUAL "cuda" AND NOT DEFINED ENV{TANDEM_TEST_CUDA_CARD})
            set_tests_properties(${path}:cuda PROPERTIES
                ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/cuda)
        endif()
    endforeach()
    set_property(TEST ${names} APPEND PROPERTY # for the harsh layer
        ENVIRONMENT XDG_CONFIG_DIRS=${CMAKE_CURRENT_BINARY_DIR}:/etc/xdg)
    set_tests_properties(${names} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
        FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance);VUID-;SYNC-HAZARD")
endfunction()

# A test's source may have a line such as: /* Devices: cpu vulkan. */
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(backend vulkan opencl)
    string(TOUPPER TD_HAVE_${backend} is_built)
    if(NOT ${is_built})
        list(FILTER tests EXCLUDE REGEX "^backends/${backend}")
    endif()
endforeach()
if(TANDEM_SANITIZE MATCHES thread) # its allocator cannot be replaced
    list(REMOVE_ITEM tests faults/allocation_test.c)
endif()
foreach(source IN LISTS tests)
    file(STRINGS ${source} line REGEX "^/\\* Devices: ")
    string(REGEX REPLACE "^/\\* Devices: (.*)\\. \\*/" "\\1" devices "${line}")
    separate_arguments(devices)
    string(REPLACE "_test.c" "" path ${source})
    td_test(${path} ${devices})
endforeach()

target_link_options(disk_engine_test PRIVATE
    LINKER:--wrap=td_disk_entry_read,--wrap=td_write_all,--wrap=fstatvfs)
if(TARGET faults_allocation_test)
    target_link_options(faults_allocation_test PRIVATE
        LINKER:--wrap=mmap,--wrap=munmap,--wrap=pthread_create,--wrap=json_loadb)
endif()

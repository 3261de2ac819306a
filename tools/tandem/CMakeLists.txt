# The command. Only diagnostics/ may reach inside the library; the rest sees its public headers.
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

# common/model.c opens hf: names, and the downloader uses common/'s allocation, so they are one target.
td_check_includes(tools/tandem/common USES tools/tandem/hub)
td_check_includes(tools/tandem/hub USES tools/tandem/common)
file(GLOB sources CONFIGURE_DEPENDS common/*.c)
add_library(td_common STATIC ${sources})
target_include_directories(td_common PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(td_common PUBLIC
    TD_HAVE_SERVER=$<BOOL:${TANDEM_SERVER}> TD_HAVE_DOWNLOADER=$<BOOL:${TANDEM_DOWNLOADER}>)
target_link_libraries(td_common PUBLIC PkgConfig::JANSSON m INTERFACE td_internal)
if(TANDEM_DOWNLOADER)
    pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
    pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
    file(GLOB sources CONFIGURE_DEPENDS hub/*.c)
    target_sources(td_common PRIVATE ${sources})
    target_link_libraries(td_common PUBLIC PkgConfig::CURL PkgConfig::CRYPTO)
endif()

td_check_includes(tools/tandem/diagnostics USES tools/tandem/common runtime/base runtime/os
    runtime/quant runtime/device runtime/model runtime/weights runtime/sched runtime/exec
    runtime/layout runtime/profile runtime/reference runtime/tuning runtime/engine backends/cpu
    kernels/cpu)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS diagnostics/*.c)
add_library(td_diagnostics STATIC ${sources})
target_link_libraries(td_diagnostics PUBLIC td_common td_internal)

# Cases are tables in which zero is each field's plain choice.
list(FILTER sources INCLUDE REGEX "/(compare|conform|report)/[^/]*$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

add_subdirectory(server)

td_check_includes(tools/tandem/cli USES tools/tandem/common tools/tandem/hub
    tools/tandem/server/core tools/tandem/server/openai tools/tandem/server/responses
    tools/tandem/server/anthropic)
file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
if(NOT TANDEM_DOWNLOADER)
    list(FILTER sources EXCLUDE REGEX "/(pull|list|rm).c$")
endif()
add_executable(tandem_command ${sources})
target_link_libraries(tandem_command PRIVATE td_diagnostics td_protocols PkgConfig::EDIT)
if(TANDEM_SERVER)
    target_link_libraries(tandem_command PRIVATE td_server)
endif()
set_target_properties(tandem_command PROPERTIES
    OUTPUT_NAME tandem RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The kit, from whatever this build has; tools/make-kit sees that it is whole. Not built by default.
add_custom_target(gpu-report
    COMMAND ${PROJECT_SOURCE_DIR}/tools/kit/pack ${PROJECT_BINARY_DIR}
        ${PROJECT_BINARY_DIR}/tandem-gpu-report.tar.gz
    DEPENDS tandem_command VERBATIM)

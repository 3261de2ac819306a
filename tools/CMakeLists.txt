pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

# cli/ and hub/ see only the public headers. The diagnostic commands may reach inside.
file(GLOB public CONFIGURE_DEPENDS cli/*.c hub/*.c)
list(FILTER public EXCLUDE REGEX "/main.c$")
if(NOT TANDEM_DOWNLOADER)
    list(FILTER public EXCLUDE REGEX "/(hub/[^/]*|cli/pull.c)$")
endif()
add_library(td_cli STATIC ${public})
target_include_directories(td_cli PUBLIC cli . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(td_cli PUBLIC
    TD_HAVE_SERVER=$<BOOL:${TANDEM_SERVER}> TD_HAVE_DOWNLOADER=$<BOOL:${TANDEM_DOWNLOADER}>)
target_link_libraries(td_cli PUBLIC PkgConfig::JANSSON PkgConfig::EDIT m INTERFACE td_internal)
if(TANDEM_DOWNLOADER)
    pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
    pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
    target_link_libraries(td_cli PUBLIC PkgConfig::CURL PkgConfig::CRYPTO)
endif()

file(GLOB diagnostic CONFIGURE_DEPENDS conform/*.c diagnostics/*.c report/*.c simulate/*.c)
add_library(td_diagnostics STATIC ${diagnostic})
target_link_libraries(td_diagnostics PUBLIC td_cli td_internal)

# Cases are tables in which zero is each field's plain choice.
list(FILTER diagnostic INCLUDE REGEX "/(conform|report)/[^/]*$")
set_source_files_properties(${diagnostic} PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

add_executable(tandem_command cli/main.c)
target_link_libraries(tandem_command PRIVATE td_diagnostics)
if(TANDEM_SERVER)
    add_subdirectory(server)
    target_link_libraries(tandem_command PRIVATE td_server)
endif()
set_target_properties(tandem_command PROPERTIES
    OUTPUT_NAME tandem RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A relocatable tools/gpu-report, with the command and its libraries. Not built by default.
add_custom_target(gpu-report
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/report/pack $<TARGET_FILE:tandem_command>
        ${PROJECT_BINARY_DIR}/tandem-gpu-report.tar.gz
    DEPENDS tandem_command VERBATIM)

add_subdirectory(compilers)

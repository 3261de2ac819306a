# cli/ sees only the public headers. The diagnostic commands may reach inside.
add_library(td_cli OBJECT
    cli/cli.c cli/input.c cli/main.c cli/options.c cli/request.c cli/result.c cli/run.c cli/stats.c)
target_include_directories(td_cli PUBLIC cli ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(td_cli PUBLIC PkgConfig::JANSSON m)

add_executable(tandem_command diagnostics/bench.c diagnostics/devices.c diagnostics/read_rate.c)
target_link_libraries(tandem_command PRIVATE td_cli td_internal)
set_target_properties(tandem_command PROPERTIES
    OUTPUT_NAME tandem RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS tandem_command)

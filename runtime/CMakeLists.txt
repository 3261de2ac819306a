td_module(runtime/base SOURCES alloc.c error.c)
td_module(runtime/os SOURCES file.c host.c library.c pages.c thread.c
    USES runtime/base LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
td_module(runtime/quant SOURCES format.c repack.c USES runtime/base)
td_module(runtime/formats SOURCES checkpoint.c gguf.c safetensors.c settings.c sniff.c
    USES runtime/base runtime/os runtime/quant LIBRARIES PkgConfig::JANSSON)
td_module(runtime/device SOURCES arena.c check.c device.c USES runtime/base)
td_module(runtime/model SOURCES graph.c model.c rope.c spec.c weights.c
    USES runtime/device runtime/formats runtime/quant)
td_module(runtime/text
    SOURCES chat.c merge.c read_folder.c read_gguf.c read_json.c split.c stream.c tokenizer.c
            utf8.c vocab.c
    USES runtime/base runtime/formats LIBRARIES PkgConfig::PCRE2)
td_module(runtime/kv SOURCES cache.c pool.c USES runtime/base)
td_module(runtime/sched SOURCES migrate.c plan.c state.c USES runtime/base runtime/kv)
td_module(runtime/exec SOURCES exec.c memory.c mover.c programs.c table.c
    USES runtime/kv runtime/model runtime/sched)
td_module(runtime/engine
    SOURCES backends.c budget.c engine.c events.c meter.c model.c request.c runner.c sampler.c
    USES runtime/base runtime/os runtime/device runtime/formats runtime/model runtime/text
         runtime/sched runtime/exec backends/cpu backends/vulkan)
target_compile_definitions(td_runtime_engine PRIVATE
    TD_VERSION="${PROJECT_VERSION}" TD_HAVE_VULKAN=${TD_HAVE_VULKAN})

# libtandem exports only the public API. The command and the tests link the same objects whole.
get_property(modules GLOBAL PROPERTY TD_MODULES)
add_library(td_internal STATIC)
target_link_libraries(td_internal PUBLIC ${modules})

add_library(tandem SHARED)
target_link_libraries(tandem PRIVATE ${modules})
if(NOT TANDEM_SANITIZE)
    target_link_options(tandem PRIVATE LINKER:--no-undefined)
endif()
target_include_directories(tandem INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(tandem PROPERTIES VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS tandem)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tandem TYPE INCLUDE)

td_add_folders()
target_compile_definitions(td_runtime_engine PRIVATE
    TD_VERSION="${PROJECT_VERSION}" TD_HAVE_VULKAN=${TD_HAVE_VULKAN}
    TD_HAVE_OPENCL=${TD_HAVE_OPENCL} TD_HAVE_CUDA=${TD_HAVE_CUDA})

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

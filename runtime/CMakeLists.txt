td_add_folders()
target_compile_definitions(td_runtime_engine PRIVATE
    TD_VERSION="${PROJECT_VERSION}" TD_HAVE_VULKAN=${TD_HAVE_VULKAN}
    TD_HAVE_OPENCL=${TD_HAVE_OPENCL} TD_HAVE_CUDA=${TD_HAVE_CUDA})

# libtandem exports only the public API. The command and the tests link the same objects whole.
get_property(modules GLOBAL PROPERTY TD_MODULES)
add_library(td_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(td_internal PUBLIC ${modules})

add_library(tandem SHARED)
add_library(tandem::tandem ALIAS tandem)
target_link_libraries(tandem PRIVATE ${modules})
set(symbols ${PROJECT_SOURCE_DIR}/packaging/libtandem.map)
target_link_options(tandem PRIVATE LINKER:--version-script=${symbols})
if(NOT TANDEM_SANITIZE)
    target_link_options(tandem PRIVATE LINKER:--no-undefined)
endif()
target_include_directories(tandem INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(tandem PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${symbols}
    SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The harsh layer (layer.c). Vulkan's loader finds it when XDG_CONFIG_DIRS names the build's tests/.
add_library(harsh_layer MODULE layer.c halves.c)
target_include_directories(harsh_layer SYSTEM PRIVATE ${TANDEM_VULKAN_INCLUDE})
file(GENERATE OUTPUT implicit_layer.d/harsh.json INPUT harsh.json.in)
add_dependencies(tandem_command harsh_layer)

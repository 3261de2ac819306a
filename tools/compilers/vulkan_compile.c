/* vulkan_compile FILE.spv CONSTANT...
 *
 * Has the first Vulkan device compile a kernel, and prints what
 * VK_KHR_pipeline_executable_properties tells of it: lines of "statistic: number", and then the
 * code. Nothing is run. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#include "gpu/dispatch.h"

#define MAX_SPIRV_WORDS (1U << 20)
#define MAX_TEXT_BYTES (16U << 20)
#define MAX_STATISTICS 64U
#define MAX_TEXTS 8U

static PFN_vkGetInstanceProcAddr find;
static VkInstance instance;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "vulkan_compile: %s failed\n", what);
    exit(1);
}

#define CALL(name, ...) require(((PFN_##name)find(instance, #name))(__VA_ARGS__) >= 0, #name)

static VkDevice open_device(bool uses_matrices)
{
    void *library = dlopen("libvulkan.so.1", RTLD_NOW);
    require(library, "loading libvulkan.so.1");
    *(void **)&find = dlsym(library, "vkGetInstanceProcAddr");
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    CALL(vkCreateInstance, &instance_info, NULL, &instance);
    uint32_t count = 1;
    VkPhysicalDevice adapter;
    CALL(vkEnumeratePhysicalDevices, instance, &count, &adapter);
    require(count == 1, "finding a device");

    VkPhysicalDeviceVulkan13Features core = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .shaderIntegerDotProduct = VK_TRUE};
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR features = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, &core,
        VK_TRUE};
    const char *const extensions[] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
                                      "VK_KHR_cooperative_matrix"};
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = uses_matrices ? 2 : 1,
        .ppEnabledExtensionNames = extensions,
    };
    VkDevice device;
    CALL(vkCreateDevice, adapter, &info, NULL, &device);
    return device;
}

static VkPipelineLayout make_layout(VkDevice device)
{
    VkDescriptorSetLayoutBinding bindings[TD_MAX_BINDINGS];
    for (uint32_t i = 0; i < TD_MAX_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = TD_MAX_BINDINGS,
        .pBindings = bindings};
    VkDescriptorSetLayout set;
    CALL(vkCreateDescriptorSetLayout, device, &set_info, NULL, &set);
    VkPushConstantRange args = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(td_kernel_args)};
    VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .setLayoutCount = 1,
                                       .pSetLayouts = &set,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &args};
    VkPipelineLayout layout;
    CALL(vkCreatePipelineLayout, device, &info, NULL, &layout);
    return layout;
}

static VkShaderModule load_module(VkDevice device, const char *path)
{
    static uint32_t words[MAX_SPIRV_WORDS];
    FILE *file = fopen(path, "rbe");
    require(file, "opening the SPIR-V");
    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = fread(words, 1, sizeof(words), file),
                                     .pCode = words};
    require(feof(file) && fclose(file) == 0, "reading the SPIR-V");
    VkShaderModule module;
    CALL(vkCreateShaderModule, device, &info, NULL, &module);
    return module;
}

static VkPipeline compile(VkDevice device, VkShaderModule module, char **constants)
{
    uint32_t values[TD_CONSTANTS];
    VkSpecializationMapEntry map[TD_CONSTANTS];
    for (uint32_t i = 0; i < TD_CONSTANTS; i++) {
        values[i] = (uint32_t)strtoul(constants[i], NULL, 10);
        map[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
    }
    VkSpecializationInfo specialization = {TD_CONSTANTS, map, sizeof(values), values};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                 VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &specialization},
        .layout = make_layout(device),
    };
    VkPipeline pipeline;
    CALL(vkCreateComputePipelines, device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline);
    return pipeline;
}

static void print_statistics(VkDevice device, const VkPipelineExecutableInfoKHR *executable)
{
    static VkPipelineExecutableStatisticKHR all[MAX_STATISTICS];
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        all[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    CALL(vkGetPipelineExecutableStatisticsKHR, device, executable, &count, all);
    for (uint32_t i = 0; i < count; i++) {
        if (all[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            printf("%s: %" PRIu64 "\n", all[i].name, all[i].value.u64);
    }
}

/* The representations come in the order of compilation, so the last is the machine's. */
static void print_code(VkDevice device, const VkPipelineExecutableInfoKHR *executable)
{
    static VkPipelineExecutableInternalRepresentationKHR all[MAX_TEXTS];
    static char text[MAX_TEXT_BYTES];
    uint32_t count = 0;
    CALL(vkGetPipelineExecutableInternalRepresentationsKHR, device, executable, &count, NULL);
    require(count > 0 && count <= MAX_TEXTS, "listing the code");
    for (uint32_t i = 0; i < count; i++)
        all[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    all[count - 1].pData = text;
    all[count - 1].dataSize = sizeof(text) - 1;
    CALL(vkGetPipelineExecutableInternalRepresentationsKHR, device, executable, &count, all);
    puts(text);
}

int main(int argc, char **argv)
{
    require(argc == 2 + TD_CONSTANTS, "counting the constants");
    bool uses_matrices = strcmp(argv[2 + offsetof(struct td_constants, matrix_m) / 4], "0") != 0;
    VkDevice device = open_device(uses_matrices);
    VkPipelineExecutableInfoKHR executable = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
        .pipeline = compile(device, load_module(device, argv[1]), argv + 2)};
    print_statistics(device, &executable);
    print_code(device, &executable);
    return ferror(stdout) != 0;
}

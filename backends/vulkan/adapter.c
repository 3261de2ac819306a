/* Which physical devices can run Tandem, and what they offer. */
#include <stdio.h>
#include <string.h>

#include "vulkan/internal.h"

#define MAX_PHYSICAL_DEVICES 32U
#define MAX_FAMILIES 16U

/* lavapipe silently ends an invocation's loops after this many rounds in all (seen in
 * Mesa 22.3). */
#define LAVAPIPE_LOOP_ROUNDS 65535U

bool td_vk_has_extension(const td_vk *vk, VkPhysicalDevice handle, const char *name)
{
    uint32_t count = 0;
    vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL);
    VkExtensionProperties *extensions = td_calloc(count, sizeof(*extensions));
    bool found = false;
    if (extensions &&
        vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, extensions) >= 0) {
        for (uint32_t i = 0; i < count; i++)
            found |= strcmp(extensions[i].extensionName, name) == 0;
    }
    td_free(extensions);
    return found;
}

static bool find_families(const td_vk *vk, td_vk_adapter *adapter)
{
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES, compute = TD_NONE, transfer = TD_NONE;
    vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = count; i-- > 0;) {
        VkQueueFlags flags = families[i].queueFlags;
        if (flags & VK_QUEUE_COMPUTE_BIT)
            compute = i;
        else if ((flags & VK_QUEUE_TRANSFER_BIT) && !(flags & VK_QUEUE_GRAPHICS_BIT))
            transfer = i; /* a copy engine, which runs beside the kernels */
    }
    adapter->families[TD_QUEUE_COMPUTE] = compute;
    adapter->families[TD_QUEUE_TRANSFER] = transfer == TD_NONE ? compute : transfer;
    adapter->timestamp_bits = compute == TD_NONE ? 0 : families[compute].timestampValidBits;
    return compute != TD_NONE;
}

static void read_memory(const td_vk *vk, td_vk_adapter *adapter)
{
    bool has_budget = td_vk_has_extension(vk, adapter->handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT,
    };
    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
        .pNext = has_budget ? &budget : NULL,
    };
    vk->GetPhysicalDeviceMemoryProperties2(adapter->handle, &memory);
    adapter->memory = memory.memoryProperties;

    /* The specification guarantees a device-local type. */
    uint32_t type = td_vk_memory_type(&adapter->memory, UINT32_MAX, TD_MEMORY_DEVICE);
    uint32_t heap = type == TD_NONE ? 0 : adapter->memory.memoryTypes[type].heapIndex;
    adapter->info.free_bytes = has_budget
                                   ? TD_SUB_OR_ZERO(budget.heapBudget[heap], budget.heapUsage[heap])
                                   : adapter->memory.memoryHeaps[heap].size;
}

/* Only vendors' extensions count them. 0 without one. */
static uint32_t compute_units(const td_vk *vk, VkPhysicalDevice handle)
{
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    if (td_vk_has_extension(vk, handle, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        all.pNext = &nvidia;
    else if (td_vk_has_extension(vk, handle, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        all.pNext = &amd;
    vk->GetPhysicalDeviceProperties2(handle, &all);
    return TD_MAX(nvidia.shaderSMCount, amd.activeComputeUnitCount);
}

static td_device_kind device_kind(VkPhysicalDeviceType type)
{
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU)
        return TD_DEVICE_SOFTWARE;
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? TD_DEVICE_DISCRETE : TD_DEVICE_INTEGRATED;
}

/* Vulkan 1.2 guarantees all else that the kernels need, and timeline semaphores. */
static tandem_status describe(const td_vk *vk, td_vk_adapter *adapter, tandem_error *err)
{
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    const VkPhysicalDeviceProperties *basic = &all.properties;
    vk->GetPhysicalDeviceProperties2(adapter->handle, &all);
    if (basic->apiVersion < VK_API_VERSION_1_2)
        return td_fail(err, TANDEM_E_DEVICE, "the driver of %s is older than Vulkan 1.2; update it",
                       basic->deviceName);
    if (basic->limits.maxPerStageDescriptorStorageBuffers < TD_PORTABLE_BINDINGS ||
        !find_families(vk, adapter))
        return td_fail(err, TANDEM_E_DEVICE,
                       "%s lacks a compute queue or %u storage buffers a kernel", basic->deviceName,
                       TD_PORTABLE_BINDINGS);
    adapter->limits.max_bindings =
        TD_MIN(basic->limits.maxPerStageDescriptorStorageBuffers, TD_MAX_BINDINGS);

    /* maxBufferSize is at least 1 GiB, so buffers of that size need no query of Vulkan 1.3. */
    VkPhysicalDeviceFloatControlsProperties floats = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
    VkPhysicalDeviceDriverProperties driver = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES, .pNext = &floats};
    VkPhysicalDeviceMaintenance3Properties allocation = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES,
        .pNext = &driver,
    };
    all.pNext = &allocation;
    vk->GetPhysicalDeviceProperties2(adapter->handle, &all);

    td_device_info *info = &adapter->info;
    info->backend = &td_vulkan_backend;
    info->kind = device_kind(basic->deviceType);
    info->max_buffer_bytes = allocation.maxMemoryAllocationSize;
    info->limits.compute_units = compute_units(vk, adapter->handle);
    td_gpu_describe(info, basic->vendorID);
    info->code_hash = td_blobs_hash(td_vk_spirv);
    info->limits.shared_bytes = basic->limits.maxComputeSharedMemorySize;
    info->limits.invocations = basic->limits.maxComputeWorkGroupInvocations;
    info->variants |= TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    info->max_binding_bytes = TD_MIN(basic->limits.maxStorageBufferRange, info->max_buffer_bytes);
    snprintf(info->name, sizeof(info->name), "%s", basic->deviceName);
    snprintf(info->driver, sizeof(info->driver), "%.100s %.100s", driver.driverName,
             driver.driverInfo);
    memcpy(adapter->limits.max_grid, basic->limits.maxComputeWorkGroupCount,
           sizeof(adapter->limits.max_grid));
    if (driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE)
        adapter->limits.max_loop_rounds = LAVAPIPE_LOOP_ROUNDS;
    adapter->may_flush_f16 =
        !floats.shaderDenormPreserveFloat16 || td_gpu_is_mobile(info->kind, basic->vendorID);
    adapter->atom_bytes = basic->limits.nonCoherentAtomSize;
    adapter->timestamp_ns = basic->limits.timestampPeriod;
    memcpy(adapter->cache_uuid, basic->pipelineCacheUUID, VK_UUID_SIZE);
    read_memory(vk, adapter);
    td_vk_find_features(vk, adapter);
    if (driver.driverID == VK_DRIVER_ID_GOOGLE_SWIFTSHADER) /* it takes minutes over each form */
        info->variants &= ~TD_VARIANT_BIT(TD_VARIANT_GEMV);
    return TANDEM_OK;
}

tandem_status td_vk_find_adapter(const td_vk *vk, uint32_t index, td_vk_adapter *out,
                                 tandem_error *err)
{
    VkPhysicalDevice handles[MAX_PHYSICAL_DEVICES];
    uint32_t count = MAX_PHYSICAL_DEVICES, usable = 0;
    VkResult result = vk->EnumeratePhysicalDevices(vk->instance, &count, handles);
    if (result ==
        VK_ERROR_INITIALIZATION_FAILED) /* the loader's word for drivers without devices */
        count = 0;
    else
        TD_TRY(td_vk_check(result, "vkEnumeratePhysicalDevices", err));

    tandem_error why = {.message = "the installed Vulkan drivers find no GPU"};
    for (uint32_t i = 0; i < count; i++) {
        *out = (td_vk_adapter){.handle = handles[i], .info.index = index};
        if (!describe(vk, out, &why) && usable++ == index)
            return TANDEM_OK;
    }
    return td_fail(err, TANDEM_E_DEVICE, "%s", why.message);
}

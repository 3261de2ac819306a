/* A Vulkan layer that makes a software driver take the liberties that real ones do.
 *
 * - Conversions of f16 truncate and flush subnormals (halves.h), and the device says that it cannot
 *   preserve those.
 * - Cached memory is incoherent. Mapping it gives a copy, in which the host finds only what it has
 *   invalidated.
 * - A pipeline with cooperative matrices must ask for whole subgroups of a named size, since a real
 *   driver may else choose another.
 * - The driver's description ends in "(harsh)". */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_layer.h>

#include "halves.h"

#define COHERENT VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT
#define REQUIRED_SUBGROUP_SIZE \
    VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO

/* From the SPIR-V specification. */
#define OP_CAPABILITY 17U
#define COOPERATIVE_MATRIX_KHR 6022U

/* These are looked up while an instance is made. Afterwards the loader would give the layer's own.
 */
#define INSTANCE_FUNCTIONS(X)             \
    X(CreateDevice)                       \
    X(DestroyInstance)                    \
    X(GetPhysicalDeviceMemoryProperties)  \
    X(GetPhysicalDeviceMemoryProperties2) \
    X(GetPhysicalDeviceProperties)        \
    X(GetPhysicalDeviceProperties2)
#define DECLARE(name) PFN_vk##name name;
#define LOOK_UP(name) made.name = (PFN_vk##name)find(*out, "vk" #name);

/* What the layer knows of an instance, a device, an allocation of incoherent memory or a shader
 * with cooperative matrices. */
typedef struct record {
    struct record *next;
    const void *key;

    PFN_vkGetInstanceProcAddr find_in_instance;
    INSTANCE_FUNCTIONS(DECLARE)

    PFN_vkGetDeviceProcAddr find_in_device;
    uint32_t incoherent_type, real_type; /* the type that the layer adds, and the one behind it */
    VkDeviceSize atom;                   /* the unit of invalidation */

    VkDeviceSize size;
    char *real, *copy;
} record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static record *records;

static void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "harsh layer: %s\n", otherwise);
    abort();
}

static void remember(record value)
{
    record *made = malloc(sizeof(*made));
    require(made, "out of memory");
    pthread_mutex_lock(&lock);
    *made = value;
    made->next = records;
    records = made;
    pthread_mutex_unlock(&lock);
}

static record *recall(const void *key)
{
    pthread_mutex_lock(&lock);
    record *found = records;
    while (found && found->key != key)
        found = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

static void forget(const void *key)
{
    record *gone = recall(key);
    if (!gone)
        return;
    pthread_mutex_lock(&lock);
    record **link = &records;
    while (*link != gone)
        link = &(*link)->next;
    *link = gone->next;
    pthread_mutex_unlock(&lock);
    free(gone->copy);
    free(gone);
}

/* A handle starts with the loader's table, which an instance shares with its physical devices. */
static const void *key_of(const void *handle)
{
    return *(const void *const *)handle;
}

static PFN_vkVoidFunction below_device(VkDevice device, const char *name)
{
    return recall(key_of(device))->find_in_device(device, name);
}

#define BELOW_INSTANCE(handle, name) (recall(key_of(handle))->name)
#define BELOW_DEVICE(device, name) ((PFN_vk##name)below_device(device, "vk" #name))

/* The loader's link to the next layer. Both kinds of structure start alike. */
static void *find_link(const void *chain, VkStructureType type)
{
    const VkLayerInstanceCreateInfo *item = chain;
    while (item->sType != type || item->function != VK_LAYER_LINK_INFO)
        item = item->pNext;
    return (void *)item;
}

static VkResult harsh_CreateInstance(const VkInstanceCreateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkInstance *out)
{
    VkLayerInstanceCreateInfo *link =
        find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    PFN_vkGetInstanceProcAddr find = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(info, allocator, out);
    if (result != VK_SUCCESS)
        return result;
    record made = {.key = key_of(*out), .find_in_instance = find};
    INSTANCE_FUNCTIONS(LOOK_UP)
    remember(made);
    return VK_SUCCESS;
}

static void harsh_DestroyInstance(VkInstance instance, const VkAllocationCallbacks *allocator)
{
    PFN_vkDestroyInstance destroy = BELOW_INSTANCE(instance, DestroyInstance);
    forget(key_of(instance));
    destroy(instance, allocator);
}

static void harsh_GetPhysicalDeviceProperties2(VkPhysicalDevice handle,
                                               VkPhysicalDeviceProperties2 *all)
{
    BELOW_INSTANCE(handle, GetPhysicalDeviceProperties2)(handle, all);
    for (VkBaseOutStructure *item = all->pNext; item; item = item->pNext) {
        if (item->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES)
            ((VkPhysicalDeviceFloatControlsProperties *)item)->shaderDenormPreserveFloat16 = false;
        if (item->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
            char *text = ((VkPhysicalDeviceDriverProperties *)item)->driverInfo;
            snprintf(text + strlen(text), VK_MAX_DRIVER_INFO_SIZE - strlen(text), " (harsh)");
        }
    }
}

static uint32_t first_coherent_type(const VkPhysicalDeviceMemoryProperties *memory)
{
    uint32_t type = 0;
    while (!(memory->memoryTypes[type].propertyFlags & COHERENT))
        type++;
    return type;
}

/* As on Intel's cards that share no cache with the CPU: no type is both cached and coherent. */
static void harsh_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice handle,
                                                     VkPhysicalDeviceMemoryProperties2 *all)
{
    BELOW_INSTANCE(handle, GetPhysicalDeviceMemoryProperties2)(handle, all);
    VkPhysicalDeviceMemoryProperties *memory = &all->memoryProperties;
    for (uint32_t type = 0; type < memory->memoryTypeCount; type++)
        memory->memoryTypes[type].propertyFlags &= ~(VkMemoryPropertyFlags)CACHED;
    VkMemoryType added = memory->memoryTypes[first_coherent_type(memory)];
    added.propertyFlags ^= COHERENT | CACHED;
    memory->memoryTypes[memory->memoryTypeCount++] = added;
}

static VkResult harsh_CreateDevice(VkPhysicalDevice handle, const VkDeviceCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkDevice *out)
{
    VkLayerDeviceCreateInfo *link =
        find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    PFN_vkGetDeviceProcAddr find = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = BELOW_INSTANCE(handle, CreateDevice)(handle, info, allocator, out);
    if (result != VK_SUCCESS)
        return result;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    BELOW_INSTANCE(handle, GetPhysicalDeviceProperties)(handle, &properties);
    BELOW_INSTANCE(handle, GetPhysicalDeviceMemoryProperties)(handle, &memory);
    remember((record){.key = key_of(*out),
                      .find_in_device = find,
                      .incoherent_type = memory.memoryTypeCount,
                      .real_type = first_coherent_type(&memory),
                      .atom = properties.limits.nonCoherentAtomSize});
    return VK_SUCCESS;
}

static void harsh_DestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator)
{
    PFN_vkDestroyDevice destroy = BELOW_DEVICE(device, DestroyDevice);
    forget(key_of(device));
    destroy(device, allocator);
}

/* A module's header is followed by its capabilities, of two words each. */
static bool has_matrices(const uint32_t *module)
{
    for (const uint32_t *at = module + SPIRV_HEADER_WORDS; at[0] == (2U << 16 | OP_CAPABILITY);
         at += 2) {
        if (at[1] == COOPERATIVE_MATRIX_KHR)
            return true;
    }
    return false;
}

static VkResult harsh_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                         const VkAllocationCallbacks *allocator,
                                         VkShaderModule *out)
{
    spirv_words code = harshen_halves(info->pCode, info->codeSize / sizeof(uint32_t));
    VkShaderModuleCreateInfo harsh = *info;
    harsh.pCode = code.at;
    harsh.codeSize = code.count * sizeof(uint32_t);
    VkResult result = BELOW_DEVICE(device, CreateShaderModule)(device, &harsh, allocator, out);
    free(code.at);
    if (result == VK_SUCCESS && has_matrices(info->pCode))
        remember((record){.key = *out});
    return result;
}

static void harsh_DestroyShaderModule(VkDevice device, VkShaderModule module,
                                      const VkAllocationCallbacks *allocator)
{
    forget(module);
    BELOW_DEVICE(device, DestroyShaderModule)(device, module, allocator);
}

static bool names_whole_subgroups(const VkPipelineShaderStageCreateInfo *stage)
{
    const VkBaseInStructure *item = stage->pNext;
    while (item && item->sType != REQUIRED_SUBGROUP_SIZE)
        item = item->pNext;
    return item && stage->flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
}

static VkResult harsh_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                             const VkComputePipelineCreateInfo *infos,
                                             const VkAllocationCallbacks *allocator,
                                             VkPipeline *out)
{
    for (const VkComputePipelineCreateInfo *info = infos; info < infos + count; info++)
        require(!recall(info->stage.module) || names_whole_subgroups(&info->stage),
                "cooperative matrices are used without whole subgroups of a named size");
    return BELOW_DEVICE(device, CreateComputePipelines)(device, cache, count, infos, allocator,
                                                        out);
}

static void harsh_GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                              VkMemoryRequirements *needs)
{
    const record *own = recall(key_of(device));
    BELOW_DEVICE(device, GetBufferMemoryRequirements)(device, buffer, needs);
    needs->memoryTypeBits |= (needs->memoryTypeBits >> own->real_type & 1) << own->incoherent_type;
}

static VkResult harsh_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkDeviceMemory *out)
{
    const record *own = recall(key_of(device));
    bool is_incoherent = info->memoryTypeIndex == own->incoherent_type;
    VkMemoryAllocateInfo real = *info;
    if (is_incoherent)
        real.memoryTypeIndex = own->real_type;
    VkResult result = BELOW_DEVICE(device, AllocateMemory)(device, &real, allocator, out);
    if (result == VK_SUCCESS && is_incoherent)
        remember((record){.key = *out, .size = info->allocationSize});
    return result;
}

static void harsh_FreeMemory(VkDevice device, VkDeviceMemory memory,
                             const VkAllocationCallbacks *allocator)
{
    forget(memory);
    BELOW_DEVICE(device, FreeMemory)(device, memory, allocator);
}

static VkResult harsh_MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                                VkDeviceSize size, VkMemoryMapFlags flags, void **out)
{
    VkResult result = BELOW_DEVICE(device, MapMemory)(device, memory, offset, size, flags, out);
    record *incoherent = recall(memory);
    if (result != VK_SUCCESS || !incoherent)
        return result;
    require(offset == 0 && size == VK_WHOLE_SIZE, "mapping a part is not emulated");
    incoherent->real = *out;
    if (posix_memalign(out, 64, incoherent->size))
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    incoherent->copy = *out;
    return VK_SUCCESS;
}

static VkResult harsh_InvalidateMappedMemoryRanges(VkDevice device, uint32_t count,
                                                   const VkMappedMemoryRange *ranges)
{
    VkDeviceSize atom = recall(key_of(device))->atom;
    for (const VkMappedMemoryRange *range = ranges; range < ranges + count; range++) {
        const record *memory = recall(range->memory);
        require(memory, "coherent or freed memory is invalidated");
        VkDeviceSize at = range->offset;
        VkDeviceSize end = range->size == VK_WHOLE_SIZE ? memory->size : at + range->size;
        require(at % atom == 0 && (end == memory->size || (end < memory->size && end % atom == 0)),
                "a range to invalidate is not whole atoms of its memory");
        memcpy(memory->copy + at, memory->real + at, end - at);
    }
    return VK_SUCCESS;
}

#define OFFER(function)                               \
    if (strcmp(name, "vk" #function) == 0)            \
        return (PFN_vkVoidFunction)(PFN_vk##function) \
        {                                             \
            harsh_##function                          \
        }

static PFN_vkVoidFunction harsh_GetDeviceProcAddr(VkDevice device, const char *name)
{
    OFFER(GetDeviceProcAddr);
    OFFER(DestroyDevice);
    OFFER(CreateShaderModule);
    OFFER(DestroyShaderModule);
    OFFER(CreateComputePipelines);
    OFFER(GetBufferMemoryRequirements);
    OFFER(AllocateMemory);
    OFFER(FreeMemory);
    OFFER(MapMemory);
    OFFER(InvalidateMappedMemoryRanges);
    return below_device(device, name);
}

static PFN_vkVoidFunction harsh_GetInstanceProcAddr(VkInstance instance, const char *name)
{
    OFFER(GetInstanceProcAddr);
    OFFER(GetDeviceProcAddr);
    OFFER(CreateInstance);
    OFFER(DestroyInstance);
    OFFER(CreateDevice);
    OFFER(GetPhysicalDeviceProperties2);
    OFFER(GetPhysicalDeviceMemoryProperties2);
    return instance ? recall(key_of(instance))->find_in_instance(instance, name) : NULL;
}

__attribute__((visibility("default"))) VkResult
vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *pVersionStruct)
{
    pVersionStruct->loaderLayerInterfaceVersion = 2;
    pVersionStruct->pfnGetInstanceProcAddr = harsh_GetInstanceProcAddr;
    pVersionStruct->pfnGetDeviceProcAddr = harsh_GetDeviceProcAddr;
    pVersionStruct->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}

/* Buffers, each with an allocation of its own: callers ask for few (device/arena.h). */
#include "vulkan/internal.h"

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define VISIBLE VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
#define COHERENT VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT

uint32_t td_vk_memory_type(const VkPhysicalDeviceMemoryProperties *memory, uint32_t allowed,
                           td_memory kind)
{
    /* Best first. A discrete card's type that is both local and visible may be a window of only
     * 256 MiB, so it comes last. Upload memory is always coherent, and so never needs a flush. */
    static const struct {
        VkMemoryPropertyFlags with, without;
    } wishes[][4] = {
        [TD_MEMORY_DEVICE] = {{LOCAL, VISIBLE}, {LOCAL, 0}},
        [TD_MEMORY_WEIGHTS] = {{LOCAL, VISIBLE}, {LOCAL, 0}},
        [TD_MEMORY_UPLOAD] = {{VISIBLE | COHERENT, LOCAL}, {VISIBLE | COHERENT, 0}},
        [TD_MEMORY_READBACK] = {{VISIBLE | CACHED | COHERENT, 0},
                                {VISIBLE | CACHED, 0},
                                {VISIBLE | COHERENT, LOCAL},
                                {VISIBLE | COHERENT, 0}},
    };
    for (size_t wish = 0; wish < 4 && wishes[kind][wish].with; wish++) {
        VkMemoryPropertyFlags with = wishes[kind][wish].with;
        /* Types with other flags are protected, lazy, or need an extension. */
        VkMemoryPropertyFlags without =
            wishes[kind][wish].without |
            ~(VkMemoryPropertyFlags)(LOCAL | VISIBLE | COHERENT | CACHED);
        for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
            VkMemoryPropertyFlags flags = memory->memoryTypes[i].propertyFlags;
            if ((allowed >> i & 1) && (flags & with) == with && !(flags & without))
                return i;
        }
    }
    return TD_NONE;
}

static tandem_status back_with_memory(td_vk_device *gpu, td_vk_buffer *buffer, td_memory kind,
                                      tandem_error *err)
{
    VkMemoryRequirements needs;
    gpu->vk.GetBufferMemoryRequirements(gpu->handle, buffer->handle, &needs);
    VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size,
        .memoryTypeIndex = td_vk_memory_type(&gpu->adapter.memory, needs.memoryTypeBits, kind),
    };
    if (info.memoryTypeIndex == TD_NONE)
        return td_fail(err, TANDEM_E_DEVICE, "the driver offers no suitable type of memory");
    VkDeviceMemory memory;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, AllocateMemory, gpu->handle, &info, NULL, &memory));
    buffer->memory = memory;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, BindBufferMemory, gpu->handle, buffer->handle, memory, 0));
    if (kind != TD_MEMORY_UPLOAD && kind != TD_MEMORY_READBACK)
        return TANDEM_OK;

    TD_TRY(TD_VK_CALL(&gpu->vk, err, MapMemory, gpu->handle, memory, 0, VK_WHOLE_SIZE, 0,
                      &buffer->base.mapped));
    buffer->is_incoherent =
        !(gpu->adapter.memory.memoryTypes[info.memoryTypeIndex].propertyFlags & COHERENT);
    return TANDEM_OK;
}

tandem_status td_vk_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                  td_buffer **out, tandem_error *err)
{
    (void)borrow;
    td_vk_device *gpu = (td_vk_device *)dev;
    td_vk_buffer *buffer = td_zalloc(sizeof(*buffer));
    if (!buffer)
        return td_fail_no_memory(err);

    /* Concurrent sharing spares a transfer of ownership each time pages migrate. */
    const uint32_t *families = gpu->adapter.families;
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        .sharingMode =
            families[0] == families[1] ? VK_SHARING_MODE_EXCLUSIVE : VK_SHARING_MODE_CONCURRENT,
        .queueFamilyIndexCount = 2,
        .pQueueFamilyIndices = families,
    };
    VkBuffer handle;
    tandem_status status =
        TD_VK_CALL(&gpu->vk, err, CreateBuffer, gpu->handle, &info, NULL, &handle);
    if (!status) {
        buffer->handle = handle;
        status = back_with_memory(gpu, buffer, kind, err);
    }
    if (status) {
        td_vk_buffer_destroy(dev, &buffer->base);
        return td_context(err, status, "allocating %s", td_size(bytes).text);
    }
    *out = &buffer->base;
    return TANDEM_OK;
}

void td_vk_buffer_destroy(td_device *dev, td_buffer *base)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    td_vk_buffer *buffer = (td_vk_buffer *)base;
    td_vk_forget_readback(gpu, base);
    gpu->vk.DestroyBuffer(gpu->handle, buffer->handle, NULL);
    gpu->vk.FreeMemory(gpu->handle, buffer->memory, NULL);
    td_free(buffer);
}

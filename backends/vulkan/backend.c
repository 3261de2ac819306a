/* Listing, opening and closing devices. Each open device has its own instance, so nothing is
 * shared between engines. */
#include "vulkan/internal.h"

static size_t vulkan_list(td_device_info *infos, size_t capacity, tandem_error *why_none)
{
    td_vk vk;
    td_vk_adapter adapter;
    uint32_t count = 0;
    if (!td_vk_load(&vk, why_none)) {
        while (count < capacity &&
               !td_vk_find_adapter(&vk, count, &adapter, count ? NULL : why_none))
            infos[count++] = adapter.info;
    }
    td_vk_unload(&vk);
    return count;
}

static void vulkan_close(td_device *dev)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    if (gpu->handle) {
        gpu->vk.DeviceWaitIdle(gpu->handle);
        td_vk_pipelines_destroy(gpu);
        td_vk_queues_destroy(gpu);
        gpu->vk.DestroyDevice(gpu->handle, NULL);
    }
    td_vk_unload(&gpu->vk);
    td_bytes_free(&gpu->stale);
    td_free(gpu);
}

static tandem_status create_device(td_vk_device *gpu, const td_device_info *info, tandem_error *err)
{
    const float priority = 1;
    const uint32_t *families = gpu->adapter.families;
    VkDeviceQueueCreateInfo queues[2];
    for (size_t i = 0; i < 2; i++) {
        queues[i] = (VkDeviceQueueCreateInfo){
            .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
            .queueFamilyIndex = families[i],
            .queueCount = 1,
            .pQueuePriorities = &priority,
        };
    }
    VkDeviceCreateInfo create = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = families[0] == families[1] ? 1 : 2,
        .pQueueCreateInfos = queues,
    };
    return td_vk_create_device(gpu, info, create, err);
}

static tandem_status init_device(td_vk_device *gpu, const td_device_info *info, tandem_error *err)
{
    TD_TRY(td_vk_load(&gpu->vk, err));
    TD_TRY(td_vk_find_adapter(&gpu->vk, info->index, &gpu->adapter, err));
    gpu->common.limits = gpu->adapter.limits;
    TD_TRY(create_device(gpu, info, err));
    TD_TRY(td_vk_queues_init(gpu, err));
    return td_vk_pipelines_init(gpu, err);
}

static tandem_status vulkan_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    td_vk_device *gpu = td_zalloc(sizeof(*gpu));
    if (!gpu)
        return td_fail_no_memory(err);
    tandem_status status = init_device(gpu, info, err);
    if (status) {
        vulkan_close(&gpu->common.base);
        return status;
    }
    *out = &gpu->common.base;
    return TANDEM_OK;
}

const td_backend td_vulkan_backend = {
    .name = "vulkan",
    .list = vulkan_list,
    .open = vulkan_open,
    .close = vulkan_close,
    .buffer_create = td_vk_buffer_create,
    .buffer_destroy = td_vk_buffer_destroy,
    .program_create = td_vk_program_create,
    .program_destroy = td_vk_program_destroy,
    .run = td_vk_run,
    .copy = td_vk_copy,
    .wait = td_vk_wait,
};

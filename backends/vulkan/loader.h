/* The Vulkan loader, an instance, and every function that the backend calls. */
#ifndef TD_VULKAN_LOADER_H
#define TD_VULKAN_LOADER_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/error.h"

#define TD_VK_FUNCTIONS(X)                    \
    X(DestroyInstance)                        \
    X(AllocateCommandBuffers)                 \
    X(AllocateDescriptorSets)                 \
    X(AllocateMemory)                         \
    X(BeginCommandBuffer)                     \
    X(BindBufferMemory)                       \
    X(CmdBindDescriptorSets)                  \
    X(CmdBindPipeline)                        \
    X(CmdCopyBuffer)                          \
    X(CmdDispatch)                            \
    X(CmdPipelineBarrier)                     \
    X(CmdPushConstants)                       \
    X(CmdResetQueryPool)                      \
    X(CmdWriteTimestamp)                      \
    X(CreateBuffer)                           \
    X(CreateCommandPool)                      \
    X(CreateComputePipelines)                 \
    X(CreateDescriptorPool)                   \
    X(CreateDescriptorSetLayout)              \
    X(CreateDevice)                           \
    X(CreatePipelineCache)                    \
    X(CreatePipelineLayout)                   \
    X(CreateQueryPool)                        \
    X(CreateSemaphore)                        \
    X(CreateShaderModule)                     \
    X(DestroyBuffer)                          \
    X(DestroyCommandPool)                     \
    X(DestroyDescriptorPool)                  \
    X(DestroyDescriptorSetLayout)             \
    X(DestroyDevice)                          \
    X(DestroyPipeline)                        \
    X(DestroyPipelineCache)                   \
    X(DestroyPipelineLayout)                  \
    X(DestroyQueryPool)                       \
    X(DestroySemaphore)                       \
    X(DestroyShaderModule)                    \
    X(DeviceWaitIdle)                         \
    X(EndCommandBuffer)                       \
    X(EnumerateDeviceExtensionProperties)     \
    X(EnumeratePhysicalDevices)               \
    X(FreeCommandBuffers)                     \
    X(FreeMemory)                             \
    X(GetBufferMemoryRequirements)            \
    X(GetDeviceQueue)                         \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties2)     \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(GetPipelineCacheData)                   \
    X(GetQueryPoolResults)                    \
    X(GetSemaphoreCounterValue)               \
    X(InvalidateMappedMemoryRanges)           \
    X(MapMemory)                              \
    X(QueueSubmit)                            \
    X(UpdateDescriptorSets)                   \
    X(WaitSemaphores)

typedef struct td_vk {
    void *library;
    VkInstance instance;
    PFN_vkGetInstanceProcAddr find;
#define TD_VK_DECLARE(name) PFN_vk##name name;
    TD_VK_FUNCTIONS(TD_VK_DECLARE)
#undef TD_VK_DECLARE
} td_vk;

/* Call td_vk_unload() whatever the result. */
tandem_status td_vk_load(td_vk *vk, tandem_error *err);
void td_vk_unload(td_vk *vk);

/* Turns a VkResult into a status, with a message that names the call. */
tandem_status td_vk_check(VkResult result, const char *call, tandem_error *err);

#define TD_VK_CALL(vk, err, name, ...) td_vk_check((vk)->name(__VA_ARGS__), "vk" #name, (err))

#endif

#include "vulkan/loader.h"

#include "os/library.h"

tandem_status td_vk_check(VkResult result, const char *call, tandem_error *err)
{
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE:
        return TANDEM_OK;
    case VK_TIMEOUT:
        return td_fail(err, TANDEM_E_TIMEOUT, "%s timed out", call);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return td_fail(err, TANDEM_E_NO_MEMORY, "%s: out of host memory", call);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "%s: out of device memory; set a lower " TD_PARAM(device_memory_bytes),
                       call);
    case VK_ERROR_DEVICE_LOST:
        return td_fail(err, TANDEM_E_DEVICE_LOST, "%s: the device was lost", call);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return td_fail(err, TANDEM_E_DEVICE,
                       "no Vulkan driver is installed; install your GPU's (on Debian, "
                       "mesa-vulkan-drivers or nvidia-vulkan-icd)");
    default:
        return td_fail(err, TANDEM_E_DEVICE, "%s failed with VkResult %d", call, (int)result);
    }
}

static tandem_status create_instance(td_vk *vk, PFN_vkGetInstanceProcAddr find, tandem_error *err)
{
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
    if (!create)
        return td_fail(err, TANDEM_E_DEVICE, "the Vulkan loader has no vkCreateInstance");
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pEngineName = "Tandem",
        .apiVersion = VK_API_VERSION_1_2,
    };
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pApplicationInfo = &application,
    };
    VkInstance instance;
    TD_TRY(td_vk_check(create(&info, NULL, &instance), "vkCreateInstance", err));
    vk->instance = instance;
    vk->find = find;
    return TANDEM_OK;
}

tandem_status td_vk_load(td_vk *vk, tandem_error *err)
{
    *vk = (td_vk){.library = td_library_open("libvulkan.so.1")};
    PFN_vkGetInstanceProcAddr find =
        vk->library
            ? (PFN_vkGetInstanceProcAddr)td_library_function(vk->library, "vkGetInstanceProcAddr")
            : NULL;
    if (!find)
        return td_fail(err, TANDEM_E_DEVICE,
                       "the Vulkan loader, libvulkan.so.1, cannot be loaded; install it and your "
                       "GPU's driver (on Debian, libvulkan1 and mesa-vulkan-drivers)");
    TD_TRY(create_instance(vk, find, err));

    const char *missing = NULL;
#define FIND(name)                                           \
    vk->name = (PFN_vk##name)find(vk->instance, "vk" #name); \
    missing = vk->name ? missing : "vk" #name;
    TD_VK_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return td_fail(err, TANDEM_E_DEVICE, "the Vulkan loader has no %s; Tandem needs Vulkan 1.2",
                       missing);
    return TANDEM_OK;
}

void td_vk_unload(td_vk *vk)
{
    if (vk->instance && vk->DestroyInstance)
        vk->DestroyInstance(vk->instance, NULL);
    td_library_close(vk->library);
    *vk = (td_vk){0};
}

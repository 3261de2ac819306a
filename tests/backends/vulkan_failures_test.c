/* What the Vulkan backend makes of a driver's errors. */
#include "support/failures.h"
#include "support/test.h"
#include "vulkan/internal.h"

/* These ignore their arguments, as every 64-bit calling convention allows. */
static VkResult no_memory(void)
{
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult unknown(void)
{
    return VK_ERROR_UNKNOWN;
}

static VkResult lost(void)
{
    return VK_ERROR_DEVICE_LOST;
}

#define FAIL(name, with) offsetof(td_vk_device, vk.name), (td_symbol)(with)

static void test_failures(void **state)
{
    (void)state;
    static const driver_failure failures[] = {
        {FAIL(AllocateMemory, no_memory), TANDEM_E_NO_MEMORY,
         "vkAllocateMemory: out of device memory"},
        {FAIL(MapMemory, unknown), TANDEM_E_DEVICE, "vkMapMemory failed"},
        {FAIL(CreateComputePipelines, unknown), TANDEM_E_DEVICE,
         "kernel move_rows: vkCreateComputePipelines failed"},
        {FAIL(AllocateDescriptorSets, no_memory), TANDEM_E_NO_MEMORY, "vkAllocateDescriptorSets"},
        {FAIL(QueueSubmit, lost), TANDEM_E_DEVICE_LOST, "vkQueueSubmit: the device was lost"},
        {FAIL(WaitSemaphores, lost), TANDEM_E_DEVICE_LOST, "vkWaitSemaphores: the device was lost"},
    };
    expect_failures("vulkan", failures, TD_COUNT(failures));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_failures)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Incoherent readback memory, which the harsh layer (tests/vulkan/) gives any driver. */
#include "engine/backends.h"
#include "support/test.h"
#include "vulkan/internal.h"

/* The logits of 256 rows of Llama 3. */
#define READBACK_BYTES ((uint64_t)256 * 128256 * sizeof(float))

static PFN_vkInvalidateMappedMemoryRanges really_invalidate;
static uint64_t invalidated_bytes;

static VkResult count_bytes(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges)
{
    for (const VkMappedMemoryRange *range = ranges; range < ranges + count; range++)
        invalidated_bytes +=
            range->size == VK_WHOLE_SIZE ? READBACK_BYTES - range->offset : range->size;
    return really_invalidate(device, count, ranges);
}

static void test_only_what_was_written_is_invalidated(void **state)
{
    (void)state;
    td_device_info info;
    tandem_error why;
    if (td_device_choose("vulkan", &info, &why))
        test_skip_all(why.message);
    CHECK(strstr(info.driver, "(harsh)"), "XDG_CONFIG_DIRS must name the build's tests/");
    td_device *dev;
    td_buffer *upload, *readback;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_vk_device *gpu = (td_vk_device *)dev;
    really_invalidate = gpu->vk.InvalidateMappedMemoryRanges;
    gpu->vk.InvalidateMappedMemoryRanges = count_bytes;
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_UPLOAD, 16, &upload, &err));
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_READBACK, READBACK_BYTES, &readback, &err));
    memcpy(upload->mapped, "some logits", 12);

    /* The host waits only for the second copy, which waits for the first on the other queue. */
    const td_copy copies[] = {{upload, readback, 0, 1001, 12},
                              {upload, readback, 0, READBACK_BYTES - 12, 12}};
    td_ticket ticket = {0};
    CHECK_OK(td_device_copy(dev, TD_QUEUE_TRANSFER, &copies[0], 1, ticket, &ticket, &err));
    CHECK_OK(td_device_copy(dev, TD_QUEUE_COMPUTE, &copies[1], 1, ticket, &ticket, &err));
    CHECK_OK(td_device_wait(dev, ticket, UINT64_MAX, &err));
    for (size_t i = 0; i < TD_COUNT(copies); i++)
        assert_string_equal((char *)readback->mapped + copies[i].to_offset, "some logits");
    assert_in_range(invalidated_bytes, 24, 4 * gpu->adapter.atom_bytes + 24);

    invalidated_bytes = 0;
    CHECK_OK(td_device_wait(dev, ticket, UINT64_MAX, &err));
    assert_int_equal(invalidated_bytes, 0);
    td_buffer_destroy(upload);
    td_buffer_destroy(readback);
    td_device_close(dev);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_only_what_was_written_is_invalidated)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

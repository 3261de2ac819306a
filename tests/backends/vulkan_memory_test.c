/* The choice of memory types on cards that software drivers do not resemble. */
#include "support/test.h"
#include "vulkan/internal.h"

enum {
    L = 1,
    V = 2,
    C = 4,
    CACHED = 8,
    LAZY = 16,
    AMD_COHERENT = 64
};

static void test_memory_types(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t count, flags[6], allowed;
        uint32_t device, upload, readback;
    } cases[] = {
        {"a card with a small visible window",
         5,
         {0, L | V | C, L, V | C, V | C | CACHED},
         ~0U,
         2,
         3,
         4},
        {"types that need an extension",
         5,
         {L | AMD_COHERENT, L, V | C | AMD_COHERENT, V | C, V | C | CACHED},
         ~0U,
         1,
         3,
         4},
        {"a board whose cached memory is incoherent",
         3,
         {L | LAZY, L | V | C, L | V | CACHED},
         ~0U,
         1,
         1,
         2},
        {"one type for all", 1, {L | V | C}, ~0U, 0, 0, 0},
        {"types that the buffer forbids", 4, {L, L, V | C, V | C | CACHED}, 2 | 4, 1, 2, 2},
        {"nothing suitable", 2, {L, V | C}, 1, 0, TD_NONE, TD_NONE},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        VkPhysicalDeviceMemoryProperties memory = {.memoryTypeCount = cases[i].count};
        for (size_t type = 0; type < cases[i].count; type++)
            memory.memoryTypes[type].propertyFlags = cases[i].flags[type];
        const uint32_t want[] = {[TD_MEMORY_DEVICE] = cases[i].device,
                                 [TD_MEMORY_WEIGHTS] = cases[i].device,
                                 [TD_MEMORY_UPLOAD] = cases[i].upload,
                                 [TD_MEMORY_READBACK] = cases[i].readback};
        for (td_memory kind = 0; kind < TD_COUNT(want); kind++)
            CHECK(td_vk_memory_type(&memory, cases[i].allowed, kind) == want[kind], "%s, kind %u",
                  cases[i].name, kind);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_memory_types)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

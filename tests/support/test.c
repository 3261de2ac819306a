#include "support/test.h"

#define EXIT_SKIPPED 77

static uint64_t random_state;
static td_bytes allocations;

_Noreturn void test_fail(const char *file, int line, const char *condition, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s:%d: not true: %s: ", file, line, condition);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _fail(file, line);
    abort();
}

_Noreturn void test_skip_all(const char *why)
{
    printf("skipped: %s\n", why);
    exit(getenv("TANDEM_TEST_STRICT") ? EXIT_FAILURE : EXIT_SKIPPED);
}

const char *test_data(const char *name)
{
    static char path[4096];
    const char *root = getenv("TANDEM_TEST_DATA");
    if (!root)
        test_skip_all("TANDEM_TEST_DATA is not set");
    snprintf(path, sizeof(path), "%s/%s", root, name);
    return path;
}

uint32_t test_below(uint32_t bound)
{
    if (!random_state) {
        const char *seed = getenv("TANDEM_TEST_SEED");
        printf("TANDEM_TEST_SEED=%s\n", seed ? seed : "1");
        random_state = td_mix_u64(strtoull(seed ? seed : "1", NULL, 10) + 1);
    }
    random_state += 0x9e3779b97f4a7c15U;
    return (uint32_t)((td_mix_u64(random_state) >> 32) * bound >> 32);
}

float test_uniform(float low, float high)
{
    return low + (high - low) * (float)test_below(1U << 24) * 0x1p-24F;
}

void test_shuffle(uint32_t *items, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = test_below(i + 1);
        items[i] = items[other];
        items[other] = i;
    }
}

static void free_all(void)
{
    for (size_t i = 0; i < allocations.size / sizeof(void *); i++)
        td_free(((void **)allocations.data)[i]);
    td_bytes_free(&allocations);
}

void *test_alloc(size_t count, size_t size)
{
    if (!allocations.data)
        atexit(free_all);
    void *memory = td_calloc(count, size);
    CHECK(memory && td_bytes_append(&allocations, &memory, sizeof(memory)), "out of memory");
    return memory;
}

float *test_floats(size_t count, float magnitude)
{
    float *values = test_alloc(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = test_uniform(-magnitude, magnitude);
    return values;
}

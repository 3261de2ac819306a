/* What the hot kernels move on the stand-in (traffic.cpp), against the least that an op must: its
 * weights as a model file has them or the tokens that it sees, its inputs, and its outputs. */
/* Devices: cuda. */
#include <unistd.h>

#include "reference/scenes.h"
#include "support/device.h"

#define MOST_FOR_DECODE 1.1

static td_device_info device_info;
static char path[] = "/tmp/tandem-traffic-XXXXXX";

typedef struct traffic {
    double streamed, kept, by_block, by_request, shared_requests, conflicts;
    char conflict_at[128];
} traffic;

/* Adds up the launches since the last call. */
static traffic take_traffic(void)
{
    traffic t = {0};
    double *fields[] = {&t.streamed,        &t.kept,     &t.by_block, &t.by_request,
                        &t.shared_requests, &t.conflicts};
    FILE *file = fopen(path, "re");
    CHECK(file, "%s is gone", path);
    for (char line[512]; fgets(line, sizeof(line), file);) {
        char *at = strchr(line, ' ');
        double before = t.conflicts;
        for (size_t i = 0; i < TD_COUNT(fields); i++)
            *fields[i] += strtod(at, &at);
        if (t.conflicts > before)
            snprintf(t.conflict_at, sizeof(t.conflict_at), "%.*s", (int)strcspn(at, "\n"), at);
    }
    CHECK(fclose(file) == 0 && truncate(path, 0) == 0, "%s cannot be emptied", path);
    return t;
}

/* The scene also judges the results. */
static traffic play(td_variant variant, td_scene_fn *scene_fn, const void *scene)
{
    td_device_info info = device_info;
    td_variant_isolate(&info, variant);
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_outcome outcome = {0};
    td_fixture_try(dev, 1, scene_fn, scene, &outcome);
    bool was_used = variant == TD_VARIANT_PORTABLE || dev->variants_used & TD_VARIANT_BIT(variant);
    td_device_close(dev);
    CHECK(outcome.verdict == TD_VERDICT_RIGHT, "%s", outcome.why.message);
    CHECK(was_used, "another variant ran the op");
    return take_traffic();
}

typedef struct bounds {
    double streamed, other; /* the least bytes */
    double reads;           /* of what is streamed, by design */
    bool is_decode;
} bounds;

/* Prints a row of the table, and says whether it is within bounds. */
static bool report(td_variant variant, const char *what, traffic t, bounds b)
{
    double least = b.streamed + b.other, moved = (t.streamed + t.kept) / least;
    bool is_good = moved >= 1 && t.streamed >= b.streamed &&
                   t.streamed <= MOST_FOR_DECODE * b.reads * b.streamed &&
                   (!b.is_decode || moved <= MOST_FOR_DECODE) && t.conflicts == 0;
    printf("%-18s %-26s moved %.3f  streamed %.3f  by block %5.2f  by request %5.2f  "
           "conflicts %.0f in %.0f%s%s\n",
           td_variant_traits_of(variant)->name, what, moved, t.streamed / b.streamed,
           t.by_block / least, t.by_request / least, t.conflicts, t.shared_requests, t.conflict_at,
           is_good ? "" : "  OUT OF BOUNDS");
    return is_good;
}

static bool count_matmul(td_variant variant, const char *name, uint32_t inputs, uint32_t rows,
                         uint32_t cols)
{
    const td_format *format = td_format_by_name(name);
    td_matmul_scene scene = {inputs, inputs, {rows}, cols, .is_packed = true, .formats = {format}};
    if (variant != TD_VARIANT_GEMV) /* the tiles that a real model's larger matrices get */
        scene.compute_units = 1;
    bounds b = {(double)td_format_bytes(format, (uint64_t)rows * cols),
                4.0 * inputs * (rows + cols), 1, variant == TD_VARIANT_GEMV};
    char what[64];
    snprintf(what, sizeof(what), "%s, %u rows, %ux%u", name, inputs, rows, cols);
    return report(variant, what, play(variant, td_play_matmul, &scene), b);
}

/* 16 tiles are too few for the stand-in's 28 SMs, so two blocks share each. They read their own
 * halves of its 2,048 bytes of Q4_K for 256 columns, but both read the 320 of scales. */
static bool count_half_tiles(void)
{
    const td_format *format = td_format_by_name("Q4_K");
    td_matmul_scene scene = {1, 1, {256}, 4096, .is_packed = true, .formats = {format}};
    traffic t = play(TD_VARIANT_GEMV, td_play_matmul, &scene);
    return t.streamed == 16 * 16 * (2048 + 2 * 320) && t.conflicts == 0;
}

/* 1024 x 4096 is an 8B model's key projection. */
static void test_gemv(void **state)
{
    (void)state;
    static const char *const formats[] = {"Q4_K", "Q6_K", "Q8_0", "Q4_0", "Q2_K", "MXFP4", "F16"};
    bool is_good = true;
    for (size_t i = 0; i < TD_COUNT(formats); i++)
        is_good &= count_matmul(TD_VARIANT_GEMV, formats[i], 1, 1024, 4096);
    is_good &= count_matmul(TD_VARIANT_GEMV, "Q4_K", 4, 1024, 4096);
    is_good &= count_matmul(TD_VARIANT_GEMV, "Q4_K", 8, 1024, 4096);
    is_good &= count_matmul(TD_VARIANT_GEMV, "Q4_K", 1, 512, 4096);
    is_good &= count_half_tiles();
    assert_true(is_good);
}

static void test_gemm(void **state)
{
    (void)state;
    static const struct {
        const char *format;
        td_variant variant;
        uint32_t inputs;
    } cases[] = {
        {"Q4_K", TD_VARIANT_MATRIX_INT8, 16},  {"Q4_K", TD_VARIANT_MATRIX_INT8, 64},
        {"Q4_K", TD_VARIANT_MATRIX_INT8, 128}, {"Q6_K", TD_VARIANT_MATRIX_INT8, 64},
        {"Q4_K", TD_VARIANT_GEMM_INT8, 16},    {"Q4_K", TD_VARIANT_GEMM_INT8, 64},
        {"F16", TD_VARIANT_MATRIX_16, 16},     {"F16", TD_VARIANT_MATRIX_32, 32},
        {"F16", TD_VARIANT_MATRIX_64, 64},     {"Q4_K", TD_VARIANT_GEMM_32, 32},
        {"Q8_0", TD_VARIANT_GEMM_64, 64},
    };
    bool is_good = true;
    for (size_t i = 0; i < TD_COUNT(cases); i++)
        is_good &= count_matmul(cases[i].variant, cases[i].format, cases[i].inputs, 512, 1024);
    assert_true(is_good);
}

/* Two of an 8B model's eight KV heads. On tensor cores, 32 rows of a prompt share a read. */
static bool count_attention(td_variant variant, uint32_t kv_type, uint32_t requests, uint32_t rows,
                            uint32_t tokens)
{
    td_heads heads = {8, 2, 128, kv_type};
    td_attention_scene scene = {
        heads, requests * rows, {{.end = tokens, .rows = rows}}, .copies = requests};
    double token_bytes = 2.0 * heads.kv_count * heads.dim * (kv_type == TD_KV_F16 ? 2 : 34.0 / 32);
    static const uint32_t rows_together[TD_VARIANTS] = {[TD_VARIANT_ATTENTION_GROUPED] = 2,
                                                        [TD_VARIANT_ATTENTION_TILED] = 16,
                                                        [TD_VARIANT_ATTENTION_MATRIX] = 32};
    uint32_t reads = TD_DIV_UP(rows, rows_together[variant]);
    bounds b = {token_bytes * tokens * requests, 8.0 * requests * rows * heads.count * heads.dim,
                reads, rows == 1};
    char what[64];
    snprintf(what, sizeof(what), "%s, %u x %u rows, %u", kv_type == TD_KV_F16 ? "f16" : "q8_0",
             requests, rows, tokens);
    return report(variant, what, play(variant, td_play_attention, &scene), b);
}

static void test_attention(void **state)
{
    (void)state;
    bool is_good = true;
    for (td_variant variant = TD_VARIANT_ATTENTION_GROUPED; variant <= TD_VARIANT_ATTENTION_MATRIX;
         variant++) {
        for (uint32_t type = TD_KV_F16; type <= TD_KV_Q8_0; type++) {
            is_good &= count_attention(variant, type, 1, 1, 2000);
            is_good &= count_attention(variant, type, 8, 1, 1000);
            is_good &= count_attention(variant, type, 1, 32, 256);
        }
    }
    for (uint32_t type = TD_KV_F16; type <= TD_KV_Q8_0; type++)
        is_good &= count_attention(TD_VARIANT_ATTENTION_TILED, type, 1, 32, 256);
    assert_true(is_good);
}

/* A state is read once and written once, however many rows pass through it. */
static bool count_delta_rule(uint32_t rows)
{
    td_delta_heads heads = {2, 4, 128, 128, false};
    td_delta_scene scene = {heads, {.runs = {{rows, TD_START_SNAPSHOT}}}};
    double row_floats = td_delta_input_floats(heads) + heads.value_count * heads.value_dim;
    bounds b = {8.0 * td_delta_state_floats(heads), 4 * rows * row_floats, 1, true};
    char what[64];
    snprintf(what, sizeof(what), "delta rule, %u rows", rows);
    return report(TD_VARIANT_PORTABLE, what, play(TD_VARIANT_PORTABLE, td_play_delta_rule, &scene),
                  b);
}

static void test_delta_rule(void **state)
{
    (void)state;
    assert_true(count_delta_rule(1));
    assert_true(count_delta_rule(30));
}

/* The portable kernel reads a page again for each of a group's four heads. */
static void test_waste_is_seen(void **state)
{
    (void)state;
    td_attention_scene scene = {{8, 2, 128, TD_KV_F16}, 1, .requests = {{.end = 256, .rows = 1}}};
    traffic t = play(TD_VARIANT_PORTABLE, td_play_attention, &scene);
    CHECK(t.streamed == 4.0 * 256 * 2 * 2 * 128 * 2, "%.0f bytes", t.streamed);
}

int main(int argc, char **argv)
{
    if (getenv("TANDEM_TEST_CUDA_CARD")) {
        puts("Only the stand-in counts.");
        return 77;
    }
    if (close(mkstemp(path)) || setenv("STANDIN_TRAFFIC", path, 1))
        return 1;
    device_info = test_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gemv), cmocka_unit_test(test_gemm), cmocka_unit_test(test_attention),
        cmocka_unit_test(test_delta_rule), cmocka_unit_test(test_waste_is_seen)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}

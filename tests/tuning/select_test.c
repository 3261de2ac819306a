/* The self-test and the tuner, on a GPU whose faults and times are made to order. */
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/conform/network.h"
#include "diagnostics/conform/variations.h"
#include "engine/model.h"
#include "engine/setup.h"
#include "support/impostor.h"
#include "support/model.h"
#include "support/test.h"
#include "tuning/select.h"

#define BIT TD_VARIANT_BIT
#define BLOCKED TD_VARIANT_BLOCKED
#define BLAS TD_VARIANT_BLAS
#define OWN (BIT(TD_VARIANT_DIRECT) | BIT(BLOCKED))

static char warnings[4096];
static td_variant bad_variant;
static td_op_kind bad_op;
static uint32_t bad_layout;

static void record(void *user, tandem_log_level level, const char *message)
{
    (void)user;
    size_t used = strlen(warnings);
    if (level == TANDEM_LOG_WARNING)
        snprintf(warnings + used, sizeof(warnings) - used, "%s\n", message);
}

/* F16 throughout, and somewhere F32 or BF16. */
static td_needs needs_with(const char *format)
{
    const td_format *f16 = td_format_by_name("F16");
    td_needs needs = {.head_shapes = 1,
                      .heads = {{4, 2, 32, TD_KV_F16}},
                      .projections = {{{f16, f16, f16}, {16, 8, 8}, .cols = 32},
                                      {{f16}, {8}, .cols = 32},
                                      {{f16, f16}, {8, 8}, .cols = 32, .gate = TD_GATE_SILU},
                                      {{f16}, {8}, .cols = 32}}};
    for (size_t i = 0; td_format_at(i); i++)
        needs.formats |=
            (uint64_t)(td_format_at(i) == f16 || !strcmp(td_format_at(i)->name, format)) << i;
    return needs;
}

static tandem_status select_kernels(td_device_info *info, const char *format, td_effort effort,
                                    tandem_error *err)
{
    td_needs needs = needs_with(format);
    warnings[0] = 0;
    impostor.opens = 0;
    return td_select_kernels(info, &needs, effort, &(tandem_engine_params){.log = record}, err);
}

static td_device_info vetted(td_device_info info, const char *format, td_effort effort)
{
    CHECK_OK(select_kernels(&info, format, effort, &err));
    return info;
}

static void corrupt(const td_op *op, td_variant variant)
{
    if (variant != bad_variant || op->kind != bad_op ||
        (op->kind == TD_OP_MATMUL && op->matmul.parts[0].matrix->layout.kind != bad_layout))
        return;
    for (float *x = td_span_mapped(op->out.span), *end = x + op->out.span.size / 4; x < end; x++)
        *x = isnan(*x) ? *x : *x * 1.001F;
}

static td_device_info corrupting(uint32_t variants, td_variant variant, td_op_kind op)
{
    impostor_fresh_cache();
    td_device_info info = impostor_info(variants);
    impostor.after = corrupt;
    bad_variant = variant;
    bad_op = op;
    bad_layout = TD_LAYOUT_BF16;
    return info;
}

static void test_a_sound_device_is_tested_once_for_each_driver(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info info = impostor_info(OWN);
    const struct {
        const char *driver, *format;
        td_effort effort;
        unsigned opens;
    } starts[] = {
        {"1.0", "F32", TD_EFFORT_STORED, 0}, {"1.0", "F32", TD_EFFORT_QUICK, 3},
        {"1.0", "F32", TD_EFFORT_QUICK, 0},  {"1.0", "BF16", TD_EFFORT_QUICK, 3},
        {"1.1", "F32", TD_EFFORT_QUICK, 3},
    };
    for (size_t i = 0; i < TD_COUNT(starts); i++) {
        snprintf(info.driver, sizeof(info.driver), "%s", starts[i].driver);
        assert_int_equal(vetted(info, starts[i].format, starts[i].effort).variants, OWN);
        assert_int_equal(impostor.opens, starts[i].opens);
        assert_string_equal(warnings, "");
    }
}

static void test_a_wrong_variant_is_dropped_with_a_warning(void **state)
{
    (void)state;
    td_device_info info = corrupting(OWN, BLOCKED, TD_OP_MATMUL);
    assert_int_equal(vetted(info, "F32", TD_EFFORT_QUICK).variants, OWN);
    for (int start = 0; start < 3; start++) {
        td_effort effort = start == 2 ? TD_EFFORT_STORED : TD_EFFORT_QUICK;
        assert_int_equal(vetted(info, "BF16", effort).variants, BIT(TD_VARIANT_DIRECT));
        assert_int_equal(impostor.opens > 0, start == 0);
        CHECK(strstr(warnings, "impostor:0: the \"blocked\" kernels failed") &&
                  strstr(warnings, "with BF16: MATMUL: out, row 0"),
              "%s", warnings);
    }
}

static void test_a_failed_call_is_tried_again(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info info = impostor_info(OWN);
    impostor.refused = BIT(BLOCKED);
    assert_int_equal(vetted(info, "F32", TD_EFFORT_QUICK).variants, BIT(TD_VARIANT_DIRECT));
    CHECK(strstr(warnings, "does not compile"), "%s", warnings);
    impostor.refused = 0;
    assert_int_equal(vetted(info, "F32", TD_EFFORT_QUICK).variants, OWN);
}

static void test_a_kernel_that_hangs_is_given_up_and_then_left_out(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info info = impostor_info(OWN), first = info;
    impostor.hanging = BIT(BLOCKED);
    tandem_error err;
    assert_int_equal(select_kernels(&first, "F32", TD_EFFORT_QUICK, &err), TANDEM_E_DEVICE_LOST);
    CHECK(strstr(err.message, "\"blocked\" kernels") && strstr(err.message, "did not end in 30 s"),
          "%s", err.message);
    assert_int_equal(vetted(info, "F32", TD_EFFORT_QUICK).variants, BIT(TD_VARIANT_DIRECT));
    assert_int_equal(impostor.opens, 0);
    CHECK(strstr(warnings, "has hung"), "%s", warnings);
}

static void test_wrong_portable_kernels_are_an_error(void **state)
{
    (void)state;
    static const td_op_kind ops[] = {TD_OP_MATMUL, TD_OP_ATTENTION, TD_OP_NORM, TD_OP_ROPE_KV};
    for (size_t i = 0; i < TD_COUNT(ops); i++) {
        td_device_info info = corrupting(OWN, TD_VARIANT_PORTABLE, ops[i]);
        tandem_error err;
        assert_int_equal(select_kernels(&info, "BF16", TD_EFFORT_QUICK, &err), TANDEM_E_DEVICE);
        CHECK(strstr(err.message, "impostor:0 (") && strstr(err.message, "wrong numbers") &&
                  strstr(err.message, td_op_name(ops[i])),
              "%s", err.message);
    }
}

/* With just enough memory for a vendor's BLAS. */
static td_device_info roomy(td_device_info info)
{
    info.free_bytes = TD_GIB;
    return info;
}

/* The portable kernels win at 1 row and tie at 2; BLAS is 2% ahead at 128, and wins from 256. */
static uint64_t made_up_ns(const td_op *op, td_variant variant)
{
    uint64_t rows = op->max_rows;
    return 10000 * (variant == BLOCKED ? 100 + 50 * rows : variant == BLAS ? 6370 : 100 * rows);
}

static void expect_tuning(const td_device_info *info, bool is_portable_at_1, bool is_blas_from_256)
{
    td_tuning want = {.matmul = {is_portable_at_1 ? TD_VARIANT_PORTABLE + 1 : 0}};
    want.matmul[8] = want.matmul[9] = is_blas_from_256 ? BLAS + 1 : 0;
    assert_memory_equal(&info->tuning, &want, sizeof(want));
    assert_int_equal(info->variants, is_blas_from_256 ? OWN | BIT(BLAS) : OWN);
}

static void test_the_fastest_are_chosen_and_kept(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info info = roomy(impostor_info(OWN | BIT(BLAS)));
    impostor.time_ns = made_up_ns;
    td_device_info got = vetted(info, "F32", TD_EFFORT_STORED);
    expect_tuning(&got, false, false);
    got = vetted(info, "F32", TD_EFFORT_QUICK);
    expect_tuning(&got, false, true);
    got = vetted(info, "F32", TD_EFFORT_FULL);
    expect_tuning(&got, true, true);
    got = vetted(info, "F32", TD_EFFORT_QUICK);
    expect_tuning(&got, true, true);
    assert_int_equal(impostor.opens, 0);

    info.code_hash++;
    got = vetted(info, "F32", TD_EFFORT_STORED);
    expect_tuning(&got, false, false);

    info.code_hash--;
    snprintf(info.name, sizeof(info.name), "another card");
    got = vetted(info, "F32", TD_EFFORT_STORED);
    expect_tuning(&got, false, false);
}

/* BLAS is never ahead. */
static uint64_t slow_blas_ns(const td_op *op, td_variant variant)
{
    return (uint64_t)op->max_rows * (variant == BLAS ? 2000000 : 1000000);
}

static void test_blas_is_loaded_only_to_be_timed_or_used(void **state)
{
    (void)state;
    for (int wins = 0; wins < 2; wins++) {
        impostor_fresh_cache();
        td_device_info info = roomy(impostor_info(OWN));
        impostor.time_ns = wins ? made_up_ns : slow_blas_ns;
        td_device_info got = vetted(info, "F32", TD_EFFORT_QUICK);
        expect_tuning(&got, false, false);

        impostor.blas = BIT(BLAS); /* it is installed after the first start */
        got = vetted(info, "F32", TD_EFFORT_QUICK);
        expect_tuning(&got, false, wins);
        impostor.blas_searches = 0;
        got = vetted(info, "F32", TD_EFFORT_QUICK);
        expect_tuning(&got, false, wins);
        assert_int_equal(impostor.blas_searches, wins);
    }
}

static void test_blas_is_neither_timed_nor_used_in_little_memory(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info large = roomy(impostor_info(OWN)), small = large;
    small.free_bytes--;
    impostor.blas = BIT(BLAS);
    impostor.time_ns = made_up_ns;
    for (int has_won = 0; has_won < 2; has_won++) {
        impostor.blas_searches = 0;
        td_device_info got = vetted(small, "F32", TD_EFFORT_QUICK);
        expect_tuning(&got, false, false);
        assert_int_equal(impostor.blas_searches, 0);
        got = vetted(large, "F32", TD_EFFORT_QUICK);
        expect_tuning(&got, false, true);
    }
}

static uint32_t slow_variants;

static uint64_t slow_or_fast_ns(const td_op *op, td_variant variant)
{
    uint64_t each = variant == TD_VARIANT_PORTABLE ? 2 : slow_variants & BIT(variant) ? 3 : 1;
    return each * op->max_rows * 1000000;
}

static void test_matrix_units_are_kept_only_where_they_are_not_slower(void **state)
{
    (void)state;
    const uint32_t matmul = BIT(TD_VARIANT_MATRIX_64), attention = BIT(TD_VARIANT_ATTENTION_MATRIX);
    const uint32_t cases[] = {0, matmul, attention};
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        impostor_fresh_cache();
        td_device_info info = impostor_info(matmul | attention);
        info.doubtful_variants = info.variants;
        impostor.time_ns = slow_or_fast_ns;
        slow_variants = cases[i];
        for (int start = 0; start < 2; start++) {
            assert_int_equal(vetted(info, "F32", TD_EFFORT_QUICK).variants,
                             info.variants & ~slow_variants);
            assert_int_equal(impostor.opens > 0, start == 0);
        }
    }
}

static void test_a_software_driver_is_timed_only_on_request(void **state)
{
    (void)state;
    impostor_fresh_cache();
    td_device_info info = roomy(impostor_info(OWN | BIT(BLAS)));
    info.kind = TD_DEVICE_SOFTWARE;
    impostor.time_ns = made_up_ns;
    td_device_info got = vetted(info, "F32", TD_EFFORT_QUICK);
    expect_tuning(&got, false, false);
    got = vetted(info, "F32", TD_EFFORT_FULL);
    expect_tuning(&got, true, true);
}

static void test_fast_and_wrong_is_not_chosen(void **state)
{
    (void)state;
    for (td_effort effort = TD_EFFORT_QUICK; effort <= TD_EFFORT_FULL; effort++) {
        td_device_info info = roomy(corrupting(OWN | BIT(BLAS), BLAS, TD_OP_MATMUL));
        impostor.time_ns = made_up_ns;
        info = vetted(info, "BF16", effort);
        expect_tuning(&info, effort == TD_EFFORT_FULL, false);
        CHECK(strstr(warnings, "the \"blas\" kernels failed"), "%s", warnings);
    }
}

typedef struct varied_model {
    void (*vary)(td_spec *spec);
    td_needs *needs;
} varied_model;

static void find_needs(td_fixture *fixture, const void *argument)
{
    const varied_model *varied = argument;
    conform_shape shape = {
        4, 32, 32, 40, 64, {2, 1, 16, TD_KV_F16}, .format = "F16", .vary = varied->vary};
    int descriptor = memfd_create("model.gguf", 0);
    const conform_network *net = conform_network_write(fixture, &shape, descriptor);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    tandem_model *model;
    td_device_info info = impostor_info(0);
    CHECK_OK(tandem_model_open_text(path, &model, &err));
    CHECK_OK(
        td_model_create_as(model->checkpoint, &net->family, &net->spec, &model->network, &err));
    CHECK_OK(td_needs_of(model->network, NULL, &info, varied->needs, &err));
    tandem_model_close(model);
    close(descriptor);
}

/* In one model the middle layer is recurrent, and in the other it has no K or V. */
static void test_a_model_is_tested_for_the_ops_that_it_has(void **state)
{
    (void)state;
    static const struct {
        void (*vary)(td_spec *spec);
        td_op_kind op;
        bool has_it;
    } cases[] = {
        {conform_add_recurrence, TD_OP_CONV, true},
        {conform_add_recurrence, TD_OP_DELTA_RULE, true},
        {conform_add_recurrence, TD_OP_SINK, false},
        {conform_add_borrowers, TD_OP_ELEMENTWISE, true},
        {conform_add_borrowers, TD_OP_SINK, true},
        {conform_add_borrowers, TD_OP_CONV, false},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_needs needs;
        td_outcome outcome;
        td_fixture_try(NULL, 1, find_needs, &(varied_model){cases[i].vary, &needs}, &outcome);
        CHECK(!outcome.verdict, "%s", outcome.why.message);
        td_device_info info = corrupting(0, TD_VARIANT_PORTABLE, cases[i].op);
        tandem_error err = {0};
        tandem_status status = td_select_kernels(&info, &needs, TD_EFFORT_QUICK,
                                                 &(tandem_engine_params){.log = record}, &err);
        CHECK(cases[i].has_it ? status && strstr(err.message, td_op_name(cases[i].op)) : !status,
              "case %zu: %s", i, err.message);
    }
}

static const conform_shape small_shape = {
    1, 32, 32, 40, 64, {2, 1, 16, TD_KV_F16}, .format = "BF16"};

/* The GPU's variants beside a pool of so many tokens, or 0 if it cannot hold the model and any
 * draft model. */
static uint32_t variants_beside_pool(const tandem_model *model, const char *draft,
                                     const td_device_info *gpu, uint32_t tokens)
{
    td_device_list list = td_device_list_of(gpu);
    tandem_engine_params params = {sizeof(params), .threads = 1, .schedule = "device-only",
                                   .device_kv_tokens = tokens, .draft = draft};
    td_setup *setup = test_alloc(1, sizeof(*setup));
    CHECK_OK(td_setup_init(setup, model->network, &params, TD_PROFILING_QUICK, &err));
    bool fits = !td_setup_use(setup, &list, NULL) && !td_setup_choose_drafter(setup, NULL) &&
                (!draft || setup->drafter.device.kind != TD_DEVICE_CPU);
    uint32_t variants = fits ? setup->devices.of[1].variants : 0;
    td_setup_destroy(setup);
    return variants;
}

static uint32_t largest_pool_with(const tandem_model *model, const td_device_info *gpu,
                                  uint32_t variants)
{
    uint32_t tokens = 0;
    for (uint32_t more = 1U << 24; more >= TD_PAGE_TOKENS; more /= 2)
        tokens += variants_beside_pool(model, NULL, gpu, tokens + more) == variants ? more : 0;
    return tokens;
}

static void test_blas_gives_way_to_a_model_or_drafter_that_fits_only_without_it(void **state)
{
    (void)state;
    impostor_fresh_cache();
    tandem_model *model = test_open_model(small_shape);
    td_device_info gpu = roomy(impostor_info(OWN));
    uint32_t without_blas = largest_pool_with(model, &gpu, OWN);

    impostor.blas = BIT(BLAS);
    impostor.time_ns = made_up_ns;
    uint32_t with_blas = largest_pool_with(model, &gpu, OWN | BIT(BLAS));
    assert_in_range(with_blas, without_blas / 2, without_blas - 1);
    assert_int_equal(variants_beside_pool(model, NULL, &gpu, without_blas), OWN);
    const char *draft = test_model_of(small_shape);
    assert_int_equal(variants_beside_pool(model, draft, &gpu, with_blas), OWN);
    tandem_model_close(model);
}

static void test_an_engine_leaves_a_wrong_gpu_only_under_auto(void **state)
{
    (void)state;
    tandem_model *model = test_open_model(small_shape);
    td_device_info gpu = corrupting(OWN, TD_VARIANT_PORTABLE, TD_OP_MATMUL);
    td_device_list list = td_device_list_of(&gpu);
    tandem_engine_params params = {sizeof(params), .threads = 1, .log = record};
    td_setup *setup = test_alloc(1, sizeof(*setup));
    tandem_error why;
    CHECK_OK(td_setup_init(setup, model->network, &params, TD_PROFILING_QUICK, &err));
    assert_int_equal(td_setup_use(setup, &list, &why), TANDEM_E_DEVICE);
    CHECK(strstr(why.message, "wrong numbers: with BF16"), "%s", why.message);

    warnings[0] = 0;
    CHECK_OK(td_setup_use_fastest(setup, &list, &err));
    assert_int_equal(setup->devices.count, 1);
    CHECK(strstr(warnings, "impostor:0 cannot be used") && strstr(warnings, "wrong numbers"), "%s",
          warnings);
    td_setup_destroy(setup);
    tandem_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_sound_device_is_tested_once_for_each_driver),
        cmocka_unit_test(test_a_wrong_variant_is_dropped_with_a_warning),
        cmocka_unit_test(test_a_failed_call_is_tried_again),
        cmocka_unit_test(test_a_kernel_that_hangs_is_given_up_and_then_left_out),
        cmocka_unit_test(test_blas_is_loaded_only_to_be_timed_or_used),
        cmocka_unit_test(test_blas_is_neither_timed_nor_used_in_little_memory),
        cmocka_unit_test(test_blas_gives_way_to_a_model_or_drafter_that_fits_only_without_it),
        cmocka_unit_test(test_matrix_units_are_kept_only_where_they_are_not_slower),
        cmocka_unit_test(test_wrong_portable_kernels_are_an_error),
        cmocka_unit_test(test_a_model_is_tested_for_the_ops_that_it_has),
        cmocka_unit_test(test_the_fastest_are_chosen_and_kept),
        cmocka_unit_test(test_a_software_driver_is_timed_only_on_request),
        cmocka_unit_test(test_fast_and_wrong_is_not_chosen),
        cmocka_unit_test(test_an_engine_leaves_a_wrong_gpu_only_under_auto),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

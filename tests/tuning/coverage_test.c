/* The self-test launches every kernel of abi/kernels.h, and for each the sizes of work-group that
 * cuda/entries.h has, given a model with a use for them all.
 * The impostor computes, and each of its programs is also lowered as a real card's would be. */
#include "cuda/entries.h"
#include "gpu/dispatch.h"
#include "reference/scenes.h"
#include "support/impostor.h"
#include "support/test.h"
#include "tuning/selftest.h"

static td_gpu card;
static td_bytes launched; /* td_form */

static void lower(td_device *dev, const td_op *ops, size_t count)
{
    card.base = *dev;
    card.base.info.kind = TD_DEVICE_DISCRETE;
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_DEVICE, td_blas_workspace_bytes(&dev->info),
                              &card.workspace, &err));
    td_dispatches made;
    CHECK_OK(td_gpu_lower(&card, ops, count, &made, &err));
    for (const td_dispatch *d = made.items; d < made.items + made.count; d++) {
        if (d->kind == TD_DISPATCH_KERNEL)
            assert_true(td_bytes_append(&launched, &d->form, sizeof(d->form)));
    }
    td_free(made.items);
    td_buffer_destroy(card.workspace);
}

/* A mixture of quantised experts among F16 matrices, with DeltaNet layers and sinks. */
static td_needs every_need(void)
{
    const td_format *q4_0 = td_format_by_name("Q4_0"), *f16 = td_format_by_name("F16");
    td_needs needs = {
        .head_shapes = 3,
        .heads = {{32, 4, 128, TD_KV_F16}, {8, 4, 256, TD_KV_F16}, {4, 1, 512, TD_KV_F16}},
        .features = TD_FEATURE_SINKS | TD_FEATURE_LAYER_NORM,
        .functions = 1U << TD_FUNCTION_SILU,
        .delta_net = {4, {16, 32, 128, 128, false}},
        .projections = {{{f16, f16, f16}, {4096, 512, 512}, .cols = 2048},
                        {{f16}, {2048}, .cols = 4096},
                        {{q4_0, q4_0}, {768, 768}, 2048, TD_GATE_SILU, .experts = 128, .picks = 8},
                        {{q4_0}, {2048}, 768, .experts = 128, .picks = 8}},
    };
    for (size_t i = 0; td_format_at(i); i++)
        needs.formats |= (uint64_t)(td_format_at(i) == f16 || td_format_at(i) == q4_0) << i;
    return needs;
}

static void self_test_on(uint32_t variants, uint32_t matrix_side)
{
    impostor_fresh_cache();
    td_device_info info = impostor_info(variants);
    info.kind = TD_DEVICE_CPU; /* so that it may round inputs to int8, as it does */
    impostor.inspect = lower;
    info.limits = (td_kernel_limits){48 * TD_KIB, 1024, 32, true, true, .compute_units = 128};
    card = (td_gpu){.limits = {.max_grid = {65535, 65535, 65535},
                               .matrix_shape = {matrix_side, matrix_side, matrix_side},
                               .matrix_subgroup = 32}};
    td_needs needs = every_need();
    CHECK_OK(td_selftest(&info, &needs, true, &(tandem_engine_params){0}, &err));
    assert_int_equal(info.variants, variants);
}

/* With `inputs` of 0, any size will do. */
static bool is_missing(const char *kernel, uint32_t inputs)
{
    const td_form *forms = (const td_form *)launched.data;
    for (size_t i = 0; i < launched.size / sizeof(*forms); i++) {
        if (strcmp(td_kernel_traits_of(forms[i].kernel)->name, kernel) == 0 &&
            (!inputs || forms[i].constants.inputs == inputs))
            return false;
    }
    print_error("the self-test never launches %s (inputs: %u)\n", kernel, inputs);
    return true;
}

static void test_every_kernel_is_launched(void **state)
{
    (void)state;
    self_test_on(TD_VARIANT_BIT(TD_VARIANTS) - 1, 0);
    self_test_on(TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX), 16);
    size_t missing = 0;
    for (td_kernel kernel = 0; kernel < TD_KERNELS; kernel++)
        missing += is_missing(td_kernel_traits_of(kernel)->name, 0);

        /* The constants that an entry fixes become a sum, in which only `inputs` counts. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FIX(name, value) +(strcmp(#name, "inputs") == 0 ? (uint32_t)(value) : 0U)
#define CHECK_ENTRY(kernel, symbol, fixed) missing += is_missing(#kernel, 0 fixed);
    /* NOLINTEND(bugprone-macro-parentheses) */
    TD_CUDA_ENTRY_LIST(CHECK_ENTRY, FIX)
    td_bytes_free(&launched);
    assert_int_equal(missing, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_kernel_is_launched)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

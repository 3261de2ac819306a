/* How many dispatches each kind of layer of an 8B model takes on a discrete card. Lowering needs
 * no driver, so the cards are made up. */
#include "diagnostics/report/shapes.h"
#include "support/lowering.h"
#include "support/test.h"

#define MOST_DISPATCHES 10U
#define COMPUTE_UNITS 128U

typedef struct counts {
    size_t all, portable; /* the second are MATMUL's and ATTENTION's */
} counts;

static counts larger(counts a, counts b)
{
    return (counts){TD_MAX(a.all, b.all), TD_MAX(a.portable, b.portable)};
}

static counts count_on(test_layer *layer, uint32_t rows, uint32_t variants, uint32_t matrix_side)
{
    td_gpu card = test_card(COMPUTE_UNITS);
    card.base.info.variants = variants;
    for (size_t i = 0; i < TD_COUNT(card.limits.matrix_shape); i++)
        card.limits.matrix_shape[i] = matrix_side;
    td_dispatches made = test_layer_lower(layer, card, rows);
    counts found = {made.count, 0};
    for (const td_dispatch *d = made.items; d < made.items + made.count; d++) {
        found.portable +=
            d->form.kernel == TD_KERNEL_MATMUL || d->form.kernel == TD_KERNEL_ATTENTION;
        if (d->form.kernel == TD_KERNEL_GEMM_SUM) /* batches_test.c says where a GEMM is split */
            found.all--;
    }
    td_free(made.items);
    return found;
}

/* The most on any card, for any number of rows. */
static counts most_dispatches(const char *other_format, void (*vary)(td_spec *spec))
{
    const uint32_t all = TD_VARIANT_BIT(TD_VARIANTS) - 1;
    const uint32_t integer_matrices = TD_VARIANT_BIT(TD_VARIANT_MATRIX_INT8);
    const uint32_t matrices =
        integer_matrices | TD_MATRIX_VARIANTS | TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX);
    conform_shape shape = report_shape(false);
    shape.other_format = other_format;
    shape.vary = vary;
    test_layer *layer = test_layer_open(shape);
    counts most = {0};
    for (uint32_t rows = 1; rows <= TEST_LAYER_MAX_ROWS; rows *= 2) {
        most = larger(most, count_on(layer, rows, all, 0));
        most = larger(most, count_on(layer, rows, all & ~integer_matrices, 16));
        most = larger(most, count_on(layer, rows, all & ~matrices, 0));
    }
    test_layer_close(layer);
    return most;
}

static void expect(counts found, size_t most, size_t portable)
{
    assert_in_range(found.all, 1, most);
    assert_int_equal(found.portable, portable);
}

static void test_a_layer_of_one_format(void **state)
{
    (void)state;
    expect(most_dispatches(NULL, NULL), MOST_DISPATCHES, 0);
}

/* A kernel is compiled for one layout, so V in another format than Q and K takes its own. */
static void test_a_layer_of_two_formats(void **state)
{
    (void)state;
    expect(most_dispatches("Q6_K", NULL), MOST_DISPATCHES + 1, 0);
}

/* Only V goes to the portable kernel, beside Q and K in int8 or f16. */
static void test_a_part_in_f32(void **state)
{
    (void)state;
    expect(most_dispatches("F32", NULL), MOST_DISPATCHES, 1);
}

static void as_delta_net(td_spec *spec)
{
    spec->layers[0].mixer = TD_MIXER_DELTA_NET;
    spec->layers[0].recurrent = (td_recurrent_spec){4, {16, 32, 128, 128, true}};
}

static void as_short_conv(td_spec *spec)
{
    spec->layers[0].mixer = TD_MIXER_SHORT_CONV;
    spec->layers[0].recurrent.taps = 3;
}

/* In place of attention's three, DeltaNet has its gates' MATMUL, CONV, DELTA_RULE and a gated NORM,
 * and the short convolution has CONV between two gates. Either result must then be made f16.
 * DeltaNet's betas and alphas have f32 weights here, and so a portable dispatch each. */
static void test_recurrent_layers(void **state)
{
    (void)state;
    expect(most_dispatches(NULL, as_delta_net), MOST_DISPATCHES + 4, 2);
    expect(most_dispatches(NULL, as_short_conv), MOST_DISPATCHES + 1, 0);
}

static void with_a_gate(td_spec *spec)
{
    spec->layers[0].attention.heads = (td_heads){16, 4, 256, TD_KV_F16};
    spec->layers[0].attention.has_gate = true;
}

static void with_sinks(td_spec *spec)
{
    spec->layers[0].attention.heads = (td_heads){64, 8, 64, TD_KV_F16};
    spec->layers[0].attention.window = 128;
    spec->layers[0].attention.has_sinks = true;
    spec->ropes[0].rotated_dim = 64;
}

static void with_the_widest_heads(td_spec *spec)
{
    spec->layers[0].attention.heads = (td_heads){16, 1, 512, TD_KV_F16};
    spec->layers[0].attention.source = TD_KV_FROM_KEYS;
}

/* An op after ATTENTION also takes over from it the making of f16. A gate has a MATMUL besides. */
static void test_other_attention(void **state)
{
    (void)state;
    expect(most_dispatches(NULL, with_a_gate), MOST_DISPATCHES + 3, 0);
    expect(most_dispatches(NULL, with_sinks), MOST_DISPATCHES + 2, 0);
    expect(most_dispatches(NULL, with_the_widest_heads), MOST_DISPATCHES, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_layer_of_one_format), cmocka_unit_test(test_a_layer_of_two_formats),
        cmocka_unit_test(test_a_part_in_f32),         cmocka_unit_test(test_recurrent_layers),
        cmocka_unit_test(test_other_attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

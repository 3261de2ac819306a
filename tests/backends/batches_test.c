/* The matrix products of real models' layers at 9 rows and more, as docs/gpu-kernels.md gives them.
 */
#include "diagnostics/report/shapes.h"
#include "support/lowering.h"
#include "support/test.h"

/* An RTX 3060, an RTX 4090, an H100 and an RTX 5090. */
static const uint32_t unit_counts[] = {28, 128, 132, 170};
static const uint32_t row_counts[] = {16, 32, 64, TEST_LAYER_MAX_ROWS};
#define ROW_COUNTS TD_COUNT(row_counts)
#define PRINTED_UNITS 128U
#define FILLED_UP_TO_ROWS 64U

typedef struct card_kind {
    const char *name;
    uint32_t lacks;
    td_kernel for_quantised, for_f16;
} card_kind;

#define INTEGER_MATRICES TD_VARIANT_BIT(TD_VARIANT_MATRIX_INT8)
static const card_kind kinds[] = {
    {"CUDA", 0, TD_KERNEL_GEMM_MATRIX_INT8, TD_KERNEL_GEMM_MATRIX},
    {"matrices", INTEGER_MATRICES, TD_KERNEL_GEMM_MATRIX, TD_KERNEL_GEMM_MATRIX},
    {"dots", INTEGER_MATRICES | TD_MATRIX_VARIANTS, TD_KERNEL_GEMM_INT8, TD_KERNEL_GEMM},
};

typedef struct counts {
    uint32_t fewest_groups; /* of a GEMM */
    uint32_t of[TD_KERNELS];
} counts;

static bool is_gemm(td_kernel kernel)
{
    return kernel == TD_KERNEL_GEMM || kernel == TD_KERNEL_GEMM_INT8 ||
           kernel == TD_KERNEL_GEMM_MATRIX || kernel == TD_KERNEL_GEMM_MATRIX_INT8;
}

/* Those with work, however the rows pick: the fewest are when all pick the same experts. */
static uint32_t busy_groups(const td_dispatch *gemm, uint32_t rows)
{
    uint32_t batches = TD_DIV_UP(rows, gemm->form.constants.inputs);
    return batches * gemm->args.pairs.outputs_per_row * gemm->grid[1] * gemm->grid[2];
}

static counts count_on(test_layer *layer, const card_kind *kind, uint32_t units, uint32_t rows)
{
    td_gpu card = test_card(units);
    card.base.info.variants &= ~kind->lacks;
    td_dispatches made = test_layer_lower(layer, card, rows);
    counts found = {.fewest_groups = UINT32_MAX};
    for (const td_dispatch *d = made.items; d < made.items + made.count; d++) {
        found.of[d->form.kernel]++;
        if (!is_gemm(d->form.kernel))
            continue;
        bool is_quantised = d->form.constants.kind == TD_LAYOUT_QUANT;
        assert_int_equal(d->form.kernel, is_quantised ? kind->for_quantised : kind->for_f16);
        found.fewest_groups = TD_MIN(found.fewest_groups, busy_groups(d, rows));
    }
    td_free(made.items);

    /* Without matrix units, the GEMV takes up to 16 rows of 16-bit weights. */
    CHECK(found.fewest_groups < UINT32_MAX || (rows == 16 && kind->for_f16 == TD_KERNEL_GEMM),
          "no GEMM is used");
    return found;
}

/* A row of the docs' table: for CUDA with PRINTED_UNITS, at each of row_counts. */
typedef struct documented {
    uint32_t fewest_groups[ROW_COUNTS], splits[ROW_COUNTS];
    uint32_t roundings[ROW_COUNTS]; /* dispatches that do nothing but round inputs to int8 */
} documented;

static void check_layer(const char *name, conform_shape shape, documented want)
{
    test_layer *layer = test_layer_open(shape);
    for (const card_kind *kind = kinds; kind < kinds + TD_COUNT(kinds); kind++) {
        for (size_t i = 0; i < TD_COUNT(unit_counts) * ROW_COUNTS; i++) {
            size_t nth = i % ROW_COUNTS;
            uint32_t units = unit_counts[i / ROW_COUNTS], rows = row_counts[nth];
            counts found = count_on(layer, kind, units, rows);
            if (units == PRINTED_UNITS && found.fewest_groups < UINT32_MAX)
                printf(
                    "%-22s %-8s %3u rows: fewest groups %4u, splits %u, roundings %u, sorts %u\n",
                    name, kind->name, rows, found.fewest_groups, found.of[TD_KERNEL_GEMM_SUM],
                    found.of[TD_KERNEL_ROUND], found.of[TD_KERNEL_SORT_PICKS]);

            CHECK(rows > FILLED_UP_TO_ROWS || found.fewest_groups >= units,
                  "%s with %s at %u rows: %u work-groups for %u units", name, kind->name, rows,
                  found.fewest_groups, units);

            /* Until an expert has two rows on average, it is multiplied by the GEMV. */
            assert_int_equal(found.of[TD_KERNEL_SORT_PICKS], rows * shape.picks > shape.experts);
            if (rows == TEST_LAYER_MAX_ROWS && kind->for_quantised != TD_KERNEL_GEMM_MATRIX)
                assert_int_equal(found.of[TD_KERNEL_ROUND], want.roundings[nth]);
            if (kind != kinds || units != PRINTED_UNITS)
                continue;
            assert_int_equal(found.fewest_groups, want.fewest_groups[nth]);
            assert_int_equal(found.of[TD_KERNEL_GEMM_SUM], want.splits[nth]);
            assert_int_equal(found.of[TD_KERNEL_ROUND], want.roundings[nth]);
        }
    }
    test_layer_close(layer);
}

static void test_llama_8b(void **state)
{
    (void)state;
    check_layer("8B", report_shape(false),
                (documented){{128, 128, 128, 128}, {1, 4, 4, 1}, {2, 1, 0, 0}});
}

static void test_16_bit_weights(void **state)
{
    (void)state;
    conform_shape shape = report_shape(false);
    shape.format = shape.other_format = "F16";
    check_layer("8B in F16", shape, (documented){{128, 128, 128, 256}, {0, 3, 0, 0}, {0, 0, 0, 0}});
}

/* The router and ROUTE come between the NORM and the experts, and share their scratch. */
static void test_qwen3_30b_a3b(void **state)
{
    (void)state;
    check_layer("30B-A3B", test_qwen3_30b_a3b_shape(),
                (documented){{128, 128, 128, 128}, {1, 2, 2, 0}, {1, 3, 2, 1}});
}

/* Attention's result passes through its gate, an ELEMENTWISE. */
static void test_qwen3_5_27b(void **state)
{
    (void)state;
    check_layer("Qwen3.5-27B, DeltaNet", test_qwen3_5_27b_shape(TD_MIXER_DELTA_NET),
                (documented){{160, 144, 144, 160}, {0, 4, 4, 0}, {1, 0, 0, 0}});
    check_layer("Qwen3.5-27B, attention", test_qwen3_5_27b_shape(TD_MIXER_ATTENTION),
                (documented){{160, 128, 128, 160}, {0, 4, 4, 0}, {2, 1, 1, 1}});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_llama_8b), cmocka_unit_test(test_16_bit_weights),
        cmocka_unit_test(test_qwen3_30b_a3b), cmocka_unit_test(test_qwen3_5_27b)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

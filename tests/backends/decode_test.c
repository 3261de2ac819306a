/* The dispatches and grids of real models' layers, as docs/gpu-kernels.md gives them. */
#include "diagnostics/report/shapes.h"
#include "support/lowering.h"
#include "support/test.h"

/* An RTX 3060, an RTX 4090, an H100 and an RTX 5090. */
static const uint32_t cards[] = {28, 128, 132, 170};
#define PRINTED_CARD 128U

#define LEAST_ROUTER_GROUPS 64U

static uint32_t groups_of(const td_dispatch *d)
{
    return d->grid[0] * d->grid[1] * d->grid[2];
}

static void print_layer(const char *name, uint32_t rows, td_dispatches made)
{
    printf("%-22s %3u rows, %2zu dispatches:", name, rows, made.count);
    for (const td_dispatch *d = made.items; d < made.items + made.count; d++)
        printf(" %s %u", td_kernel_traits_of(d->form.kernel)->name, groups_of(d));
    putchar('\n');
}

/* Whether no invocation of a GEMV loads weights twice, so that no wider grid could be sooner. */
static bool loads_all_at_once(const td_dispatch *gemv)
{
    const struct td_gemv_args *args = &gemv->args.gemv;
    uint64_t weights = (uint64_t)args->pairs * 2 * TD_GPU_TILE_ROWS * args->cols;
    uint64_t per_load = gemv->form.constants.kind == TD_LAYOUT_QUANT ? 4 * 32 : 4 * 8;
    return weights <= per_load * TD_GROUP_SIZE * gemv->grid[0] * gemv->grid[2];
}

/* DeltaNet's betas and alphas have 96 rows in all, and so 24 quads. */
static bool has_a_group_for_each_quad(const td_dispatch *gemv)
{
    return gemv->args.gemv.pairs <= 4 && gemv->args.gemv.cuts == TD_GEMV_MAX_CUTS(1);
}

static void check_grids(const char *name, uint32_t rows, uint32_t units, td_dispatches made)
{
    for (const td_dispatch *d = made.items; d < made.items + made.count; d++) {
        bool is_router = d + 1 < made.items + made.count && d[1].form.kernel == TD_KERNEL_ROUTE;
        uint32_t least = LEAST_ROUTER_GROUPS * (rows > 1 && units == PRINTED_CARD ? 2 : 1);
        CHECK(!is_router || groups_of(d) >= least, "%s at %u rows: the router has %u work-groups",
              name, rows, groups_of(d));
        CHECK(d->form.kernel != TD_KERNEL_MATMUL || groups_of(d) >= LEAST_ROUTER_GROUPS,
              "%s at %u rows: f32 weights get %u work-groups", name, rows, groups_of(d));
        if (d->form.kernel != TD_KERNEL_GEMV || rows > TD_GPU_MAX_INPUTS)
            continue;
        CHECK(groups_of(d) >= units || loads_all_at_once(d) || has_a_group_for_each_quad(d),
              "%s at %u rows: dispatch %td has %u work-groups for %u units", name, rows,
              d - made.items, groups_of(d), units);
    }
}

/* Whether a GEMM is split depends on the card, so all but the first are for PRINTED_CARD. */
typedef struct dispatch_counts {
    size_t up_to_8_rows, at_16, at_32, at_512;
} dispatch_counts;

static void expect_dispatches(const char *name, conform_shape shape, dispatch_counts want)
{
    static const uint32_t row_counts[] = {1, 2, 4, 8, 16, 32, TEST_LAYER_MAX_ROWS};
    test_layer *layer = test_layer_open(shape);
    for (const uint32_t *units = cards; units < cards + TD_COUNT(cards); units++) {
        for (const uint32_t *rows = row_counts; rows < row_counts + TD_COUNT(row_counts); rows++) {
            td_dispatches made = test_layer_lower(layer, test_card(*units), *rows);
            if (*units == PRINTED_CARD)
                print_layer(name, *rows, made);
            check_grids(name, *rows, *units, made);
            if (*rows <= TD_GPU_MAX_INPUTS) {
                assert_int_equal(made.count, want.up_to_8_rows);
                assert_false(test_layer_leaves_addition(layer));
            } else if (*units == PRINTED_CARD) {
                size_t count = *rows == 16 ? want.at_16 : *rows == 32 ? want.at_32 : want.at_512;
                assert_int_equal(made.count, count);
            }
            td_free(made.items);
        }
    }
    test_layer_close(layer);
}

/* A kernel is compiled for one layout, so V in another format than Q and K takes a dispatch. */
static void test_llama_8b(void **state)
{
    (void)state;
    conform_shape shape = report_shape(false);
    expect_dispatches("8B, V in Q6_K", shape, (dispatch_counts){6, 11, 13, 11});
    shape.other_format = NULL;
    expect_dispatches("8B", shape, (dispatch_counts){5, 9, 11, 9});
}

static void test_qwen3_30b_a3b(void **state)
{
    (void)state;
    expect_dispatches("30B-A3B", test_qwen3_30b_a3b_shape(), (dispatch_counts){7, 11, 16, 14});
}

/* In place of attention, DeltaNet has two GEMVs for its gates, of which the betas and alphas have
 * f32 weights here; CONV; DELTA_RULE; and a gated NORM. Attention's gate takes a GEMV and an
 * ELEMENTWISE. */
static void test_qwen3_5_27b(void **state)
{
    (void)state;
    expect_dispatches("Qwen3.5-27B, DeltaNet", test_qwen3_5_27b_shape(TD_MIXER_DELTA_NET),
                      (dispatch_counts){9, 12, 15, 12});
    expect_dispatches("Qwen3.5-27B, attention", test_qwen3_5_27b_shape(TD_MIXER_ATTENTION),
                      (dispatch_counts){7, 11, 14, 12});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_llama_8b),
                                       cmocka_unit_test(test_qwen3_30b_a3b),
                                       cmocka_unit_test(test_qwen3_5_27b)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

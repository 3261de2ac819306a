/* What ROPE_KV, ATTENTION and SAMPLE are lowered to for real models' shapes, as docs/gpu-kernels.md
 * gives it. tests/cuda/traffic_test.c shows that the kernels read what is counted here. */
#include "support/lowering.h"
#include "support/test.h"

#define UNITS 128U
#define CONTEXT 32768U
#define PROMPT_ROWS 512U

typedef enum card_kind {
    WITHOUT_MATRICES,
    TENSOR_CORES,
    COOPERATIVE,
    CARD_KINDS
} card_kind;

static const struct {
    const char *name;
    td_heads heads;
    uint32_t reads[CARD_KINDS]; /* of every page, by a prompt */
} models[] = {
    {"8B", {32, 8, 128, TD_KV_F16}, {32, 16, 32}},
    {"30B-A3B", {32, 4, 128, TD_KV_F16}, {64, 32, 64}},
    {"Qwen3.5-27B", {24, 4, 256, TD_KV_F16}, {103, 52, 103}},
    {"heads of 64", {32, 8, 64, TD_KV_F16}, {32, 16, 32}},
    {"heads of 96", {32, 32, 96, TD_KV_F16}, {8, 4, 8}},
    {"heads of 512", {8, 2, 512, TD_KV_F16}, {128, 64, 128}},
};

static td_gpu card_of(card_kind kind)
{
    td_gpu card = test_card(UNITS);
    if (kind == WITHOUT_MATRICES)
        card.base.info.variants &= ~TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX);
    for (size_t i = 0; kind == COOPERATIVE && i < 3; i++)
        card.limits.matrix_shape[i] = 16;
    return card;
}

/* Lowering looks into no buffer. */
static td_span nth_span(uint64_t nth, uint64_t bytes)
{
    static td_buffer buffer;
    return (td_span){&buffer, nth * TD_GIB, bytes};
}

static td_dispatches lower(td_gpu card, td_heads heads, uint32_t rows, uint32_t decodes)
{
    td_pages pages = {CONTEXT / TD_PAGE_TOKENS, {nth_span(0, TD_GIB)}};
    td_op rope = {TD_OP_ROPE_KV,
                  nth_span(1, TD_MIB),
                  .max_rows = rows,
                  .in = {nth_span(2, TD_GIB), td_qkv_floats(heads, TD_KV_OWN)},
                  .out = {nth_span(3, TD_GIB), heads.count * heads.dim},
                  .rope_kv = {heads, pages, .rotated_dim = heads.dim}};
    td_op attention = {TD_OP_ATTENTION,
                       rope.table,
                       .max_rows = rows,
                       .in = rope.out,
                       .out = {nth_span(4, TD_GIB), td_partial_floats(heads)},
                       .scratch = nth_span(5, td_attention_scratch_bytes(PROMPT_ROWS, heads)),
                       .attention = {heads, pages, 1, CONTEXT, .max_decodes = decodes}};
    if (decodes == rows)
        attention.attention.arrivals = nth_span(6, td_arrivals_bytes(rows, heads));
    td_dispatches made;
    CHECK_OK(td_gpu_lower(&card, (td_op[]){rope, attention}, 2, &made, &err));
    return made;
}

static uint32_t groups_of(const td_dispatch *d)
{
    return d->grid[0] * d->grid[1] * d->grid[2];
}

static void test_decodes_take_one_dispatch(void **state)
{
    (void)state;
    static const uint32_t row_counts[] = {1, 16, 32};
    for (size_t i = 0; i < TD_COUNT(models) * CARD_KINDS * TD_COUNT(row_counts); i++) {
        size_t model = i / TD_COUNT(row_counts) / CARD_KINDS;
        card_kind kind = i / TD_COUNT(row_counts) % CARD_KINDS;
        uint32_t rows = row_counts[i % TD_COUNT(row_counts)];
        td_dispatches made = lower(card_of(kind), models[model].heads, rows, rows);
        assert_int_equal(made.count, 1);
        assert_int_equal(made.items->form.kernel, TD_KERNEL_ATTENTION_DECODE);
        if (models[model].heads.kv_count >= 4) /* two work-groups make 32 KiB in flight */
            assert_in_range(groups_of(made.items), 2 * UNITS, UINT32_MAX);
        if (kind == TENSOR_CORES)
            printf("%-13s %2u decodes: %4u work-groups, %2u splits\n", models[model].name, rows,
                   groups_of(made.items), made.items->grid[2]);
        td_free(made.items);
    }
}

static void test_without_a_device_fence_the_sum_is_apart(void **state)
{
    (void)state;
    td_gpu card = card_of(WITHOUT_MATRICES);
    card.limits.lacks_device_fence = true;
    td_dispatches made = lower(card, models[0].heads, 1, 1);
    assert_int_equal(made.count, 2);
    assert_false(made.items[0].args.attention.folds);
    assert_int_equal(made.items[1].form.kernel, TD_KERNEL_ATTENTION_SUM);
    td_free(made.items);
}

static uint32_t q_rows_of(td_form form)
{
    if (form.kernel == TD_KERNEL_ATTENTION_TILED)
        return 16 * form.constants.inputs;
    if (form.kernel == TD_KERNEL_ATTENTION_PROMPT)
        return TD_PROMPT_Q_ROWS(form.constants.head_dim);
    assert_int_equal(form.kernel, TD_KERNEL_ATTENTION_COOPERATIVE);
    return TD_MATRIX_Q_ROWS(form.constants.head_dim);
}

static void test_a_prompts_reads(void **state)
{
    (void)state;
    for (size_t model = 0; model < TD_COUNT(models); model++) {
        for (card_kind kind = 0; kind < CARD_KINDS; kind++) {
            td_dispatches made = lower(card_of(kind), models[model].heads, PROMPT_ROWS, 0);
            assert_int_equal(made.count, 3);
            const td_dispatch *d = &made.items[1];
            uint32_t bands = d->grid[0] / models[model].heads.kv_count;
            uint32_t run = q_rows_of(d->form) / d->args.attention.band;
            assert_int_equal(bands * TD_DIV_UP(PROMPT_ROWS, run), models[model].reads[kind]);
            td_free(made.items);
        }
    }
}

static void test_sm_75_keeps_wide_heads_in_registers(void **state)
{
    (void)state;
    td_gpu card = card_of(TENSOR_CORES);
    card.limits.copies_through_registers = true;
    for (size_t model = 0; model < TD_COUNT(models); model++) {
        td_heads heads = models[model].heads;
        td_dispatches made = lower(card, heads, PROMPT_ROWS, 0);
        assert_int_equal(made.items[1].form.kernel, heads.dim <= 128 ? TD_KERNEL_ATTENTION_PROMPT
                                                                     : TD_KERNEL_ATTENTION_MATRIX);
        td_free(made.items);
    }
}

static void test_decodes_have_the_same_splits_alone_and_beside_a_prompt(void **state)
{
    (void)state;
    static const struct {
        uint32_t decodes, splits;
    } cases[] = {{1, 64}, {16, 8}, {32, 8}};
    for (size_t model = 0; model < 3; model++) {
        for (size_t i = 0; i < TD_COUNT(cases) * CARD_KINDS; i++) {
            td_gpu card = card_of(i % CARD_KINDS);
            uint32_t decodes = cases[i / CARD_KINDS].decodes, splits = cases[i / CARD_KINDS].splits;
            td_dispatches alone = lower(card, models[model].heads, decodes, decodes);
            td_dispatches beside = lower(card, models[model].heads, PROMPT_ROWS, decodes);
            assert_int_equal(groups_of(alone.items),
                             decodes * models[model].heads.kv_count * splits);
            assert_int_equal(beside.count, 4);
            assert_int_equal(beside.items[1].form.kernel, TD_KERNEL_ATTENTION_GROUPED);
            assert_int_equal(beside.items[1].grid[2], splits);
            td_free(alone.items);
            td_free(beside.items);
        }
    }
}

/* A *round* is a 128-bit load by each invocation. The second stage's are of the cells' maxima. */
static void test_sample_has_two_short_stages(void **state)
{
    (void)state;
    static const struct {
        uint32_t vocab, groups, second_rounds;
    } cases[] = {{128256, 32, 8}, {151936, 38, 10}, {248320, 61, 16}};
    static const uint32_t row_counts[] = {1, 16, 32, 512};
    for (size_t i = 0; i < TD_COUNT(cases) * TD_COUNT(row_counts); i++) {
        uint32_t vocab = cases[i % TD_COUNT(cases)].vocab, rows = row_counts[i / TD_COUNT(cases)];
        td_op op = {TD_OP_SAMPLE,
                    nth_span(0, TD_MIB),
                    .max_rows = rows,
                    .in = {nth_span(1, TD_GIB), vocab},
                    .scratch = nth_span(2, td_sample_scratch_bytes(rows, vocab)),
                    .sample = {vocab, nth_span(3, TD_MIB), .tokens = nth_span(4, TD_MIB)}};
        td_gpu card = test_card(UNITS);
        td_dispatches made;
        CHECK_OK(td_gpu_lower(&card, &op, 1, &made, &err));
        assert_int_equal(made.count, 2);
        uint32_t slices = made.items[0].grid[0];
        assert_int_equal(groups_of(&made.items[0]), rows * cases[i % TD_COUNT(cases)].groups);
        assert_int_equal(TD_DIV_UP(vocab, slices * TD_GROUP_SIZE * 4), 8);
        assert_int_equal(TD_DIV_UP(slices, 4), cases[i % TD_COUNT(cases)].second_rounds);
        td_free(made.items);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_decodes_take_one_dispatch),
        cmocka_unit_test(test_without_a_device_fence_the_sum_is_apart),
        cmocka_unit_test(test_a_prompts_reads),
        cmocka_unit_test(test_sm_75_keeps_wide_heads_in_registers),
        cmocka_unit_test(test_decodes_have_the_same_splits_alone_and_beside_a_prompt),
        cmocka_unit_test(test_sample_has_two_short_stages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

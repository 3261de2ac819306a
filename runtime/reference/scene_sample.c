/* SAMPLE. One row more than is listed is poison. */
#include <float.h>
#include <math.h>

#include "reference/judge.h"
#include "reference/scenes.h"

/* Rows take turns to have edits, a mask and edits, and a mask of few tokens. The last is left out.
 */
static void add_steering(td_fixture *fixture, const td_sample_scene *s, uint32_t row,
                         uint32_t *record)
{
    static const float extremes[] = {-1e30F, -FLT_MAX, FLT_MAX};
    uint32_t count = row % 3 == 2 ? 0 : s->vocab / 4, mask_words = TD_DIV_UP(s->vocab, 32);
    uint32_t *words = td_fixture_alloc(fixture, s->vocab, sizeof(*words));
    const uint32_t *tokens = td_fixture_shuffle(fixture, s->vocab);
    for (size_t i = 0; i < count; i++) {
        uint32_t *edit = words + i * TD_EDIT_WORDS;
        bool is_extreme = s->temperature == 0 && row >= 6 && i < TD_COUNT(extremes);
        edit[TD_EDIT_TOKEN] = tokens[i];
        edit[TD_EDIT_PENALTY] = td_f32_bits(1 + td_fixture_uniform(fixture, 0.5F));
        edit[TD_EDIT_OFFSET] =
            td_f32_bits(is_extreme ? extremes[i] : td_fixture_uniform(fixture, 2));
    }
    record[TD_SAMPLE_EDITS_AT] = td_fixture_words(fixture, words, (size_t)count * TD_EDIT_WORDS);
    record[TD_SAMPLE_EDITS] = count;

    for (size_t i = 0; i < mask_words; i++)
        words[i] = row % 3 == 2 ? 0 : td_fixture_below(fixture, UINT32_MAX);
    for (size_t i = 0; i < 3; i++)
        words[tokens[i] / 32] |= 1U << tokens[i] % 32;
    if (row % 3)
        record[TD_SAMPLE_MASK_AT] = td_fixture_words(fixture, words, mask_words);
    if (row + 1 == s->count)
        record[TD_SAMPLE_SLOT] = TD_NONE;
}

td_op td_make_sample(td_fixture *fixture, const td_sample_scene *s)
{
    td_op op = {TD_OP_SAMPLE, .max_rows = s->count + 1};
    op.in = td_fixture_rows(fixture, "in", TD_MEMORY_DEVICE, op.max_rows, s->vocab);
    td_fixture_fill(fixture, op.in, s->count, s->vocab, 1);
    uint64_t bytes = sizeof(uint32_t) * op.max_rows;
    op.sample =
        (td_sample_op){s->vocab, td_fixture_span(fixture, "slots", TD_MEMORY_DEVICE, bytes)};
    op.sample.tokens = td_fixture_span(fixture, "tokens",
                                       s->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE, bytes);
    op.sample.is_steered = s->is_steered;
    op.scratch = td_fixture_scratch(fixture, td_sample_scratch_bytes(op.max_rows, s->vocab));
    uint32_t *records = td_fixture_alloc(fixture, s->count, sizeof(uint32_t[TD_SAMPLE_WORDS]));
    for (uint32_t i = 0; i < s->count; i++) {
        uint32_t *record = records + i * TD_SAMPLE_WORDS;
        record[TD_SAMPLE_SLOT] = s->count - i;
        record[TD_SAMPLE_TEMPERATURE] = td_f32_bits(s->temperature);
        record[TD_SAMPLE_KEY_LOW] = td_fixture_below(fixture, UINT32_MAX);
        record[TD_SAMPLE_KEY_HIGH] = td_fixture_below(fixture, UINT32_MAX);
        record[TD_SAMPLE_TOP_K] = s->top_k;
        record[TD_SAMPLE_TOP_P] = td_f32_bits(s->top_p);
        record[TD_SAMPLE_MIN_P] = td_f32_bits(s->min_p);
        if (s->is_steered)
            add_steering(fixture, s, i, record);
    }
    td_fixture_list(fixture, 1, records, s->count, TD_SAMPLE_WORDS);
    return op;
}

/* The first rows have their best last, a tie, nothing likely at all, a NaN and an infinity. From
 * the sixth on, every other row has few distinct values, so that the filters cut through ties. */
void td_play_sample(td_fixture *fixture, const void *argument)
{
    const td_sample_scene *s = argument;
    td_op op = td_make_sample(fixture, s);
    td_fixture_row(fixture, op.in, 0)[s->vocab - 1] = 2;
    for (size_t i = 0; i < 3; i++)
        td_fixture_row(fixture, op.in, 1)[td_fixture_below(fixture, s->vocab)] = 2;
    for (size_t i = 0; s->temperature == 0 && i < s->vocab; i++)
        td_fixture_row(fixture, op.in, 2)[i] = -1e30F;
    td_fixture_row(fixture, op.in, 3)[s->vocab / 2] = NAN;
    td_fixture_row(fixture, op.in, 4)[s->vocab / 3] = INFINITY;
    for (size_t row = 5; row < s->count; row += 2) {
        for (size_t i = 0; i < s->vocab; i++)
            td_fixture_row(fixture, op.in, row)[i] =
                roundf(4 * td_fixture_row(fixture, op.in, row)[i]) / 4;
    }
    td_judge_ops(fixture, &op, 1);
}

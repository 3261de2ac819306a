/* NORM, COMBINE, MOVE_ROWS and SAMPLE. Each has one row more than is listed, of poison. */
#include <math.h>

#include "diagnostics/conform/suite.h"
#include "reference/judge.h"

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the table reads */
typedef struct rows_scene {
    td_op_kind kind;
    const char *name;
    uint32_t count, width;
    uint32_t picks; /* of experts; SAMPLE's top_k; NORM's heads, among which the width is shared */
    float size;     /* NORM's first value; COMBINE's inputs; SAMPLE's temperature */
    bool option;    /* NORM has a delta; MOVE_ROWS has records; SAMPLE is steered */
    td_memory from, to;
    float top_p, min_p;
} rows_scene;

static td_op make_op(td_fixture *fixture, const rows_scene *s, uint32_t inputs_each,
                     float magnitude)
{
    td_op op = {s->kind, .max_rows = s->count + 1};
    op.in = td_fixture_rows(fixture, "in", s->from, op.max_rows * inputs_each, s->width);
    td_fixture_fill(fixture, op.in, s->count * inputs_each, s->width, magnitude);
    if (s->kind != TD_OP_SAMPLE)
        op.out = td_fixture_rows(fixture, "out", s->to, op.max_rows, s->width);
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    return op;
}

/* The last row is all zeros. A second step adds to what the first left. */
static void play_norm(td_fixture *fixture, const void *argument)
{
    const rows_scene *s = argument;
    td_op op = make_op(fixture, s, 1, 2);
    op.norm =
        (td_norm_op){.width = s->width / TD_MAX(s->picks, 1), .epsilon = 0.01F, .heads = s->picks};
    op.norm.weight = td_fixture_vector(fixture, "weight", TD_MEMORY_WEIGHTS, op.norm.width, 2);
    memset(td_fixture_row(fixture, op.in, s->count - 1), 0, sizeof(float) * s->width);
    *td_fixture_row(fixture, op.in, 0) = s->size;
    if (s->option) {
        op.norm.delta = td_fixture_rows(fixture, "delta", TD_MEMORY_DEVICE, op.max_rows, s->width);
        td_fixture_fill(fixture, op.norm.delta, s->count, s->width, 1);
    }
    td_judge_step(fixture, td_judge_ops(fixture, &op, 1), &op, 1);
}

static void play_combine(td_fixture *fixture, const void *argument)
{
    const rows_scene *s = argument;
    td_op op = make_op(fixture, s, s->picks, s->size);
    op.combine =
        (td_combine_op){td_fixture_vector(fixture, "weights", s->from, op.max_rows * s->picks, 1),
                        s->picks, s->width};
    td_judge_ops(fixture, &op, 1);
}

/* Rows may hold tokens and the like, so bits that are no ordinary float must survive too. */
static void play_move(td_fixture *fixture, const void *argument)
{
    static const uint32_t odd_bits[] = {0x7f800001, 0x00000001, 0x80000000, 0xffffffff};
    const rows_scene *s = argument;
    td_op op = make_op(fixture, s, 1, 1);
    op.move.width = s->width;
    memcpy(td_fixture_row(fixture, op.in, 0), odd_bits, sizeof(uint32_t) * TD_MIN(s->width, 4));
    td_program *program = td_judge_ops(fixture, &op, 1);
    if (!s->option)
        return;
    const uint32_t *to = td_fixture_shuffle(fixture, op.max_rows);
    uint32_t records[][TD_MOVE_WORDS] = {{s->count - 1, to[0]}, {0, to[1]}, {0, to[2]}};
    td_fixture_fill(fixture, op.in, s->count, s->width, 1);
    td_fixture_list(fixture, 1, records[0], TD_COUNT(records), TD_MOVE_WORDS);
    td_judge_step(fixture, program, &op, 1);
}

/* The last rows move to the front of the same span. */
static void play_gather(td_fixture *fixture, const void *argument)
{
    static const uint32_t records[][TD_MOVE_WORDS] = {{4, 0}, {2, 1}};
    const rows_scene *s = argument;
    td_op op = make_op(fixture, s, 1, 1);
    op.move.width = s->width;
    op.out = op.in;
    td_fixture_list(fixture, 1, records[0], TD_COUNT(records), TD_MOVE_WORDS);
    td_judge_ops(fixture, &op, 1);
}

static td_sample_scene sample_scene(const rows_scene *s)
{
    return (td_sample_scene){.count = s->count,
                             .vocab = s->width,
                             .temperature = s->size,
                             .top_k = s->picks,
                             .top_p = s->top_p,
                             .min_p = s->min_p,
                             .is_steered = s->option,
                             .is_mapped = s->to == TD_MEMORY_READBACK};
}

static void play_sample(td_fixture *fixture, const void *argument)
{
    td_sample_scene scene = sample_scene(argument);
    td_play_sample(fixture, &scene);
}

/* The judge shares the noise with the kernels; this does not. */
static void play_draws(td_fixture *fixture, const void *argument)
{
    static const double chances[] = {0.05, 0.5, 0.15, 0.3};
    const rows_scene *s = argument;
    td_sample_scene scene = sample_scene(s);
    td_op op = td_make_sample(fixture, &scene);
    for (size_t i = 0; i < (size_t)s->count * 4; i++)
        td_fixture_row(fixture, op.in, i / 4)[i % 4] = (float)(s->size * log(chances[i % 4]) + 3);
    td_judge_ops(fixture, &op, 1);

    const uint32_t *tokens = td_fixture_result(fixture, op.sample.tokens);
    double counts[4] = {0}, chi_squared = 0;
    for (size_t i = 0; i < s->count; i++)
        counts[tokens[i]]++;
    for (size_t i = 0; i < 4; i++)
        chi_squared += pow(counts[i] - s->count * chances[i], 2) / (s->count * chances[i]);
    if (chi_squared >= 21.1)
        td_fixture_end(fixture, TD_VERDICT_WRONG,
                       "chi-squared is %g, beyond the 99.99th percentile for 3 degrees of freedom",
                       chi_squared);
}

#define UP TD_MEMORY_UPLOAD
#define BACK TD_MEMORY_READBACK

/* clang-format off */
static const rows_scene scenes[] = {
    /*                                          count  width picks    size */
    {TD_OP_NORM,      "one value",                  2,      1, 0,    0.5F, true},
    {TD_OP_NORM,      "no delta",                   3,    172, 0,       1},
    {TD_OP_NORM,      "a whole work-group",         2,    128, 0,       1, true},
    {TD_OP_NORM,      "wide",                       3,   4099, 0,       1, true},
    {TD_OP_NORM,      "wider than the registers",   2,  10243, 0,       1, true},
    {TD_OP_NORM,      "a batch",                   70,     96, 0,       1, true},
    {TD_OP_NORM,      "an activation beyond f16",   2,    576, 0,  -68706, true},
    {TD_OP_NORM,      "mapped",                     3,    172, 0,       1, true, .to = BACK},
    {TD_OP_NORM,      "32 heads of 128",            3,   4096, 32,      1},
    {TD_OP_NORM,      "35 heads of 256",            2,   8960, 35, -68706},
    {TD_OP_NORM,      "odd heads",                 40,     33, 3,       1},
    {TD_OP_NORM,      "a head of NaN",              3,     80, 4,     NAN},
    {TD_OP_COMBINE,   "one pick",                   1,      1, 1,       1},
    {TD_OP_COMBINE,   "three picks",                2,    131, 3,       1},
    {TD_OP_COMBINE,   "values beyond f16",          9,   2049, 8,   90000},
    {TD_OP_COMBINE,   "mapped",                     2,    131, 3,       1, false, UP, BACK},
    {TD_OP_MOVE_ROWS, "in order",                   3,   2501},
    {TD_OP_MOVE_ROWS, "by records",                 4,   2501, .option = true},
    {TD_OP_MOVE_ROWS, "one value",                 40,      1, .option = true},
    {TD_OP_MOVE_ROWS, "from upload memory",         3,    300, .option = true, .from = UP},
    {TD_OP_MOVE_ROWS, "to readback memory",         3,    300, .option = true, .to = BACK},
    {TD_OP_MOVE_ROWS, "mapped",                     3,    300, 0,       0, true, UP, BACK},
    {TD_OP_SAMPLE,    "greedy",                     6,   1003},
    {TD_OP_SAMPLE,    "greedy from three",          6,      3},
    {TD_OP_SAMPLE,    "a large vocabulary",         6, 151936},
    {TD_OP_SAMPLE,    "warm",                      40,   1003, 0,    0.7F},
    {TD_OP_SAMPLE,    "mapped",                     6,    100, 0,    0.2F, .to = BACK},
    {TD_OP_SAMPLE,    "top-k",                     16,   1003, 7,    0.7F},
    {TD_OP_SAMPLE,    "top-k of one",               6,    300, 1,       1},
    {TD_OP_SAMPLE,    "top-k beyond the vocabulary", 8,     5, 9,       1},
    {TD_OP_SAMPLE,    "the largest top-k",          7,  32003, 128,     2},
    {TD_OP_SAMPLE,    "top-p",                     24,   1003, 0,    0.3F, .top_p = 0.5F},
    {TD_OP_SAMPLE,    "a small top-p",              7,  32003, 0,       1, .top_p = 1e-3F},
    {TD_OP_SAMPLE,    "min-p",                     24,   1003, 0,    0.5F, .min_p = 0.6F},
    {TD_OP_SAMPLE,    "top-p and min-p",           24,    300, 0,    0.5F, .top_p = 0.6F, .min_p = 0.6F},
    {TD_OP_SAMPLE,    "every filter",              24,    100, 20,   0.3F, .top_p = 0.7F, .min_p = 0.5F},
    {TD_OP_SAMPLE,    "filters over many slices",   6, 135169, 40,   0.5F, .top_p = 0.9F},
    {TD_OP_SAMPLE,    "steered and greedy",        10,   5003, .option = true},
    {TD_OP_SAMPLE,    "steered with top-k",        10,   5003, 20,   0.7F, true},
    {TD_OP_SAMPLE,    "steered with top-p",        10,   5003, 0,    0.1F, true, .top_p = 0.6F},
};
/* clang-format on */

void conform_list_rows(conform_suite *suite)
{
    static td_scene_fn *const plays[TD_OP_KINDS] = {
        [TD_OP_NORM] = play_norm,
        [TD_OP_COMBINE] = play_combine,
        [TD_OP_MOVE_ROWS] = play_move,
        [TD_OP_SAMPLE] = play_sample,
    };
    static const rows_scene draws = {TD_OP_SAMPLE, .count = 4000, .width = 4, .size = 0.7F};
    static const rows_scene gather = {TD_OP_MOVE_ROWS, .count = 5, .width = 2501};
    for (const rows_scene *s = scenes; s < scenes + TD_COUNT(scenes); s++)
        conform_add(suite, CONFORM_OP(s->kind) | (s->from || s->to ? CONFORM_MAPPED : 0),
                    plays[s->kind], s, sizeof(*s), "%s/%s", td_op_name(s->kind), s->name);
    conform_add(suite, CONFORM_OP(TD_OP_MOVE_ROWS), play_gather, &gather, sizeof(gather),
                "move_rows/within a span");
    conform_add(suite, CONFORM_OP(TD_OP_SAMPLE), play_draws, &draws, sizeof(draws),
                "sample/draws follow the softmax");
}

/* ROUTE. One row more than is listed is poison. */
#include "diagnostics/conform/suite.h"
#include "reference/judge.h"

typedef struct route_scene {
    const char *name;
    uint32_t count;
    float size;        /* of the logits */
    td_route_op route; /* without its spans */
    float bias_size, bias_mean;
    bool has_expert_scales, is_mapped;
} route_scene;

static td_span make_biases(td_fixture *fixture, const route_scene *s)
{
    td_span span =
        td_fixture_vector(fixture, "biases", TD_MEMORY_WEIGHTS, s->route.experts, s->bias_size);
    float *biases = td_fixture_image(fixture, span);
    for (size_t e = 0; e < s->route.experts; e++)
        biases[e] += s->bias_mean;
    return span;
}

/* The first row's best are ties, spread over the row. From the third on come a row that is all
 * one tie, and one of NaN. */
static void plant_rows(td_fixture *fixture, const route_scene *s, td_rows logits)
{
    const uint32_t experts = s->route.experts;
    for (size_t i = 0; i < s->route.picks + 1; i++)
        td_fixture_row(fixture, logits, 0)[td_fixture_below(fixture, experts)] = s->size;
    td_fixture_row(fixture, logits, 1)[experts - 1] = s->size;
    for (size_t e = 0; s->count > 4 && e < experts; e++) {
        td_fixture_row(fixture, logits, 2)[e] = 0;
        td_fixture_row(fixture, logits, 3)[e] = NAN;
    }
}

static void play_route(td_fixture *fixture, const void *argument)
{
    const route_scene *s = argument;
    const td_memory to = s->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE;
    const uint32_t experts = s->route.experts;
    td_op op = {TD_OP_ROUTE, .max_rows = s->count + 1, .route = s->route};
    op.in = td_fixture_rows(fixture, "in", s->is_mapped ? TD_MEMORY_UPLOAD : TD_MEMORY_DEVICE,
                            op.max_rows, experts);
    td_fixture_fill(fixture, op.in, s->count, experts, s->size);
    plant_rows(fixture, s, op.in);

    uint64_t bytes = sizeof(uint32_t) * op.max_rows * s->route.picks;
    op.route.expert_map = td_fixture_span(fixture, "the expert map", to, bytes);
    op.route.weights = td_fixture_span(fixture, "weights", to, bytes);
    if (s->bias_size > 0)
        op.route.choice_biases = make_biases(fixture, s);
    if (s->has_expert_scales)
        op.route.expert_scales =
            td_fixture_vector(fixture, "scales", TD_MEMORY_WEIGHTS, experts, 2);
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    td_judge_ops(fixture, &op, 1);
}

#define SIGMOID .uses_sigmoid = true
#define GROUPS(picks, count) .group_picks = (picks), .groups = (count)

/* Routes are {experts, picks, renormalise}. */
/* clang-format off */
static const route_scene scenes[] = {
    /*                         rows size */
    {"two of eight",             33,   3, {8, 2, true}},
    {"all of three",              2,   3, {3, 3}},
    {"three of 200",              3,   3, {200, 3}},
    {"eight of 128",              5,   3, {128, 8, true}},
    {"ten of the most",           2,   3, {1024, 10}},
    {"large logits",              4, 200, {60, 4, true}},
    {"mapped",                    3,   3, {8, 2, true}, .is_mapped = true},
    {"scales by expert",          5,   3, {128, 8, true}, .has_expert_scales = true},
    {"a sigmoid",                 9,   3, {7, 3, SIGMOID}},
    {"a sigmoid with biases",     9,   3, {160, 8, true, SIGMOID, .scale = 2.5F}, 0.3F, 12},
    {"a saturated sigmoid",       5, 200, {60, 4, true, SIGMOID}, 0.3F},
    {"a softmax with biases",     9,   3, {20, 3, false, .scale = 0.5F}, 0.1F},
    {"one group of one",          5,   3, {128, 8, true, SIGMOID, GROUPS(1, 1)}, 0.3F},
    {"four groups of eight",      9,   3, {256, 8, true, SIGMOID, GROUPS(4, 8), .scale = 2.5F}, 0.3F},
    {"groups without biases",     9,   3, {15, 4, false, GROUPS(2, 5)}},
    {"groups of negative worth", 17,   3, {12, 4, true, SIGMOID, GROUPS(2, 6)}, 0.5F, -3,
                                          .has_expert_scales = true},
    {"the most groups",           5,   3, {1024, 10, true, SIGMOID, GROUPS(3, 64)}, 0.3F},
};
/* clang-format on */

void conform_list_route(conform_suite *suite)
{
    for (const route_scene *s = scenes; s < scenes + TD_COUNT(scenes); s++)
        conform_add(suite, CONFORM_OP(TD_OP_ROUTE) | (s->is_mapped ? CONFORM_MAPPED : 0),
                    play_route, s, sizeof(*s), "route/%s", s->name);
}

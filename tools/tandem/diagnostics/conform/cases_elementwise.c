/* ELEMENTWISE, LAYER_NORM and SINK. */
#include "diagnostics/conform/suite.h"
#include "reference/judge.h"

#define IDENTITY TD_FUNCTION_IDENTITY
#define SIGMOID TD_FUNCTION_SIGMOID
#define SILU TD_FUNCTION_SILU
#define GELU TD_FUNCTION_GELU
#define ERF_GELU TD_FUNCTION_EXACT_GELU
#define SOFT_CAP TD_FUNCTION_SOFT_CAP
#define STORE TD_UPDATE_STORE
#define ADD TD_UPDATE_ADD
#define MULTIPLY TD_UPDATE_MULTIPLY

/* clang-format off */
static const struct {
    const char *name;
    td_elementwise_scene scene;
} formulas[] = {
    /*                                                   width   in other  scale  rows */
    {"one value",             {{IDENTITY, STORE,         1,   0,   0,     1},  1}},
    {"a scaled sum",          {{IDENTITY, ADD,         172,   0,   0, 0.22F},  3}},
    {"a sum and a factor",    {{IDENTITY, ADD,        1536,   0,   0,     1},  2, .has_factor = true}},
    {"a product of columns",  {{IDENTITY, STORE,       131,   0, 262,     1},  3, .has_other = true}},
    {"later columns",         {{IDENTITY, MULTIPLY,    131, 131,   0,     1},  3}},
    {"a sigmoid gate",        {{SIGMOID,  MULTIPLY,   4099,   0,   0,     1},  3}},
    {"a silu gate",           {{SILU,     MULTIPLY,     96,   0,   0,     1}, 70}},
    {"a gated norm",          {{SILU,     MULTIPLY,    512,   0,   0,     1},  3, .norm_heads = 4}},
    {"an odd gated norm",     {{SILU,     MULTIPLY,     99,   5,   0,     1},  9, .norm_heads = 3}},
    {"a sum after a norm",    {{IDENTITY, ADD,          96,   0,   0,     1},  3, .norm_heads = 6}},
    {"a gelu gate",           {{GELU,     STORE,       256,   0, 768,  0.7F},  4, .has_other = true}},
    {"the exact gelu",        {{ERF_GELU, STORE,      1541,   0,   0,     1},  4, .is_in_place = true}},
    {"one gate for a row",    {{SIGMOID,  ADD,        2049,   2,   0,     1, true}, 5,
                               .has_other = true}},
    {"everything at once",    {{SILU,     MULTIPLY,    517,   5,   3,    -2},  3, .has_other = true,
                               .has_factor = true}},
    {"divided logits",        {{IDENTITY, STORE,     49155,   0,   0, 0.12F},  2, .is_in_place = true}},
    {"capped logits",         {{SOFT_CAP, STORE,    262144,   0,   0,    30},  2, .is_in_place = true}},
    {"a small cap",           {{SOFT_CAP, STORE,      1003,   0,   0,  0.5F},  3, .is_in_place = true}},
    {"mapped",                {{SIGMOID,  STORE,       172,   0,   0,     1},  3, .has_other = true,
                               .is_mapped = true}},
};

static const struct {
    const char *name;
    td_layer_norm_scene scene;
} layer_norms[] = {
    /*                rows width epsilon offset */
    {"one value",     { 2,    1,  0.01F,    0}},
    {"an odd width",  { 3,  172,  0.01F,    1}},
    {"a batch",       {70,  384, 1e-12F,    0}},
    {"wide",          { 3, 4099,  1e-5F,    0}},
    {"far from zero", { 3, 1024,  1e-5F, 3000}},
    {"a row of NaN",  { 3,  384, 1e-12F,  NAN}},
};
/* clang-format on */

typedef struct sink_scene {
    const char *name;
    td_heads heads;
    uint32_t count;
} sink_scene;

/* The first row's heads are far above their sink, far below it, empty and spoilt. */
static void play_sink(td_fixture *fixture, const void *argument)
{
    const sink_scene *s = argument;
    const uint32_t values = s->heads.count * s->heads.dim, width = values + s->heads.count;
    td_op op = {TD_OP_SINK, .max_rows = s->count + 1, .sink = {s->heads}};
    op.sink.scores = td_fixture_vector(fixture, "scores", TD_MEMORY_WEIGHTS, s->heads.count, 4);
    op.out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, op.max_rows, width);
    td_fixture_fill(fixture, op.out, s->count, width, 4);
    float *first = td_fixture_row(fixture, op.out, 0);
    first[values] = 300;
    first[values + 1] = -300;
    first[values + 2] = TD_EMPTY_LSE;
    for (size_t d = 0; d < s->heads.dim; d++)
        first[3 * s->heads.dim + d] = NAN;
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    td_judge_ops(fixture, &op, 1);
}

void conform_list_elementwise(conform_suite *suite)
{
    static const sink_scene sinks[] = {{"64 heads of 64", {64, 8, 64}, 2},
                                       {"odd heads", {5, 1, 130}, 3},
                                       {"a batch of small heads", {9, 3, 2}, 70}};
    for (size_t i = 0; i < TD_COUNT(formulas); i++) {
        const td_elementwise_scene *s = &formulas[i].scene;
        conform_add(suite, CONFORM_OP(TD_OP_ELEMENTWISE) | (s->is_mapped ? CONFORM_MAPPED : 0),
                    td_play_elementwise, s, sizeof(*s), "elementwise/%s", formulas[i].name);
    }
    for (size_t i = 0; i < TD_COUNT(layer_norms); i++)
        conform_add(suite, CONFORM_OP(TD_OP_LAYER_NORM), td_play_layer_norm, &layer_norms[i].scene,
                    sizeof(layer_norms[i].scene), "layer_norm/%s", layer_norms[i].name);
    for (const sink_scene *s = sinks; s < sinks + TD_COUNT(sinks); s++)
        conform_add(suite, CONFORM_OP(TD_OP_SINK), play_sink, s, sizeof(*s), "sink/%s", s->name);
}

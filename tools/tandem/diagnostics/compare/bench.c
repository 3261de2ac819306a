#include "diagnostics/compare/bench.h"

/* clang-format off */
static const char *const piece_names[COMPARE_PIECES] = {
    [TD_ACT_RESIDUAL] = "the residual",
    [TD_ACT_NORMED] = "the normalised rows",
    [TD_ACT_DELTA] = "a branch's result",
    [TD_ACT_HIDDEN] = "the FFN's rows",
    [TD_ACT_QKV] = "Q, K and V",
    [TD_ACT_QUERIES] = "the queries",
    [TD_ACT_ATTENDED] = "attention's result",
    [TD_ACT_LOGITS] = "the logits",
    [COMPARE_SPARE] = "the partials",
    [COMPARE_EXPERT_WEIGHTS] = "the experts' weights",
    [COMPARE_EXPERT_MAP] = "the expert map",
    [COMPARE_TOKENS] = "the tokens",
    [COMPARE_SLOTS] = "the slots",
    [COMPARE_POOL] = "the pool",
};
/* clang-format on */

static compare_piece_set
gather(compare_range range, compare_piece_set (*of_op)(const compare_step *, const compare_op *))
{
    compare_piece_set all = 0;
    for (uint32_t i = range.first; i <= range.last; i++) {
        if (compare_step_has(range.step, &range.script->ops[i]))
            all |= of_op(range.step, &range.script->ops[i]);
    }
    return all;
}

/* The sizes are those of the whole model, so that a piece has one size throughout a step. */
static td_activations size_activations(compare_range range)
{
    const td_model *model = range.script->model;
    td_activations at = td_activations_of(&model->spec);
    for (uint32_t i = 0; i < model->graph.segment_count; i++)
        td_activations_fit(&at, &model->spec, &model->graph.segments[i],
                           compare_bucket(range.step->rows), compare_bucket(range.step->outputs));
    return at;
}

static void size_pieces(compare_bench *bench)
{
    const compare_script *script = bench->range.script;
    const td_spec *spec = &script->model->spec;
    uint32_t layer = TD_MIN(script->ops[bench->range.last].part, spec->layer_count - 1);
    bool attends = td_attends(&spec->layers[layer]);
    bench->at = size_activations(bench->range);
    bench->pool.pages_per_bank = attends ? script->pages : COMPARE_REQUESTS;

    td_span *spans = bench->spans;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++)
        spans[a] = bench->at.rows[a].span;
    spans[COMPARE_SPARE] = spans[TD_ACT_ATTENDED];
    spans[COMPARE_EXPERT_WEIGHTS] = bench->at.expert_weights;
    spans[COMPARE_EXPERT_MAP] = bench->at.expert_map;
    spans[COMPARE_TOKENS] = spans[COMPARE_SLOTS] = bench->at.slots;
    spans[COMPARE_POOL].size =
        bench->pool.pages_per_bank * (attends ? td_page_bytes(spec->layers[layer].attention.heads)
                                              : sizeof(float) * td_state_floats(spec, layer));

    compare_piece_set used = gather(bench->range, compare_uses);
    for (uint32_t i = 0; i < COMPARE_PIECES; i++) {
        if (!(used & compare_piece_bit(i)))
            spans[i].size = 0;
    }
}

/* Activations are made as rows, so that a message can name a row and a column. */
static td_span place_piece(const compare_bench *bench, uint32_t piece)
{
    const char *name = piece_names[piece] ? piece_names[piece] : "some rows";
    uint64_t bytes = bench->spans[piece].size;
    if (piece >= TD_ACTIVATIONS)
        return td_fixture_span(bench->fixture, name, TD_MEMORY_DEVICE, bytes);
    uint32_t stride = bench->at.rows[piece].stride;
    uint32_t count = (uint32_t)(bytes / sizeof(float) / stride);
    return td_fixture_rows(bench->fixture, name, TD_MEMORY_DEVICE, count, stride).span;
}

compare_bench *compare_bench_make(td_fixture *fixture, compare_range range)
{
    compare_bench *bench = td_fixture_alloc(fixture, 1, sizeof(*bench));
    *bench = (compare_bench){.fixture = fixture, .range = range};
    size_pieces(bench);

    td_activations *at = &bench->at;
    uint64_t table_bytes = sizeof(uint32_t) * range.step->table.used;
    uint64_t bytes = table_bytes + at->scratch.size + at->arrivals.size + 4 * TD_SPAN_ALIGN;
    for (uint32_t i = 0; i < COMPARE_PIECES; i++)
        bytes += TD_ROUND_UP(bench->spans[i].size, TD_SPAN_ALIGN);
    td_fixture_pack(fixture, TD_MEMORY_DEVICE, bytes);

    bench->table = td_fixture_span(fixture, "the step table", TD_MEMORY_DEVICE, table_bytes);
    memcpy(td_fixture_image(fixture, bench->table), range.step->table.words, table_bytes);
    at->scratch = td_fixture_scratch(fixture, at->scratch.size);
    at->arrivals = td_fixture_span(fixture, "the arrivals", TD_MEMORY_DEVICE, at->arrivals.size);
    memset(td_fixture_image(fixture, at->arrivals), 0, at->arrivals.size);
    for (uint32_t i = 0; i < COMPARE_PIECES; i++) {
        if (bench->spans[i].size)
            bench->spans[i] = place_piece(bench, i);
    }
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++)
        at->rows[a].span = bench->spans[a];
    at->expert_weights = bench->spans[COMPARE_EXPERT_WEIGHTS];
    at->expert_map = bench->spans[COMPARE_EXPERT_MAP];
    at->slots = bench->spans[COMPARE_SLOTS];
    bench->pool.banks[0] = bench->spans[COMPARE_POOL];
    return bench;
}

void compare_bench_set(const compare_bench *bench, const compare_state *state)
{
    for (uint32_t i = 0; i < COMPARE_PIECES; i++) {
        td_span span = bench->spans[i];
        if (!span.buffer)
            continue;
        uint32_t *image = td_fixture_image(bench->fixture, span);
        if (state->pieces[i]) {
            memcpy(image, state->pieces[i]->words, span.size);
            continue;
        }
        for (size_t word = 0; word < span.size / sizeof(*image); word++)
            image[word] = TD_POISON;
    }
}

td_op *compare_bench_ops(const compare_bench *bench, td_weights *const weights[2], size_t *count)
{
    const compare_range *range = &bench->range;
    td_rows spare = {bench->spans[COMPARE_SPARE], bench->at.rows[TD_ACT_ATTENDED].stride};
    td_op_list list = {.at = &bench->at,
                       .table = bench->table,
                       .pages = &bench->pool,
                       .states = &bench->pool,
                       .tokens = bench->spans[COMPARE_TOKENS]};
    for (uint32_t i = range->first; i <= range->last; i++) {
        const compare_op *op = &range->script->ops[i];
        list.weights = weights[op->part % 2];
        if (compare_step_has(range->step, op))
            compare_add_op(range->script, range->step, op, spare, &list);
    }
    td_fixture_own(bench->fixture, list.ops.data, td_free);
    if (list.failed)
        td_fixture_must(bench->fixture, td_fail_no_memory(&bench->fixture->outcome->why));
    *count = list.ops.size / sizeof(td_op);
    return (td_op *)list.ops.data;
}

typedef struct run {
    const compare_side *side;
    compare_range range;
    compare_state *state;
} run;

static void play_run(td_fixture *fixture, const void *argument)
{
    const run *r = argument;
    const compare_bench *bench = compare_bench_make(fixture, r->range);
    compare_bench_set(bench, r->state);
    size_t count;
    td_op *ops = compare_bench_ops(bench, r->side->weights, &count);
    td_program *program = td_fixture_program(fixture, ops, count);
    td_ticket ticket = td_fixture_upload(fixture);
    td_fixture_must(fixture,
                    td_device_run(fixture->dev, program, ticket, &ticket, &fixture->outcome->why));
    td_fixture_download(fixture, ticket);

    compare_piece_set written = gather(r->range, compare_writes);
    for (uint32_t i = 0; i < COMPARE_PIECES; i++) {
        if (written & compare_piece_bit(i))
            compare_piece_set_to(&r->state->pieces[i],
                                 compare_piece_make(td_fixture_result(fixture, bench->spans[i]),
                                                    bench->spans[i].size));
    }
    compare_bench_set(bench, r->state);
    td_fixture_compare(fixture);
}

td_outcome compare_run(const compare_side *side, compare_range range, compare_state *state)
{
    td_outcome outcome;
    td_fixture_try(side->dev, 1, play_run, &(run){side, range, state}, &outcome);
    return outcome;
}

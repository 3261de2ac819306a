#include "exec/programs.h"

#define BUCKETS ((size_t)11)
_Static_assert(1U << (BUCKETS - 1) == TD_MAX_ROWS, "a bucket for every row count");

/* What a DENSE piece does beside the model's own ops. */
enum {
    ALONE,
    WITH_HOST,
    WITH_VISITORS,
    VARIANTS
};

/* All that a program depends on. */
typedef struct key {
    td_piece_kind kind;
    uint32_t stage;
    uint32_t variant; /* the turn, or DENSE's */
    uint32_t row_bucket, sample_bucket;
} key;

static uint32_t bucket_for(uint32_t rows)
{
    uint32_t bucket = 0;
    while (1U << bucket < rows)
        bucket++;
    return bucket;
}

static key key_for(td_piece piece, const td_step_summary *step)
{
    uint32_t rows = bucket_for(step->rows), samples = bucket_for(step->samples);
    switch (piece.kind) {
    case TD_PIECE_WHOLE:
        return (key){piece.kind, 0, piece.turn, rows, samples};
    case TD_PIECE_LOAD:
        return (key){piece.kind, 0, piece.turn, 0, 0};
    case TD_PIECE_HEAD:
        return (key){piece.kind, 0, piece.turn, 0, samples};
    case TD_PIECE_DENSE:
        return (key){piece.kind, piece.stage,
                     step->has_visitors ? WITH_VISITORS
                     : step->uses_host  ? WITH_HOST
                                        : ALONE,
                     rows, 0};
    case TD_PIECE_ATTEND:
        return (key){piece.kind, piece.stage, 0,
                     bucket_for(step->attending[piece.stage][TD_TIER_DEVICE]), 0};
    default: /* the CPU has no grid to size */
        return (key){piece.kind, piece.stage, 0, BUCKETS - 1, 0};
    }
}

/* A piece has a stage or a sample bucket, never both. */
static size_t index_of(key k)
{
    size_t outer = k.stage + k.sample_bucket;
    return ((outer * (TD_PIECE_HOST_ATTEND + 1) + k.kind) * VARIANTS + k.variant) * BUCKETS +
           k.row_bucket;
}

static size_t cache_size(const td_programs *programs)
{
    return index_of((key){.stage = programs->memory->spec->layer_count + BUCKETS});
}

bool td_programs_init(td_programs *programs)
{
    for (td_tier tier = 0; tier < TD_TIERS; tier++)
        programs->cache[tier] = td_calloc(cache_size(programs), sizeof(td_program *));
    return programs->cache[TD_TIER_DEVICE] && programs->cache[TD_TIER_HOST];
}

void td_programs_destroy(td_programs *programs)
{
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        for (size_t i = 0; programs->cache[tier] && i < cache_size(programs); i++)
            td_program_destroy(programs->devices[tier], programs->cache[tier][i]);
        td_free(programs->cache[tier]);
    }
}

/* The table is copied by an op that reads its own count from the upload. So it needs no submission
 * of its own, and the other kernels read it from device memory. */
static void add_load(td_graph *graph, const td_exec_memory *memory, uint32_t turn)
{
    td_graph outer = *graph;
    graph->table = memory->table_uploads[turn];
    graph->max_rows = (uint32_t)(outer.table.size / sizeof(uint32_t) / TD_TABLE_ROW_WORDS);
    td_graph_move(graph, (td_rows){graph->table, TD_TABLE_ROW_WORDS},
                  (td_rows){outer.table, TD_TABLE_ROW_WORDS}, TD_LIST_LOAD);
    graph->table = outer.table;
    graph->max_rows = outer.max_rows;
}

static void add_head(td_graph *graph, const td_exec_memory *memory, key k)
{
    graph->max_rows = TD_MIN(1U << k.sample_bucket, memory->shape.max_running);
    td_graph_head(graph, memory->sampled[k.variant], TD_LIST_GATHER, TD_LIST_SAMPLE);
    if (memory->host_logits.span.buffer)
        td_graph_move(graph, graph->at->logits, memory->host_logits, TD_LIST_LOGITS);
}

static void add_attend(td_graph *graph, const td_exec_memory *memory, uint32_t layer, td_tier tier)
{
    uint32_t max_tokens = TD_MIN(memory->shape.context, memory->shape.pages[tier] * TD_PAGE_TOKENS);
    td_graph_attend(graph, layer, &memory->pools[tier][layer], max_tokens,
                    td_stage_list_id(layer, TD_LIST_KV));
}

static void add_whole(td_graph *graph, const td_exec_memory *memory, key k)
{
    add_load(graph, memory, k.variant);
    td_graph_embed(graph, TD_LIST_EMBED);
    for (uint32_t stage = 0; stage <= memory->spec->layer_count; stage++) {
        td_graph_stage(graph, stage, td_stage_list_id(stage, TD_LIST_ROWS));
        if (stage < memory->spec->layer_count)
            add_attend(graph, memory, stage, TD_TIER_DEVICE);
    }
    add_head(graph, memory, k);
}

/* Kernels read the CPU's parts, and write its rows, in host memory directly. */
static void add_dense(td_graph *graph, const td_exec_memory *memory, uint32_t stage,
                      uint32_t variant)
{
    const td_activations *at = graph->at;
    bool has_visitors = variant == WITH_VISITORS;
    if (stage == 0) {
        td_graph_embed(graph, TD_LIST_EMBED);
    } else if (variant != ALONE) {
        if (has_visitors)
            td_graph_move(graph, memory->parked, at->residual,
                          td_stage_list_id(stage, TD_LIST_UNPARK));
        td_graph_merge(graph, (td_rows){memory->parts_up.on[TD_TIER_DEVICE], at->attended.stride},
                       td_stage_list_id(stage, TD_LIST_MERGE));
    }
    td_graph_stage(graph, stage, td_stage_list_id(stage, TD_LIST_ROWS));
    if (stage == memory->spec->layer_count || variant == ALONE)
        return;
    td_graph_move(graph, at->qkv, (td_rows){memory->qkv_down.on[TD_TIER_DEVICE], at->qkv.stride},
                  td_stage_list_id(stage, TD_LIST_HAND_OFF));
    if (has_visitors)
        td_graph_move(graph, at->residual, memory->parked, td_stage_list_id(stage, TD_LIST_PARK));
}

static tandem_status build(const td_programs *programs, key k, td_tier tier, td_program **out,
                           tandem_error *err)
{
    const td_exec_memory *memory = programs->memory;
    td_graph graph = {
        .weights = programs->weights[tier],
        .at = &memory->at[tier],
        .table = memory->tables[tier],
        .max_rows = TD_MIN(1U << k.row_bucket, memory->shape.max_rows),
    };
    if (k.kind == TD_PIECE_WHOLE)
        add_whole(&graph, memory, k);
    else if (k.kind == TD_PIECE_LOAD)
        add_load(&graph, memory, k.variant);
    else if (k.kind == TD_PIECE_HEAD)
        add_head(&graph, memory, k);
    else if (k.kind == TD_PIECE_DENSE)
        add_dense(&graph, memory, k.stage, k.variant);
    else
        add_attend(&graph, memory, k.stage, tier);

    tandem_status status =
        graph.failed ? td_fail_no_memory(err)
                     : td_program_create(programs->devices[tier], (const td_op *)graph.ops.data,
                                         graph.ops.size / sizeof(td_op), out, err);
    td_bytes_free(&graph.ops);
    return status;
}

tandem_status td_programs_run(td_programs *programs, td_piece piece, const td_step_summary *step,
                              td_ticket after, td_ticket *out, tandem_error *err)
{
    td_tier tier = piece.kind == TD_PIECE_HOST_ATTEND ? TD_TIER_HOST : TD_TIER_DEVICE;
    key k = key_for(piece, step);
    td_program **program = &programs->cache[tier][index_of(k)];
    if (!*program)
        TD_TRY(build(programs, k, tier, program, err));
    return td_device_run(programs->devices[tier], *program, after, out, err);
}

#include "exec/programs.h"

#include "exec/jobs.h"
#include "exec/ops.h"
#include "exec/timeline.h"

typedef struct cached {
    td_program_key key;
    td_device *device;
    td_program *program;
} cached;

typedef struct builder {
    td_graph graph;
    const td_exec_memory *memory;
    const td_site *site;
    td_program_key key;
} builder;

bool td_programs_init(td_programs *programs, const td_exec_memory *memory)
{
    *programs = (td_programs){memory, td_calloc(td_head_part(memory->spec) + 1, sizeof(td_bytes))};
    return programs->by_part != NULL;
}

void td_programs_destroy(td_programs *programs)
{
    for (uint32_t part = 0; programs->by_part && part <= td_head_part(programs->memory->spec);
         part++) {
        td_bytes *list = &programs->by_part[part];
        for (size_t at = 0; at < list->size; at += sizeof(cached)) {
            const cached *c = (const cached *)(list->data + at);
            td_program_destroy(c->device, c->program);
        }
        td_bytes_free(list);
    }
    td_free(programs->by_part);
}

static bool has_list(const builder *b, td_list_id list)
{
    return b->key.lists >> list & 1;
}

/* The table is copied by an op that reads its own count from the upload. So it needs no submission
 * of its own, and the other kernels read it from device memory. */
static void add_load(builder *b)
{
    const td_span *uploads =
        b->key.kind == TD_PROGRAM_STEP ? b->site->step_uploads : b->site->stage_uploads;
    td_graph *graph = &b->graph;
    td_span table = graph->table;
    graph->table = uploads[b->key.upload - 1];
    graph->max_rows = (uint32_t)(table.size / sizeof(uint32_t) / TD_TABLE_ROW_WORDS);
    td_graph_move(graph, (td_rows){graph->table, TD_TABLE_ROW_WORDS},
                  (td_rows){table, TD_TABLE_ROW_WORDS}, TD_LIST_LOAD);
    graph->table = table;
    graph->max_rows = b->key.rows;
}

static void add_head(builder *b)
{
    const td_activations *shared = b->graph.at;
    td_activations at = *shared;
    if (b->key.kind == TD_PROGRAM_STAGE)
        at.normed = b->site->parked;
    if (b->key.kind == TD_PROGRAM_SCORE)
        at.slots = b->site->spare_slots;
    b->graph.at = &at;
    b->graph.max_rows = b->key.samples;
    td_graph_head(&b->graph, b->site->sampled[b->key.turn], TD_LIST_GATHER, TD_LIST_SAMPLE);
    b->graph.at = shared;
}

static void add_attend(builder *b, uint32_t layer, td_tier tier)
{
    uint32_t group = b->memory->spec->layers[layer].group;
    const td_exec_shape *shape = &b->memory->placement.shape;
    uint32_t max_tokens = TD_MIN(shape->context, shape->pages[group][tier] * TD_PAGE_TOKENS);
    uint32_t window = b->memory->spec->windows[group];
    td_graph_attend(&b->graph, layer, &b->memory->pools[tier][layer],
                    window ? TD_MIN(max_tokens, window) : max_tokens,
                    tier == TD_TIER_HOST ? TD_JOB_LIST : TD_LIST_KV + group);
}

static void add_enter(builder *b, uint32_t layer)
{
    const td_site *site = b->site;
    const td_activations *at = b->graph.at;
    td_graph_enter(&b->graph, layer, TD_LIST_ROWS);
    if (has_list(b, TD_LIST_HAND_OFF) && site->is_direct)
        td_graph_move(&b->graph, at->qkv,
                      (td_rows){site->qkv_down.on[TD_TIER_DEVICE], at->qkv.stride},
                      TD_LIST_HAND_OFF);
    if (has_list(b, TD_LIST_PARK))
        td_graph_move(&b->graph, layer == b->memory->spec->layer_count ? at->normed : at->residual,
                      site->parked, TD_LIST_PARK);
}

static void add_leave(builder *b, uint32_t layer)
{
    const td_site *site = b->site;
    const td_activations *at = b->graph.at;
    td_rows partials_up = {site->partials_up.on[TD_TIER_DEVICE], at->attended.stride};
    if (has_list(b, TD_LIST_UNPARK))
        td_graph_move(&b->graph, site->parked, at->residual, TD_LIST_UNPARK);
    if (has_list(b, TD_LIST_MERGE))
        td_graph_merge(&b->graph, site->is_direct ? partials_up : site->spare_partials,
                       TD_LIST_MERGE);
    td_graph_leave(&b->graph, layer, TD_LIST_ROWS);
}

static void add_part(builder *b, uint32_t part)
{
    uint32_t layer = td_part_layer(part);
    if (part == TD_PART_EMBED)
        td_graph_embed(&b->graph, TD_LIST_EMBED);
    else if (part == td_head_part(b->memory->spec))
        add_head(b);
    else if (td_part_kind_of(part) == TD_PART_ENTER)
        add_enter(b, layer);
    else if (td_part_kind_of(part) == TD_PART_ATTEND)
        add_attend(b, layer, TD_TIER_DEVICE);
    else if (td_part_kind_of(part) == TD_PART_LEAVE)
        add_leave(b, layer);
    else
        td_graph_experts(&b->graph, layer, TD_LIST_ROWS);
}

static void add_parts(builder *b)
{
    b->graph.at = b->key.kind == TD_PROGRAM_EXTRA ? &b->site->side : &b->site->at;
    b->graph.table = b->key.kind == TD_PROGRAM_STEP ? b->site->step_table : b->site->stage_table;
    if (b->key.upload)
        add_load(b);
    for (uint32_t part = b->key.first; part < b->key.end; part++)
        add_part(b, part);
}

/* The layer's own attention has left the rotated queries behind. */
static void add_ring(builder *b)
{
    const td_spec *spec = b->memory->spec;
    const td_exec_shape *shape = &b->memory->placement.shape;
    const td_site *site = b->site;
    td_span ring = site->rings[b->key.turn];
    uint64_t table_bytes = td_ring_table_bytes(shape);
    td_pages pages = {shape->ring_pages, {td_subspan(ring, table_bytes, ring.size - table_bytes)}};
    b->graph.at = &site->at;
    b->graph.table = td_subspan(ring, 0, table_bytes);
    td_op op = {
        .kind = TD_OP_ATTENTION,
        .table = b->graph.table,
        .list = TD_LIST_KV,
        .max_rows = b->key.rows,
        .in = site->at.queries,
        .out = site->spare_partials,
        .scratch = site->at.scratch,
        .attention = {spec->heads, pages, spec->attention_scale,
                      shape->ring_pages * TD_PAGE_TOKENS},
    };
    b->graph.failed |= !td_bytes_append(&b->graph.ops, &op, sizeof(op));
    td_graph_merge(&b->graph, site->spare_partials, TD_LIST_MERGE);
}

static void add_job(builder *b)
{
    td_activations at = b->memory->host;
    at.qkv.span = b->site->qkv_down.on[TD_TIER_HOST];
    at.attended.span = b->site->partials_up.on[TD_TIER_HOST];
    b->graph.at = &at;
    b->graph.table = b->memory->job_table;
    add_attend(b, td_part_layer(b->key.first), TD_TIER_HOST);
    b->graph.at = NULL;
}

static tandem_status build(const td_exec_memory *memory, cached *out, tandem_error *err)
{
    const td_site *site = &memory->sites[td_site_of(&memory->placement, out->key.first)];
    const td_site *runs = out->key.kind == TD_PROGRAM_HOST ? &memory->sites[TD_CPU_SITE] : site;
    builder b = {{.weights = runs->weights, .max_rows = out->key.rows}, memory, site, out->key};
    if (b.key.kind == TD_PROGRAM_HOST)
        add_job(&b);
    else if (b.key.kind == TD_PROGRAM_RING)
        add_ring(&b);
    else
        add_parts(&b);

    out->device = runs->device;
    tandem_status status =
        b.graph.failed ? td_fail_no_memory(err)
                       : td_program_create(out->device, (const td_op *)b.graph.ops.data,
                                           b.graph.ops.size / sizeof(td_op), &out->program, err);
    td_bytes_free(&b.graph.ops);
    return status;
}

static uint32_t bucket_for(uint32_t rows, uint32_t most)
{
    uint32_t bucket = 1;
    while (bucket < rows)
        bucket *= 2;
    return TD_MIN(bucket, most);
}

static td_program_key canonical(const td_exec_memory *memory, td_program_key key)
{
    const td_placement *placement = &memory->placement;
    const td_exec_shape *shape = &placement->shape;
    uint32_t head = td_head_part(memory->spec);
    if (key.kind == TD_PROGRAM_HOST) /* the CPU has no grid to size */
        key.rows = shape->max_rows;
    if (key.kind == TD_PROGRAM_RING) { /* it has no weights, so one serves all of a site's layers */
        const td_share *share = &placement->shares[td_site_of(placement, key.first)];
        key.first = key.end = td_part(share->first_layer, TD_PART_ATTEND);
    } else if (key.end <= head) {
        key.samples = key.turn = 0;
    }
    key.rows = bucket_for(key.first == head ? 0 : key.rows,
                          key.kind == TD_PROGRAM_EXTRA ? shape->max_running : shape->max_rows);
    key.samples = bucket_for(key.samples, shape->max_running);
    return key;
}

tandem_status td_programs_get(td_programs *programs, td_program_key key, td_program **out,
                              tandem_error *err)
{
    cached wanted = {.key = canonical(programs->memory, key)};
    td_bytes *list = &programs->by_part[wanted.key.first];
    for (size_t at = 0; at < list->size; at += sizeof(cached)) {
        const cached *c = (const cached *)(list->data + at);
        if (memcmp(&c->key, &wanted.key, sizeof(wanted.key)) == 0) {
            *out = c->program;
            return TANDEM_OK;
        }
    }
    if (!td_bytes_reserve(list, sizeof(wanted)))
        return td_fail_no_memory(err);
    TD_TRY(build(programs->memory, &wanted, err));
    td_bytes_append(list, &wanted, sizeof(wanted));
    *out = wanted.program;
    return TANDEM_OK;
}

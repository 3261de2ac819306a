/* Building programs. Around the model's own ops go those that only the executor knows of. A stage
 * in which the CPU has a part is
 *
 *   load the table | narrow | unpark | merge | the stage's segments | hand off | park
 *
 * and a program has each of the five small ones only if its list has records. */
#include "exec/programs.h"

#include <assert.h>

#include "exec/jobs.h"
#include "exec/picks.h"

typedef struct cached {
    td_program_key key;
    td_device *device;
    td_program *program;
} cached;

typedef struct builder {
    td_op_list list;
    const td_exec_memory *memory;
    const td_site *site; /* that has the key's segments */
    td_program_key key;
    const td_pages *pools[TD_TIERS]; /* by layer */
} builder;

bool td_programs_init(td_programs *programs, const td_exec_memory *memory)
{
    *programs = (td_programs){
        .memory = memory, .by_segment = td_calloc(memory->graph->segment_count, sizeof(td_bytes))};
    return programs->by_segment != NULL;
}

void td_programs_destroy(td_programs *programs)
{
    for (uint32_t i = 0; programs->by_segment && i < programs->memory->graph->segment_count; i++) {
        td_bytes *list = &programs->by_segment[i];
        for (size_t at = 0; at < list->size; at += sizeof(cached)) {
            const cached *c = (const cached *)(list->data + at);
            td_program_destroy(c->device, c->program);
        }
        td_bytes_free(list);
    }
    td_free(programs->by_segment);
}

void td_programs_forget(td_programs *programs, td_program_kind kind)
{
    for (uint32_t i = 0; i < programs->memory->graph->segment_count; i++) {
        cached *all = (cached *)programs->by_segment[i].data;
        size_t kept = 0;
        for (size_t at = 0; at < programs->by_segment[i].size / sizeof(cached); at++) {
            if (all[at].key.kind == kind)
                td_program_destroy(all[at].device, all[at].program);
            else
                all[kept++] = all[at];
        }
        programs->by_segment[i].size = kept * sizeof(cached);
    }
}

static bool has_list(const builder *b, td_list_id list)
{
    return b->key.lists & td_list_bit(list);
}

/* The table is copied by an op that reads its own count from the upload. So it needs no submission
 * of its own, and the other kernels read it from device memory. */
static void add_load(builder *b)
{
    const td_span *uploads =
        b->key.kind == TD_PROGRAM_STEP ? b->site->step_uploads : b->site->stage_uploads;
    td_rows from = {uploads[b->key.upload], TD_TABLE_ROW_WORDS};
    td_rows to = {b->list.table, TD_TABLE_ROW_WORDS};
    b->list.table = from.span;
    b->list.max_rows = (uint32_t)(to.span.size / sizeof(uint32_t) / TD_TABLE_ROW_WORDS);
    td_add_op(&b->list, td_move_rows_op(from, to, TD_TABLE_ROW_WORDS, TD_LIST_LOAD));
    b->list.table = to.span;
    b->list.max_rows = b->key.rows;
}

/* Moves the visitors' rows that bypass an attention: to their slots for TD_LIST_PARK, and back for
 * TD_LIST_UNPARK. */
static void add_parking(builder *b, const td_segment *attention, td_list_id list)
{
    const td_activations *at = b->list.at;
    td_activation_set set = td_rows_bypassing(attention);
    const td_site *site = b->site;
    uint32_t slots = b->memory->placement.shape.max_running;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (!(set & td_activation_bit(a)))
            continue;
        td_rows rows = at->rows[a];
        td_rows parked = td_packed_rows(at, site->bypassing, slots, site->parked, a);
        if (list == TD_LIST_PARK)
            td_add_op(&b->list, td_move_rows_op(rows, parked, rows.stride, list));
        else
            td_add_op(&b->list, td_move_rows_op(parked, rows, rows.stride, list));
    }
}

/* Gathers the rows that go on into the tail. No row is both read and written. */
static void add_narrowing(builder *b, const td_segment *attention)
{
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        td_rows rows = b->list.at->rows[a];
        if (attention->live_after & td_activation_bit(a))
            td_add_op(&b->list, td_move_rows_op(rows, rows, rows.stride, TD_LIST_NARROW));
    }
}

/* Folds partials that were computed elsewhere into an attention's result. */
static void add_merge(builder *b, const td_segment *attention, td_rows partials)
{
    td_add_op(&b->list,
              (td_op){TD_OP_MERGE, .list = TD_LIST_MERGE, .in = partials,
                      .out = b->list.at->rows[TD_ACT_ATTENDED],
                      .merge = {b->memory->spec->layers[attention->layer].attention.heads}});
}

/* Takes up the rows for which the CPU has attended. Without direct access, pass.c has copied its
 * partials to the device. */
static void add_stage_start(builder *b, const td_segment *attention)
{
    const td_site *site = b->site;
    td_rows in_host_memory = {site->partials_up.on[TD_TIER_DEVICE], site->spare_partials.stride};
    if (has_list(b, TD_LIST_NARROW))
        add_narrowing(b, attention);
    if (has_list(b, TD_LIST_UNPARK))
        add_parking(b, attention, TD_LIST_UNPARK);
    if (has_list(b, TD_LIST_MERGE))
        add_merge(b, attention, site->is_direct ? in_host_memory : site->spare_partials);
}

/* Hands rows to the CPU. Without direct access, pass.c copies them afterwards. */
static void add_stage_end(builder *b, const td_segment *attention)
{
    td_rows qkv = b->list.at->rows[TD_ACT_QKV];
    td_rows in_host_memory = {b->site->qkv_down.on[TD_TIER_DEVICE], qkv.stride};
    uint32_t width = td_activation_width(b->memory->spec, attention->layer, TD_ACT_QKV);
    if (has_list(b, TD_LIST_HAND_OFF) && b->site->is_direct)
        td_add_op(&b->list,
                  td_move_rows_op(qkv, in_host_memory, TD_ROUND_UP(width, 4), TD_LIST_HAND_OFF));
    if (has_list(b, TD_LIST_PARK))
        add_parking(b, attention, TD_LIST_PARK);
}

static void add_attention(builder *b, const td_segment *segment, td_tier tier)
{
    const td_layer_spec *layer = &b->memory->spec->layers[segment->layer];
    const td_exec_shape *shape = &b->memory->placement.shape;
    uint32_t max_tokens = TD_MIN(shape->context, shape->pages[layer->group][tier] * TD_PAGE_TOKENS);
    uint32_t window = layer->attention.window;
    td_list_id first_list = b->list.is_tail ? TD_LIST_TAIL_KV : TD_LIST_KV;
    b->list.pages = &b->pools[tier][td_page_owner(b->memory->spec, segment->layer)];
    b->list.kv_list = tier == TD_TIER_HOST ? TD_JOB_LIST : first_list + layer->group;
    b->list.max_tokens = window ? TD_MIN(max_tokens, window) : max_tokens;
    td_add_segment(&b->list, segment);
}

static void add_segments(builder *b)
{
    const td_graph *graph = b->memory->graph;
    const td_segment *segments = graph->segments;
    uint32_t first = b->key.first, end = b->key.end;
    b->list.at = b->key.kind == TD_PROGRAM_SIDE ? &b->site->side : &b->site->at;
    b->list.table = b->key.kind == TD_PROGRAM_STEP ? b->site->step_table : b->site->stage_table;
    b->list.tokens = b->site->sampled[b->key.turn];
    b->list.max_requests = b->memory->placement.shape.max_running;
    b->list.max_decodes = b->key.decodes;
    b->list.has_lone_rows = b->key.has_lone_rows;
    b->list.is_tail = has_list(b, TD_LIST_TAIL_ROWS);
    if (b->key.upload != TD_NO_UPLOAD)
        add_load(b);

    if (td_follows_attention(graph, first))
        add_stage_start(b, &segments[first - 1]);
    for (const td_segment *segment = segments + first; segment < segments + end; segment++) {
        if (segment->kind == TD_SEGMENT_HEAD)
            b->list.max_rows = b->key.outputs;
        if (segment->kind == TD_SEGMENT_RECURRENT)
            b->list.states = &b->pools[TD_TIER_DEVICE][segment->layer];
        if (segment->kind == TD_SEGMENT_ATTENTION)
            add_attention(b, segment, TD_TIER_DEVICE);
        else if (td_is_cached(b->memory, &b->key, (uint32_t)(segment - segments)))
            td_add_combine(&b->list, b->memory, segment);
        else
            td_add_segment(&b->list, segment);
    }
    if (end < graph->segment_count && segments[end].kind == TD_SEGMENT_ATTENTION)
        add_stage_end(b, &segments[end]);
}

/* A ring is its table and then its pages. The layer's own attention has left the queries behind. */
static void add_ring(builder *b)
{
    const td_exec_shape *shape = &b->memory->placement.shape;
    const td_segment *segment = &b->memory->graph->segments[b->key.first];
    const td_attention_spec *attention = &b->memory->spec->layers[segment->layer].attention;
    const td_site *site = b->site;
    td_span ring = site->rings[b->key.turn];
    uint64_t table_bytes = td_ring_table_bytes(shape);
    td_pages pages = {
        shape->ring_pages,
        {td_subspan(ring, table_bytes, shape->ring_pages * td_page_bytes(attention->heads))}};
    b->list.at = &site->at;
    b->list.table = td_subspan(ring, 0, table_bytes);
    td_add_op(&b->list, (td_op){TD_OP_ATTENTION, .list = TD_LIST_KV,
                                .in = site->at.rows[TD_ACT_QUERIES], .out = site->spare_partials,
                                .attention = {attention->heads, pages, attention->scale,
                                              .max_tokens = shape->ring_pages * TD_PAGE_TOKENS}});
    add_merge(b, segment, site->spare_partials);
}

/* The CPU reads and writes the staging of the site that has the layer. */
static void add_job(builder *b)
{
    td_activations at = b->memory->host;
    at.rows[TD_ACT_QKV].span = b->site->qkv_down.on[TD_TIER_HOST];
    at.rows[TD_ACT_ATTENDED].span = b->site->partials_up.on[TD_TIER_HOST];
    b->list.at = &at;
    b->list.table = b->memory->job_table;
    add_attention(b, &b->memory->graph->segments[b->key.first], TD_TIER_HOST);
    b->list.at = NULL;
}

static void add_steered_draw(builder *b)
{
    const td_site *site = b->site;
    b->list.at = &site->at;
    b->list.table = site->draw_table;
    b->list.max_rows = b->key.outputs;
    td_sample_op sample = {b->memory->spec->vocab, site->at.slots, site->sampled[b->key.turn],
                           .is_steered = true};
    td_add_op(&b->list, (td_op){TD_OP_SAMPLE, .list = TD_LIST_SAMPLE,
                                .in = site->at.rows[TD_ACT_LOGITS], .sample = sample});
}

static void add_part_of_experts(builder *b, const td_weights *seats)
{
    const td_segment *segment = &b->memory->graph->segments[b->key.first];
    b->list.at = &b->site->at;
    if (b->key.kind == TD_PROGRAM_ROUTE) {
        td_add_route(&b->list, b->memory, segment);
    } else if (b->key.kind == TD_PROGRAM_MISSES) {
        td_add_picks(&b->list, b->memory, segment, TD_TIER_HOST);
    } else {
        b->list.weights = seats;
        td_add_picks(&b->list, b->memory, segment, TD_TIER_DEVICE);
    }
}

static tandem_status build(const td_programs *programs, cached *out, tandem_error *err)
{
    const td_exec_memory *memory = programs->memory;
    const td_placement *route = td_route_of(memory, &out->key);
    const td_site *site = &memory->sites[td_site_of(route, out->key.first)];
    const td_site *runs = out->key.kind == TD_PROGRAM_HOST ? &memory->sites[TD_CPU_SITE] : site;
    builder b = {.list = {.weights = runs->weights, .max_rows = out->key.rows},
                 .memory = memory,
                 .site = site,
                 .key = out->key,
                 .pools = {memory->pools[TD_TIER_DEVICE], memory->pools[TD_TIER_HOST]}};
    if (td_is_in_slot(memory, b.key.streams_weights, b.key.first)) {
        assert(b.key.end == b.key.first + 1);
        b.list.weights = memory->slots->weights;
        b.pools[TD_TIER_DEVICE] = memory->slots->pools;
    }
    if (b.key.kind == TD_PROGRAM_HOST)
        add_job(&b);
    else if (b.key.kind == TD_PROGRAM_RING)
        add_ring(&b);
    else if (b.key.kind == TD_PROGRAM_DRAW)
        add_steered_draw(&b);
    else if (b.key.kind >= TD_PROGRAM_ROUTE)
        add_part_of_experts(&b, programs->seats);
    else
        add_segments(&b);

    out->device = runs->device;
    tandem_status status =
        b.list.failed ? td_fail_no_memory(err)
                      : td_program_create(out->device, (const td_op *)b.list.ops.data,
                                          b.list.ops.size / sizeof(td_op), &out->program, err);
    td_bytes_free(&b.list.ops);
    return status;
}

static uint32_t bucket_for(uint32_t rows, uint32_t most)
{
    uint32_t bucket = 1;
    while (bucket < rows)
        bucket *= 2;
    return TD_MIN(bucket, most);
}

/* A ring's program has no weights, so one serves all of a site's layers that attend alike. Gives
 * the ATTENTION segment of the first of those. */
static uint32_t first_attending_alike(const td_exec_memory *memory, const td_placement *route,
                                      uint32_t segment)
{
    const td_graph *graph = memory->graph;
    const td_attention_spec *wanted =
        &memory->spec->layers[graph->segments[segment].layer].attention;
    uint32_t site = td_site_of(route, segment);
    for (uint32_t i = 0; graph->attentions[i] < segment; i++) {
        const td_attention_spec *other =
            &memory->spec->layers[td_layer_after_stage(graph, i)].attention;
        if (td_heads_equal(other->heads, wanted->heads) && other->scale == wanted->scale &&
            td_site_of(route, graph->attentions[i]) == site)
            return graph->attentions[i];
    }
    return segment;
}

static bool attends_on_a_gpu(const td_exec_memory *memory, const td_program_key *key)
{
    if (td_site_of(td_route_of(memory, key), key->first) == TD_CPU_SITE)
        return false;
    for (uint32_t i = key->first; i < key->end; i++) {
        if (memory->graph->segments[i].kind == TD_SEGMENT_ATTENTION)
            return true;
    }
    return false;
}

/* One key for all those that give the same program. */
static td_program_key canonical(const td_exec_memory *memory, td_program_key key)
{
    const td_exec_shape *shape = &memory->placement.shape;
    uint32_t head = td_head_segment(memory->graph);
    if (key.kind == TD_PROGRAM_HOST) /* the CPU has no grid to size */
        key.rows = shape->max_rows;
    if (key.kind == TD_PROGRAM_ROUTE || key.kind == TD_PROGRAM_MISSES)
        key.rows = shape->cache_rows;
    if (key.kind != TD_PROGRAM_STEP || !attends_on_a_gpu(memory, &key))
        key.decodes = key.has_lone_rows = 0;
    key.caches_experts = td_is_cached(memory, &key, key.first);
    if (key.kind == TD_PROGRAM_RING) {
        key.first = first_attending_alike(memory, td_route(memory, key.streams_weights), key.first);
        key.end = key.first + 1;
    } else if (key.end <= head) {
        key.outputs = key.turn = 0;
    } else if (key.first == head) {
        key.rows = 0;
    }
    key.streams_weights = td_is_in_slot(memory, key.streams_weights, key.first);
    const td_graph *graph = memory->graph;
    if (graph->tail_stage > graph->attention_count ||
        key.first != td_stage_first_segment(graph, graph->tail_stage))
        key.lists &= ~td_list_bit(TD_LIST_NARROW);
    key.rows =
        bucket_for(key.rows, key.kind == TD_PROGRAM_SIDE ? shape->max_running : shape->max_rows);
    if (key.decodes)
        key.decodes = bucket_for(key.decodes, key.rows);
    key.outputs = bucket_for(key.outputs, td_max_outputs(shape));
    return key;
}

tandem_status td_programs_get(td_programs *programs, td_program_key key, td_program **out,
                              tandem_error *err)
{
    cached wanted = {.key = canonical(programs->memory, key)};
    td_bytes *list = &programs->by_segment[wanted.key.first];
    for (size_t at = 0; at < list->size; at += sizeof(cached)) {
        const cached *c = (const cached *)(list->data + at);
        if (memcmp(&c->key, &wanted.key, sizeof(wanted.key)) == 0) {
            *out = c->program;
            return TANDEM_OK;
        }
    }
    if (!td_bytes_reserve(list, sizeof(wanted)))
        return td_fail_no_memory(err);
    TD_TRY(build(programs, &wanted, err));
    td_bytes_append(list, &wanted, sizeof(wanted));
    *out = wanted.program;
    return TANDEM_OK;
}

/* An encoder's rows see later ones, so a text cannot go through all the layers chunk by chunk, as a
 * prompt does. Here the whole pack goes through one stage (model/segments.h) at a time instead, in
 * *bands* of a few hundred rows. A band's program for a stage is
 *
 *   ATTENTION of the layer before | the stage's segments | ROPE_KV of the next layer, or the head
 *
 * By the time any band attends, every band has appended its keys and values. Those are needed
 * only until the next stage, so all the layers share two pools: one is read while the other is
 * written. A band has its own table and the rows that it keeps between stages; the other rows are
 * shared.
 *
 * A long text then takes memory for two layers' KV, and no submission is longer than a band's. */
#include "embed/pass.h"

#include "exec/ops.h"
#include "os/thread.h"

#define MOST_BAND_ROWS 512U

/* A GPU is idle while the host pools one pack and writes the next, so its packs are longer. */
#define GPU_PACK_BANDS 4U

typedef struct band {
    td_span kept[TD_ACTIVATIONS];
    td_span table, upload, results;
    uint32_t result_count;
    td_program *programs[TD_MAX_LAYERS + 1]; /* by stage; each is made when it is first needed */
} band;

struct td_pass {
    const td_model *model;
    td_device *dev;
    td_weights *weights;
    uint32_t max_tokens, band_rows, band_count;
    uint32_t pack_rows; /* that a pack of several texts may have */

    td_arena scratch, uploads, readbacks;
    td_activations at;
    td_pages pools[2];
    td_pack pack;
    td_table table;
    band bands[];
};

static tandem_status check_layers(const td_model *model, tandem_error *err)
{
    const td_spec *spec = &model->spec;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (!td_has_pages(&spec->layers[layer]) || spec->table_width)
            return td_fail(err, TANDEM_E_UNSUPPORTED,
                           "%s: a model with recurrent layers, shared KV or per-layer embeddings "
                           "cannot embed; use another",
                           model->path);
    }
    return TANDEM_OK;
}

/* As many as end before the device's watchdog, in the costliest layer and the longest text. */
static uint32_t band_rows_for(const td_spec *spec, uint32_t max_tokens, const td_device_info *info)
{
    uint64_t row_macs = 1;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_heads heads = spec->layers[layer].attention.heads;
        uint64_t attention = 2 * (uint64_t)max_tokens * heads.count * heads.dim;
        row_macs = TD_MAX(row_macs, td_layer_weights(spec, layer).per_row + attention);
    }
    uint64_t rows = info->max_submission_macs ? info->max_submission_macs / row_macs : UINT64_MAX;
    return (uint32_t)TD_MAX(TD_MIN(rows, MOST_BAND_ROWS), TD_PAGE_TOKENS);
}

/* The rows that are live between a ROPE_KV and its ATTENTION. */
static td_activation_set kept_rows(const td_graph *graph)
{
    td_activation_set set = td_activation_bit(TD_ACT_QUERIES);
    for (uint32_t i = 0; i < graph->attention_count; i++)
        set |= td_rows_bypassing(&graph->segments[graph->attentions[i]]);
    return set;
}

static uint64_t results_bytes(const td_pass *pass, uint32_t rows)
{
    return (uint64_t)rows * pass->at.rows[TD_ACT_DELTA].stride * sizeof(float);
}

static void reserve_bands(td_pass *pass, uint64_t table_bytes)
{
    const td_activation_set kept = kept_rows(&pass->model->graph);
    const uint32_t results = td_pools_one_row(pass->pack.pooling)
                                 ? TD_MIN(TD_MAX_PACK_TEXTS, pass->band_rows)
                                 : pass->band_rows;
    for (band *b = pass->bands; b < pass->bands + pass->band_count; b++) {
        for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
            if (kept & td_activation_bit(a))
                td_arena_reserve(&pass->scratch, &b->kept[a], pass->at.rows[a].span.size);
        }
        td_arena_reserve(&pass->scratch, &b->table, table_bytes);
        td_arena_reserve(&pass->uploads, &b->upload, table_bytes);
        td_arena_reserve(&pass->readbacks, &b->results, results_bytes(pass, results));
    }
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (kept & td_activation_bit(a))
            pass->at.rows[a].span.size = 0;
    }
}

static tandem_status reserve(td_pass *pass, const td_device_info *info, tandem_error *err)
{
    const td_spec *spec = &pass->model->spec;
    const td_graph *graph = &pass->model->graph;
    const uint32_t most_rows = pass->band_count * pass->band_rows;
    const uint64_t table_bytes = td_pack_table_bytes(spec, pass->band_rows, most_rows);
    pass->table.words = td_zalloc(table_bytes);
    pass->pack.rows = td_calloc(most_rows, sizeof(td_pack_row));
    if (!pass->table.words || !pass->pack.rows)
        return td_fail_no_memory(err);

    pass->at = td_activations_of(spec);
    for (uint32_t i = 0; i < td_head_segment(graph); i++) /* the head reuses their rows */
        td_activations_fit(&pass->at, spec, &graph->segments[i], pass->band_rows, 1);
    reserve_bands(pass, table_bytes);
    td_span *spans[TD_ACTIVATION_SPANS];
    for (size_t i = td_activations_spans(&pass->at, spans); i-- > 0;)
        td_arena_reserve(&pass->scratch, spans[i], spans[i]->size);

    const uint64_t page_bytes = td_largest_page_bytes(spec);
    if (td_pack_pages(most_rows) > td_max_pool_pages(info, page_bytes))
        return td_fail(
            err, TANDEM_E_NO_MEMORY,
            "the keys of %u tokens exceed the device's binding limit; lower " TD_PARAM(context),
            pass->max_tokens);
    for (size_t i = 0; i < TD_COUNT(pass->pools); i++)
        td_arena_reserve_pages(&pass->scratch, info, &pass->pools[i], td_pack_pages(most_rows),
                               page_bytes);
    return TANDEM_OK;
}

tandem_status td_pass_plan(const td_model *model, const td_format *quantize, td_pooling pooling,
                           uint32_t max_tokens, const td_device_info *info, td_pass **out,
                           tandem_error *err)
{
    *out = NULL;
    TD_TRY(check_layers(model, err));
    const uint32_t band_rows = band_rows_for(&model->spec, max_tokens, info);
    const uint32_t pack_rows = band_rows * (info->kind == TD_DEVICE_CPU ? 1 : GPU_PACK_BANDS);
    const uint32_t band_count = TD_DIV_UP(TD_MAX(max_tokens, pack_rows), band_rows);
    td_pass *pass = *out = td_zalloc(sizeof(*pass) + band_count * sizeof(band));
    if (!pass)
        return td_fail_no_memory(err);
    *pass = (td_pass){.model = model,
                      .max_tokens = max_tokens,
                      .band_rows = band_rows,
                      .band_count = band_count,
                      .pack_rows = pack_rows,
                      .pack = {.spec = &model->spec, .pooling = pooling}};

    td_share share = td_share_all(&model->spec);
    share.quantize = quantize;
    TD_TRY(td_weights_plan(model, info, &share, &pass->weights, err));
    return reserve(pass, info, err);
}

void td_pass_destroy(td_pass *pass)
{
    if (!pass)
        return;
    for (const band *b = pass->bands; b < pass->bands + pass->band_count; b++) {
        for (size_t stage = 0; stage < TD_COUNT(b->programs); stage++)
            td_program_destroy(pass->dev, b->programs[stage]);
    }
    td_arena_destroy(&pass->scratch);
    td_arena_destroy(&pass->uploads);
    td_arena_destroy(&pass->readbacks);
    td_weights_destroy(pass->weights);
    td_free(pass->pack.rows);
    td_free(pass->table.words);
    td_free(pass);
}

td_pass_bytes td_pass_bytes_of(const td_pass *pass)
{
    return (td_pass_bytes){pass->weights->arena.bytes, pass->scratch.bytes,
                           pass->uploads.bytes + pass->readbacks.bytes};
}

/* Adds one node of an attention: ROPE_KV is number 0, and ATTENTION number 1. */
static void add_attention_node(td_op_list *list, const td_pass *pass, uint32_t attention,
                               uint32_t node)
{
    const td_graph *graph = &pass->model->graph;
    const td_segment *segment = &graph->segments[graph->attentions[attention]];
    list->pages = &pass->pools[attention % 2];
    list->kv_list = TD_LIST_KV + pass->model->spec.layers[segment->layer].group;
    td_add_nodes(list, segment, node, node + 1);
}

static tandem_status make_program(td_pass *pass, band *b, uint32_t stage, tandem_error *err)
{
    const td_graph *graph = &pass->model->graph;
    const td_segment *head = &graph->segments[td_head_segment(graph)];
    td_activations at = pass->at;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (b->kept[a].buffer)
            at.rows[a].span = b->kept[a];
    }
    td_op_list list = {.weights = pass->weights,
                       .at = &at,
                       .table = b->table,
                       .max_rows = pass->band_rows,
                       .max_tokens = pass->max_tokens};
    if (stage > 0)
        add_attention_node(&list, pass, stage - 1, 1);
    for (uint32_t i = td_stage_first_segment(graph, stage); i < td_stage_end_segment(graph, stage);
         i++)
        td_add_segment(&list, &graph->segments[i]);
    if (stage < graph->attention_count)
        add_attention_node(&list, pass, stage, 0);
    else /* of a head that would go on to logits, only the gathering */
        td_add_nodes(&list, head, 0, pass->model->spec.lacks_output ? head->node_count : 1);

    tandem_status status =
        list.failed ? td_fail_no_memory(err)
                    : td_program_create(pass->dev, (const td_op *)list.ops.data,
                                        list.ops.size / sizeof(td_op), &b->programs[stage], err);
    td_bytes_free(&list.ops);
    return status;
}

tandem_status td_pass_load(td_pass *pass, td_device *dev, td_progress *progress, tandem_error *err)
{
    pass->dev = dev;
    TD_TRY(td_arena_commit(&pass->scratch, dev, TD_MEMORY_DEVICE, err));
    TD_TRY(td_arena_commit(&pass->uploads, dev, TD_MEMORY_UPLOAD, err));
    TD_TRY(td_arena_commit(&pass->readbacks, dev, TD_MEMORY_READBACK, err));
    TD_TRY(td_weights_load(pass->weights, dev, progress, err));
    for (uint32_t stage = 0; stage <= pass->model->graph.attention_count; stage++)
        TD_TRY(make_program(pass, pass->bands, stage, err));
    return TANDEM_OK;
}

/* All work goes to the compute queue, which keeps it in order. */
static tandem_status copy(td_pass *pass, td_span from, td_span to, uint64_t bytes,
                          td_ticket *latest, tandem_error *err)
{
    td_copy one = {from.buffer, to.buffer, from.offset, to.offset, bytes};
    return td_device_copy(pass->dev, TD_QUEUE_COMPUTE, &one, 1, (td_ticket){0}, latest, err);
}

static tandem_status submit(td_pass *pass, uint32_t index, uint32_t stage, td_ticket *latest,
                            tandem_error *err)
{
    band *b = &pass->bands[index];
    if (stage == 0) {
        uint32_t first = index * pass->band_rows;
        td_pack_write(&pass->pack, first, TD_MIN(first + pass->band_rows, pass->pack.row_count),
                      &pass->table);
        b->result_count = *td_table_count(&pass->table, TD_LIST_GATHER);
        uint64_t bytes = pass->table.used * sizeof(uint32_t);
        memcpy(td_span_mapped(b->upload), pass->table.words, bytes);
        TD_TRY(copy(pass, b->upload, b->table, bytes, latest, err));
    }
    if (!b->programs[stage])
        TD_TRY(make_program(pass, b, stage, err));
    TD_TRY(td_device_run(pass->dev, b->programs[stage], (td_ticket){0}, latest, err));
    if (stage < pass->model->graph.attention_count || !b->result_count)
        return TANDEM_OK;
    return copy(pass, pass->at.rows[TD_ACT_DELTA].span, b->results,
                results_bytes(pass, b->result_count), latest, err);
}

static void pool(const td_pass *pass, uint32_t dimensions, float *vectors)
{
    const td_pack *pack = &pass->pack;
    const float *result = NULL;
    for (uint32_t i = 0; i < pack->row_count; i++) {
        const td_pack_row *row = &pack->rows[i];
        if (i % pass->band_rows == 0)
            result = td_span_mapped(pass->bands[i / pass->band_rows].results);
        if (!row->is_pooled)
            continue;
        td_pooled rows = td_pooled_rows(pack->pooling, row->text->skipped, row->text->count);
        td_pool_row(pack->pooling, rows, row->position, result, dimensions,
                    vectors + (size_t)(row->text - pack->texts->of) * dimensions);
        result += pass->at.rows[TD_ACT_DELTA].stride;
    }
}

static tandem_status run_pack(td_pass *pass, tandem_error *err)
{
    td_ticket latest = {0};
    for (uint32_t stage = 0; stage <= pass->model->graph.attention_count; stage++) {
        for (uint32_t i = 0; i < TD_DIV_UP(pass->pack.row_count, pass->band_rows); i++)
            TD_TRY(submit(pass, i, stage, &latest, err));
    }
    return td_device_wait(pass->dev, latest, TD_FOREVER, err);
}

tandem_status td_pass_run(td_pass *pass, const td_texts *texts, size_t *next, size_t end,
                          uint32_t dimensions, float *vectors, tandem_error *err)
{
    td_pack_fill(&pass->pack, texts, *next, end, pass->pack_rows);
    tandem_status status = run_pack(pass, err);
    if (status) {
        td_device_drain(pass->dev); /* before the next pack writes the uploads again */
        return status;
    }
    pool(pass, dimensions, vectors);
    *next += pass->pack.text_count;
    return TANDEM_OK;
}

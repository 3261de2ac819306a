#include "diagnostics/compare/script.h"

#include <stdlib.h>

#include "base/half.h"
#include "common/cli.h"
#include "model/rope.h"

/* Logits are long, so only the last rows of a long prompt give any. */
#define MAX_OUTPUTS 64U

/* An engine's ATTENTION is cut up for its whole context, however short the text. */
#define USUAL_CONTEXT 4096U

/* A split step has two more lists for each layer, in places that no step here has another use for.
 * Its usual list of KV records has the older half of each row's tokens. */
#define LIST_NEWER_KV TD_LIST_TAIL_KV
#define LIST_MERGE_OLDER TD_LIST_UNPARK
#define LIST_MERGE_NEWER TD_LIST_MERGE

#define EDITS 16U

#define WHOLE_PROMPT UINT32_MAX

/* Some rows of one request. */
typedef struct entry {
    uint32_t request, count;
} entry;

static const struct {
    const char *name;
    entry entries[COMPARE_REQUESTS]; /* up to the first without rows; decodes come first */
    bool is_split, is_steered;
} plans[COMPARE_STEPS] = {
    {"prompt", {{1, 1}, {2, 2}, {3, 3}, {0, WHOLE_PROMPT}}},
    {"decode", {{0, 1}}},
    {"batch", {{0, 1}, {1, 1}, {2, 1}, {3, 1}}},
    {"mixed", {{1, 1}, {2, 1}, {0, 9}}, .is_steered = true},
    {"split", {{0, 1}, {3, 1}}, .is_split = true},
};

/* How many tokens a request gains in those steps, at most, besides the whole prompt. */
#define LATER_TOKENS 12U

typedef struct row {
    uint32_t request, position;
    uint32_t angles_at;
} row;

typedef struct writer {
    const compare_script *script;
    const td_spec *spec;
    tandem_tokens prompt;
    uint32_t lengths[COMPARE_REQUESTS]; /* after the steps so far */

    compare_step *step;
    row *rows;
    uint32_t pages_at[COMPARE_REQUESTS];
} writer;

/* The first request has all of the pool's pages but one for each other. They are handed out from
 * the last, since a kernel must follow the list. */
static void put_pages(writer *w)
{
    td_table *table = &w->step->table;
    for (uint32_t page = w->script->pages; page-- > 0;) {
        uint32_t at = td_table_put(table, &page, 1);
        if (page == w->script->pages - 1)
            w->pages_at[0] = at;
        else if (page < COMPARE_REQUESTS - 1)
            w->pages_at[page + 1] = at;
    }
}

static void add_entry(writer *w, entry e)
{
    compare_step *step = w->step;
    uint32_t count = e.count == WHOLE_PROMPT ? (uint32_t)w->prompt.count : e.count;
    uint32_t record[TD_STATE_WORDS] = {
        [TD_STATE_ROW] = step->rows,
        [TD_STATE_COUNT] = count,
        [TD_STATE_FROM] = w->lengths[e.request] ? e.request : TD_NONE,
        [TD_STATE_TO] = e.request,
    };
    td_table_add(&step->table, TD_LIST_STATE, record, TD_STATE_WORDS);
    if (count == 1 && step->decodes == step->rows)
        step->decodes++;
    for (uint32_t i = 0; i < count; i++)
        w->rows[step->rows++] = (row){.request = e.request, .position = w->lengths[e.request]++};
}

/* Past its end, the prompt starts again. No step waits for a token that was drawn, so that both
 * devices see the same text. */
static void add_tokens(writer *w)
{
    td_table *table = &w->step->table;
    for (row *r = w->rows; r < w->rows + w->step->rows; r++) {
        float angles[TD_MAX_ANGLE_FLOATS];
        td_rope_angles(w->spec, false, r->position, angles);
        r->angles_at = td_table_put(table, angles, td_rope_angle_floats(w->spec));
    }
    for (const row *r = w->rows; r < w->rows + w->step->rows; r++) {
        size_t index = (r->position + r->request) % w->prompt.count;
        uint32_t record[TD_EMBED_WORDS] = {[TD_EMBED_TOKEN] = (uint32_t)w->prompt.ids[index]};
        td_table_add(table, TD_LIST_EMBED, record, TD_EMBED_WORDS);
    }
}

static void add_kv_list(writer *w, uint32_t group, bool is_newer)
{
    td_table *table = &w->step->table;
    uint32_t window = w->spec->groups[group].window;
    for (uint32_t i = 0; i < w->step->rows; i++) {
        const row *r = &w->rows[i];
        uint32_t end = r->position + 1, begin = window ? TD_SUB_OR_ZERO(end, window) : 0;
        uint32_t cut = w->step->is_split ? (begin + end + 1) / 2 : end;
        uint32_t page = table->words[w->pages_at[r->request] + r->position / TD_PAGE_TOKENS];
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_ANGLES_AT] = r->angles_at + td_rope_offset(w->spec, group),
            [TD_KV_APPEND] = page * TD_PAGE_TOKENS + r->position % TD_PAGE_TOKENS,
            [TD_KV_PAGES_AT] = w->pages_at[r->request],
            [TD_KV_BEGIN] = is_newer ? cut : begin,
            [TD_KV_END] = is_newer ? end : cut,
        };
        td_table_add(table, (is_newer ? LIST_NEWER_KV : TD_LIST_KV) + group, record, TD_KV_WORDS);
    }
}

static void add_merges(writer *w, td_list_id list, bool keeps)
{
    for (uint32_t i = 0; i < w->step->rows; i++) {
        uint32_t record[TD_MERGE_WORDS] = {
            [TD_MERGE_FROM] = i, [TD_MERGE_TO] = i, [TD_MERGE_KEEP] = keeps};
        td_table_add(&w->step->table, list, record, TD_MERGE_WORDS);
    }
}

static uint32_t mask_words(const td_spec *spec)
{
    return TD_DIV_UP(spec->vocab, 32);
}

/* It allows half of the tokens, the first among them. Returns where it is. */
static uint32_t put_mask(writer *w)
{
    td_table *table = &w->step->table;
    uint32_t at = table->used;
    for (uint32_t i = 0; i < mask_words(w->spec); i++)
        td_table_put(table, &(uint32_t){(uint32_t)td_mix_u64(i + 1) | (i == 0)}, 1);
    return at;
}

/* Penalties and biases of either sign, on tokens that the mask allows and on others. */
static uint32_t put_edits(writer *w, uint32_t count)
{
    td_table *table = &w->step->table;
    uint32_t at = table->used;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t edit[TD_EDIT_WORDS] = {
            [TD_EDIT_TOKEN] = i * (w->spec->vocab / count),
            [TD_EDIT_PENALTY] = td_f32_bits(1.25F),
            [TD_EDIT_OFFSET] = td_f32_bits(i % 2 ? 1.5F : -0.5F),
        };
        td_table_put(table, edit, TD_EDIT_WORDS);
    }
    return at;
}

/* The outputs take turns at ways of sampling, whose filters drop much of what would be drawn. */
static void add_outputs(writer *w)
{
    static const struct {
        float temperature, top_p, min_p;
        uint32_t top_k;
    } ways[] = {
        {.temperature = 0},
        {.temperature = 4, .top_k = 2},
        {.temperature = 2, .top_p = 0.2F},
        {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F},
        {.temperature = 1},
    };
    compare_step *step = w->step;
    step->outputs = TD_MIN(step->rows, MAX_OUTPUTS);
    uint32_t edits = step->is_steered ? TD_MIN(EDITS, w->spec->vocab) : 0;
    uint32_t edits_at = put_edits(w, edits), mask_at = step->is_steered ? put_mask(w) : 0;
    for (uint32_t i = 0; i < step->outputs; i++)
        td_table_add_move(&step->table, TD_LIST_GATHER, step->rows - step->outputs + i, i);
    for (uint32_t i = 0; i < step->outputs; i++) {
        size_t way = i % TD_COUNT(ways);
        uint64_t key = td_mix_u64((uint64_t)step->rows << 32 | i);
        uint32_t record[TD_SAMPLE_WORDS] = {
            [TD_SAMPLE_SLOT] = i,
            [TD_SAMPLE_TEMPERATURE] = td_f32_bits(ways[way].temperature),
            [TD_SAMPLE_KEY_LOW] = (uint32_t)key,
            [TD_SAMPLE_KEY_HIGH] = (uint32_t)(key >> 32),
            [TD_SAMPLE_TOP_K] = ways[way].top_k,
            [TD_SAMPLE_TOP_P] = td_f32_bits(ways[way].top_p),
            [TD_SAMPLE_MIN_P] = td_f32_bits(ways[way].min_p),
            [TD_SAMPLE_MASK_AT] = mask_at,
            [TD_SAMPLE_EDITS_AT] = edits_at,
            [TD_SAMPLE_EDITS] = edits,
        };
        td_table_add(&step->table, TD_LIST_SAMPLE, record, TD_SAMPLE_WORDS);
    }
}

static void write_step(writer *w, size_t index, compare_step *step)
{
    size_t most_rows = w->prompt.count + LATER_TOKENS;
    size_t row_words = td_rope_angle_floats(w->spec) + TD_STATE_WORDS + TD_EMBED_WORDS +
                       2 * (TD_MAX_GROUPS * TD_KV_WORDS + TD_MERGE_WORDS) + TD_MOVE_WORDS +
                       TD_SAMPLE_WORDS;
    size_t other_words = w->script->pages + mask_words(w->spec) + EDITS * TD_EDIT_WORDS;
    *step = (compare_step){
        .name = plans[index].name,
        .index = index,
        .is_split = plans[index].is_split,
        .is_steered = plans[index].is_steered,
        .table.words = cli_calloc(td_table_bytes(other_words + most_rows * row_words), 1),
    };
    w->step = step;
    w->rows = cli_calloc(most_rows, sizeof(row));
    td_table_clear(&step->table);
    put_pages(w);
    for (size_t i = 0; i < COMPARE_REQUESTS && plans[index].entries[i].count; i++)
        add_entry(w, plans[index].entries[i]);
    step->has_lone_rows = step->decodes == step->rows && !step->is_split;
    *td_table_count(&step->table, TD_LIST_ROWS) = step->rows;
    add_tokens(w);
    for (uint32_t group = 0; group < w->spec->group_count; group++) {
        add_kv_list(w, group, false);
        if (step->is_split)
            add_kv_list(w, group, true);
    }
    if (step->is_split) {
        add_merges(w, LIST_MERGE_OLDER, false);
        add_merges(w, LIST_MERGE_NEWER, true);
    }
    add_outputs(w);
    free(w->rows);
}

static void list_node(compare_script *script, const td_segment *segment, const td_node *node)
{
    bool is_head = segment->kind == TD_SEGMENT_FINAL_NORM || segment->kind == TD_SEGMENT_HEAD;
    compare_role last = node->op == TD_OP_ATTENTION ? COMPARE_MERGE_NEWER : COMPARE_NODE;
    for (compare_role role = COMPARE_NODE; role <= last; role++) {
        bool is_merge = role == COMPARE_MERGE_OLDER || role == COMPARE_MERGE_NEWER;
        script->ops[script->op_count++] = (compare_op){
            .segment = segment,
            .node = node,
            .role = role,
            .kind = is_merge ? TD_OP_MERGE : node->op,
            .part = is_head ? script->model->spec.layer_count : segment->layer,
        };
    }
}

compare_script compare_script_make(const td_model *model, tandem_tokens prompt)
{
    const td_graph *graph = &model->graph;
    uint32_t longest = (uint32_t)prompt.count + LATER_TOKENS;
    compare_script script = {
        .model = model,
        .ops = cli_calloc((size_t)graph->segment_count * TD_MAX_SEGMENT_NODES, sizeof(compare_op)),
        .pages = TD_DIV_UP(longest, TD_PAGE_TOKENS) + COMPARE_REQUESTS - 1,
        .max_tokens = TD_MAX(longest, TD_MIN(model->spec.context, USUAL_CONTEXT)),
    };
    for (const td_segment *s = graph->segments; s < graph->segments + graph->segment_count; s++) {
        for (const td_node *node = s->nodes; node < s->nodes + s->node_count; node++)
            list_node(&script, s, node);
    }
    writer w = {.script = &script, .spec = &model->spec, .prompt = prompt};
    for (size_t i = 0; i < COMPARE_STEPS; i++)
        write_step(&w, i, &script.steps[i]);
    return script;
}

void compare_script_free(compare_script *script)
{
    for (size_t i = 0; i < COMPARE_STEPS; i++)
        free(script->steps[i].table.words);
    free(script->ops);
}

void compare_add_op(const compare_script *script, const compare_step *step, const compare_op *op,
                    td_rows spare, td_op_list *list)
{
    const td_layer_spec *layer = &script->model->spec.layers[op->segment->layer];
    const td_activations *at = list->at;
    uint32_t window = layer->attention.window;
    list->max_rows =
        compare_bucket(op->segment->kind == TD_SEGMENT_HEAD ? step->outputs : step->rows);
    list->max_requests = COMPARE_REQUESTS;
    list->max_decodes = step->decodes ? compare_bucket(step->decodes) : 0;
    list->has_lone_rows = step->has_lone_rows;
    list->max_tokens = window ? TD_MIN(script->max_tokens, window) : script->max_tokens;
    list->kv_list = (op->role == COMPARE_NODE ? TD_LIST_KV : LIST_NEWER_KV) + layer->group;

    if (op->kind == TD_OP_MERGE) {
        td_add_op(list,
                  (td_op){
                      .kind = TD_OP_MERGE,
                      .list = op->role == COMPARE_MERGE_OLDER ? LIST_MERGE_OLDER : LIST_MERGE_NEWER,
                      .in = spare,
                      .out = at->rows[op->node->out],
                      .merge = {layer->attention.heads},
                  });
        return;
    }
    td_activations redirected = *at;
    if (step->is_split && op->kind == TD_OP_ATTENTION)
        redirected.rows[op->node->out] = spare;
    uint32_t index = (uint32_t)(op->node - op->segment->nodes);
    list->at = &redirected;
    td_add_nodes(list, op->segment, index, index + 1);
    list->at = at;
    if (op->kind == TD_OP_SAMPLE && !list->failed) {
        td_op *end = (td_op *)(list->ops.data + list->ops.size);
        end[-1].sample.is_steered = step->is_steered;
    }
}

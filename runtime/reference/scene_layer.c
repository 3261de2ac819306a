/* The ops are composed here, not by runtime/model. Each writes a span of its own, so that all its
 * results are still there to be judged. */
#include <math.h>

#include "reference/judge.h"
#include "reference/matrix.h"
#include "reference/scenes.h"

#define VOCAB 40U
#define EPSILON 1e-5F
#define MAX_OPS 20U

/* List 1 has the KV records. */
#define TOKEN_LIST 2U
#define SAMPLE_LIST 3U
#define ROW_LIST 4U

typedef struct builder {
    td_fixture *fixture;
    const td_layer_scene *scene;
    td_span scratch;
    td_op ops[MAX_OPS];
    size_t count;
} builder;

/* Gives the op an output of `each` rows for every row, if it has a width. */
static td_rows add(builder *b, td_op op, uint32_t each, uint32_t width)
{
    op.max_rows = b->scene->max_rows;
    op.scratch = b->scratch;
    if (width)
        op.out = td_fixture_rows(b->fixture, td_op_name(op.kind), TD_MEMORY_DEVICE,
                                 op.max_rows * each, width);
    b->ops[b->count++] = op;
    return op.out;
}

static td_span words(builder *b, const char *name, uint32_t each)
{
    return td_fixture_span(b->fixture, name, TD_MEMORY_DEVICE,
                           sizeof(uint32_t) * b->scene->max_rows * each);
}

static td_rows add_norm(builder *b, td_rows residual, td_rows delta)
{
    uint32_t width = b->scene->width;
    td_span weight = td_fixture_vector(b->fixture, "a norm", TD_MEMORY_WEIGHTS, width, 1.5F);
    return add(b, (td_op){TD_OP_NORM, .in = residual, .norm = {delta, weight, width, EPSILON}}, 1,
               width);
}

static td_rows add_matmul(builder *b, td_rows in, uint32_t cols, td_matmul_op matmul,
                          const uint32_t rows[TD_MAX_PARTS], const td_format *last_format)
{
    uint32_t width = 0, experts = matmul.expert_map.buffer ? b->scene->experts : 1;
    for (size_t i = 0; i < TD_MAX_PARTS && rows[i]; i++, matmul.part_count++) {
        bool is_last = i + 1 == TD_MAX_PARTS || !rows[i + 1];
        const td_format *format = is_last && last_format ? last_format : b->scene->format;
        td_matrix_shape shape = {rows[i], cols, experts, 0};
        matmul.parts[i].matrix = &td_fixture_matrix(b->fixture, format, shape, NULL)->matrix;
        if (b->scene->has_bias && rows[2])
            matmul.parts[i].bias =
                td_fixture_vector(b->fixture, "a bias", TD_MEMORY_WEIGHTS, rows[i], 1);
        width = matmul.gate ? rows[i] : width + rows[i];
    }
    return add(b, (td_op){TD_OP_MATMUL, .in = in, .matmul = matmul}, td_matmul_outputs(&matmul),
               width);
}

static td_rows project(builder *b, td_rows in, uint32_t cols, uint32_t rows)
{
    return add_matmul(b, in, cols, (td_matmul_op){0}, (uint32_t[TD_MAX_PARTS]){rows}, NULL);
}

static bool has(const builder *b, td_feature feature)
{
    return b->scene->features & feature;
}

/* SINK works in place, so it gets a copy. */
static td_rows add_sink(builder *b, td_rows attended)
{
    td_heads heads = b->scene->heads;
    uint32_t width = heads.count * (heads.dim + 1);
    td_rows copy = add(
        b, (td_op){TD_OP_MOVE_ROWS, .list = ROW_LIST, .in = attended, .move = {width}}, 1, width);
    td_span scores = td_fixture_vector(b->fixture, "sinks", TD_MEMORY_WEIGHTS, heads.count, 4);
    return add(b, (td_op){TD_OP_SINK, .list = ROW_LIST, .out = copy, .sink = {heads, scores}}, 0,
               0);
}

static bool has_lone_rows(const td_layer_scene *scene)
{
    for (size_t i = 0; i < TD_SCENE_REQUESTS; i++) {
        if (scene->requests[i].rows > 1)
            return false;
    }
    return true;
}

static td_rows add_attention(builder *b, td_rows normed, const td_kv_plan *plan)
{
    const td_layer_scene *s = b->scene;
    td_heads heads = s->heads;
    uint32_t queries = heads.count * heads.dim, keys = heads.kv_count * heads.dim;
    bool has_values = !has(b, TD_FEATURE_VALUES_FROM_KEYS);
    td_rows qkv = add_matmul(b, normed, s->width, (td_matmul_op){0},
                             (uint32_t[]){queries, keys, has_values ? keys : 0}, s->other_format);
    td_rope_kv_op rope = {heads, plan->pages, heads.dim, s->split_halves, .epsilon = EPSILON};
    rope.source = has_values ? TD_KV_OWN : TD_KV_FROM_KEYS;
    rope.normalises_values = has(b, TD_FEATURE_VALUE_NORM);
    rope.scales_queries = has(b, TD_FEATURE_QUERY_SCALE);
    if (s->has_qk_norms)
        rope.norm_weights =
            td_fixture_vector(b->fixture, "norms", TD_MEMORY_WEIGHTS, 2 * heads.dim, 1.5F);
    td_rows q = add(b, (td_op){TD_OP_ROPE_KV, .in = qkv, .rope_kv = rope}, 1, queries);
    td_attention_op attention = {heads, plan->pages, 1 / sqrtf((float)heads.dim), plan->max_tokens,
                                 td_kv_plan_decodes(plan)};
    if (has_lone_rows(s)) {
        uint64_t bytes = td_arrivals_bytes(s->max_rows, heads);
        attention.arrivals = td_fixture_span(b->fixture, "the arrivals", TD_MEMORY_DEVICE, bytes);
        memset(td_fixture_image(b->fixture, attention.arrivals), 0, bytes);
    }
    td_rows attended =
        add(b, (td_op){TD_OP_ATTENTION, .in = q, .attention = attention}, 1, queries + heads.count);
    if (has(b, TD_FEATURE_SINKS))
        attended = add_sink(b, attended);
    return project(b, attended, queries, s->width);
}

static td_route_op add_route(builder *b, td_rows normed)
{
    const td_layer_scene *s = b->scene;
    td_rows logits = project(b, normed, s->width, s->experts);
    td_route_op route = {s->experts, s->picks, .renormalise = true,
                         .uses_sigmoid = has(b, TD_FEATURE_SIGMOID_ROUTER)};
    route.expert_map = words(b, "the expert map", s->picks);
    route.weights = words(b, "the experts' weights", s->picks);
    if (has(b, TD_FEATURE_CHOICE_BIASES))
        route.choice_biases =
            td_fixture_vector(b->fixture, "biases", TD_MEMORY_WEIGHTS, s->experts, 0.5F);
    if (has(b, TD_FEATURE_EXPERT_SCALES))
        route.expert_scales =
            td_fixture_vector(b->fixture, "scales", TD_MEMORY_WEIGHTS, s->experts, 2);
    if (has(b, TD_FEATURE_EXPERT_GROUPS)) {
        route.groups = s->experts / 2;
        route.group_picks = TD_DIV_UP(s->picks, 2);
    }
    add(b, (td_op){TD_OP_ROUTE, .in = logits, .route = route}, 0, 0);
    return route;
}

static td_rows add_ffn(builder *b, td_rows normed)
{
    const td_layer_scene *s = b->scene;
    td_route_op route = s->experts ? add_route(b, normed) : (td_route_op){0};
    td_matmul_op up = {.expert_map = route.expert_map, .picks = s->picks}, down = up;
    up.gate = s->gate ? s->gate : TD_GATE_SILU;
    down.input_per_pick = s->experts > 0;
    td_rows hidden =
        add_matmul(b, normed, s->width, up, (uint32_t[]){s->ffn_width, s->ffn_width, 0}, NULL);
    td_rows out = add_matmul(b, hidden, s->ffn_width, down, (uint32_t[TD_MAX_PARTS]){s->width},
                             s->other_format);
    if (!s->experts)
        return out;
    td_combine_op combine = {route.weights, s->picks, s->width};
    return add(b, (td_op){TD_OP_COMBINE, .in = out, .combine = combine}, 1, s->width);
}

static void add_head(builder *b, td_rows normed, td_span slots)
{
    uint32_t width = b->scene->width;
    td_rows kept =
        add(b, (td_op){TD_OP_MOVE_ROWS, .list = ROW_LIST, .in = normed, .move = {width}}, 1, width);
    td_rows logits = project(b, kept, width, VOCAB);
    td_sample_op sample = {VOCAB, slots, words(b, "the tokens", 1)};
    add(b, (td_op){TD_OP_SAMPLE, .in = logits, .list = SAMPLE_LIST, .sample = sample}, 0, 0);
}

/* Both are generous: they only size the buffers that spans are packed into. */
static void pack(const builder *b, uint64_t scratch_bytes)
{
    const td_layer_scene *s = b->scene;
    uint64_t qkv = (uint64_t)(s->heads.count + 2 * s->heads.kv_count) * s->heads.dim;
    uint64_t ffn = (uint64_t)3 * s->ffn_width * TD_MAX(s->experts, 1);
    uint64_t row = 3 * qkv + (s->ffn_width + 8 * s->width) * (uint64_t)TD_MAX(s->picks, 1) + 256;
    td_matrix_shape all = {(uint32_t)(2 * qkv + ffn) + 256, s->width, 1, 0};
    uint64_t bytes = td_fixture_matrix_bytes(b->fixture, s->format, all);
    td_fixture_pack(b->fixture, TD_MEMORY_WEIGHTS, bytes + bytes / 2);
    td_fixture_pack(b->fixture, TD_MEMORY_DEVICE,
                    sizeof(float) * row * s->max_rows + scratch_bytes);
}

static void list_tokens(td_fixture *fixture, uint32_t count)
{
    uint32_t *tokens = td_fixture_alloc(fixture, count, sizeof(uint32_t[TD_EMBED_WORDS]));
    uint32_t *samples = td_fixture_alloc(fixture, count, sizeof(uint32_t[TD_SAMPLE_WORDS]));
    for (uint32_t i = 0; i < count; i++) {
        tokens[i * TD_EMBED_WORDS + TD_EMBED_TOKEN] = td_fixture_below(fixture, VOCAB);
        samples[i * TD_SAMPLE_WORDS + TD_SAMPLE_SLOT] = i;
    }
    td_fixture_list(fixture, TOKEN_LIST, tokens, count, TD_EMBED_WORDS);
    td_fixture_list(fixture, SAMPLE_LIST, samples, count, TD_SAMPLE_WORDS);
    td_fixture_list(fixture, ROW_LIST, NULL, count, 0);
}

void td_play_layer(td_fixture *fixture, const void *argument)
{
    const td_layer_scene *s = argument;
    td_attention_scene requests = {s->heads, s->max_rows, .banks = 2,
                                   .value_doublings = s->value_doublings};
    memcpy(requests.requests, s->requests, sizeof(s->requests));
    td_kv_plan plan = td_kv_plan_make(fixture, &requests, s->heads.dim);
    td_kv_plan_deal(fixture, &plan, NULL, false);
    list_tokens(fixture, plan.count);

    builder *b = td_fixture_alloc(fixture, 1, sizeof(*b));
    *b = (builder){fixture, s};
    uint32_t widest = TD_MAX(TD_MAX(s->width, s->ffn_width), s->heads.count * s->heads.dim);
    uint64_t scratch_bytes = td_matmul_scratch_bytes(s->max_rows * TD_MAX(s->picks, 1), widest) +
                             td_matmul_sort_bytes(s->max_rows * s->picks);
    scratch_bytes = TD_MAX(scratch_bytes, td_attention_scratch_bytes(s->max_rows, s->heads));
    scratch_bytes = TD_MAX(scratch_bytes, td_sample_scratch_bytes(s->max_rows, VOCAB));
    if (!s->is_apart)
        pack(b, scratch_bytes);
    b->scratch = td_fixture_scratch(fixture, scratch_bytes);

    td_matrix_shape shape = {VOCAB, s->width, 1, 0};
    td_embed_op embed = {&td_fixture_matrix(fixture, s->format, shape, NULL)->matrix,
                         words(b, "the slots", 1), 8};
    td_rows residual =
        add(b, (td_op){TD_OP_EMBED, .list = TOKEN_LIST, .embed = embed}, 1, s->width);
    td_rows delta = add_attention(b, add_norm(b, residual, (td_rows){0}), &plan);
    delta = add_ffn(b, add_norm(b, residual, delta));
    add_head(b, add_norm(b, residual, delta), embed.slots);
    td_judge_ops(fixture, b->ops, b->count);
}

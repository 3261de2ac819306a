/* ATTENTION, ROPE_KV and MERGE, on shuffled pages with NaN in every unused place. */
#include <math.h>
#include <stdio.h>

#include "diagnostics/conform/suite.h"
#include "reference/judge.h"
#include "reference/pool.h"

typedef struct named_attention {
    const char *name;
    td_attention_scene scene;
} named_attention;

/* Requests are {begin, end, rows}. */
/* clang-format off */
static const named_attention attentions[] = {
    /*                           heads      max_rows */
    {"one token",               {{1, 1, 64},      1, {{0, 1, 1}}}},
    {"page edges",              {{8, 4, 8},       8, {{0, 15, 1}, {0, 16, 1}, {0, 17, 1},
                                                      {0, 8, 1}, {0, 9, 1}, {0, 32, 1}}}},
    {"tile edges",              {{2, 1, 64},      8, {{0, 63, 1}, {0, 64, 1}, {0, 65, 1},
                                                      {0, 127, 1}, {0, 128, 1}, {0, 33, 1}}}},
    {"split edges",             {{9, 3, 64},      4, {{0, 255, 1}, {0, 256, 1}, {0, 257, 1}},
                                 .banks = 2}},
    {"four banks",              {{14, 2, 128},    2, {{0, 700, 1}, {0, 129, 1}}, .banks = 4}},
    {"windows",                 {{4, 1, 72},      8, {{3, 4, 1}, {15, 17, 1}, {250, 600, 1},
                                                      {512, 513, 1}, {9, 140, 1}}, .banks = 3}},
    {"windows of 128",          {{4, 2, 128},     4, {{3, 4, 1}, {15, 17, 1}, {250, 400, 1},
                                                      {64, 129, 1}}, .banks = 3}},
    {"no tokens",               {{2, 2, 64},      4, {{0, 0, 1}, {0, 5, 1}, {300, 300, 1}}}},
    {"an odd number of pairs",  {{3, 3, 6},       2, {{0, 150, 1}, {1, 33, 1}}}},
    {"the smallest head",       {{2, 1, 2},       1, {{0, 300, 1}}}},
    {"a head of 80",            {{4, 2, 80},     16, {{0, 70, 9}, {0, 37, 1}}}},
    {"a head of 96",            {{3, 1, 96},      2, {{0, 140, 1}, {0, 7, 1}}}},
    {"a head of two bands",     {{2, 1, 300},     1, {{0, 140, 1}}}},
    {"the largest head",        {{4, 1, 512},     2, {{0, 270, 1}, {0, 3, 1}}, .banks = 2}},
    {"a prompt at 512",         {{8, 1, 512},    32, {{0, 9, 1}, {0, 24, 17}}, .is_in_order = true}},
    {"a prompt of 8x512",       {{8, 1, 512},    16, {{0, 170, 5}, {0, 70, 1}}, .is_in_order = true}},
    {"a group of 16x256",       {{16, 1, 256},    8, {{0, 200, 1}, {30, 140, 5, true}}, .spoilt = 139,
                                 .is_in_order = true}},
    {"a group of 16",           {{16, 1, 64},     8, {{0, 70, 1}, {0, 21, 5}}}},
    {"uneven rows",             {{10, 5, 32},     6, {{0, 600, 1}, {0, 20, 1}, {0, 530, 1},
                                                      {0, 1, 1}, {0, 257, 1}, {0, 90, 1}}}},
    {"a batch of decodes",      {{4, 1, 64},     64, {{0, 37, 1}, {0, 3, 1}, {5, 70, 1}},
                                 .copies = 14}},
    {"short in a long context", {{4, 2, 64},      2, {{0, 5, 1}, {0, 200, 1}},
                                 .max_tokens = 32768}},
    {"a sum that only grows",   {{2, 1, 64},      1, {{0, 4000, 1}}, .query_size = 0.1F,
                                 .is_positive = true}},
    {"sums that only grow",     {{1, 1, 64},     32, {{0, 1500, 17}}, .query_size = 0.1F,
                                 .is_positive = true, .is_in_order = true}},
    {"peaked scores",           {{4, 1, 64},     32, {{0, 300, 1}, {0, 80, 20}},
                                 .query_size = 60}},
    {"scores beyond f16",       {{2, 1, 64},     32, {{0, 1, 1}, {0, 40, 17}},
                                 .query_size = 30000}},
    {"scores in steps of 8",    {{2, 1, 64},     32, {{0, 1, 1}, {0, 40, 17}},
                                 .query_size = 0x1p27F, .is_in_order = true}},
    {"a spoilt token",          {{4, 2, 64},      4, {{0, 300, 1}, {0, 140, 1}, {141, 150, 1},
                                                      {140, 141, 1}}, .spoilt = 140}},
    {"a spoilt prompt",         {{4, 2, 128},    64, {{36, 50, 40, true}, {0, 9, 1}}, .spoilt = 21,
                                 .is_in_order = true}},
    {"a whole prompt",          {{2, 1, 64},    128, {{0, 128, 128}}, .is_in_order = true}},
    {"a prompt past a tile",    {{1, 1, 64},    256, {{0, 131, 131}}, .is_in_order = true}},
    {"a later chunk",           {{4, 1, 128},    64, {{0, 205, 35}}, .banks = 3,
                                 .is_in_order = true}},
    {"a chunk in shuffled rows", {{2, 2, 64},    32, {{0, 90, 27}}}},
    {"a chunk in a window",     {{2, 1, 64},    128, {{57, 100, 70, true}}, .is_in_order = true}},
    {"a narrow window",         {{2, 1, 128},    64, {{85, 90, 40, true}}, .is_in_order = true}},
    {"chunks among decodes",    {{4, 2, 64},    128, {{0, 300, 1}, {0, 33, 33}, {0, 17, 1},
                                                      {0, 2, 2}, {0, 120, 19}, {0, 64, 16},
                                                      {20, 70, 1}},
                                 .banks = 2, .is_in_order = true}},
    {"deep decodes beside a prompt", {{4, 1, 96}, 64, {{0, 1100, 1}, {0, 3, 1}, {200, 700, 1},
                                                      {0, 170, 37}}, .is_in_order = true}},
    {"many short chunks",       {{2, 1, 64},     64, {{0, 3, 3}, {0, 20, 2}, {0, 9, 1}},
                                 .copies = 9, .is_in_order = true}},
    {"drafts deep in a text",   {{4, 1, 32},      8, {{0, 4098, 7}}, .pool_pages = 37,
                                 .is_in_order = true}},
    {"replayed",                {{4, 2, 64},     32, {{0, 280, 1}, {0, 30, 18}, {4, 9, 1}},
                                 .banks = 2, .replays = true}},
    {"decodes replayed",        {{4, 1, 128},     2, {{0, 280, 1}, {0, 3, 1}}, .replays = true}},
    {"mapped",                  {{4, 2, 64},      4, {{0, 150, 1}, {0, 20, 2}}, .is_mapped = true,
                                 .replays = true}},
    {"131072 tokens",           {{1, 1, 128},   512, {{0, 131072, 1}}, .pool_pages = 37}},
};

/* Only Q8_0 pages hold these. */
static const named_attention beyond_f16[] = {
    {"keys beyond f16",         {{2, 1, 64},     32, {{0, 300, 1}, {0, 200, 19}},
                                 .query_size = 0x1p-20F, .key_doublings = 22, .is_in_order = true}},
    {"values beyond f16",       {{4, 2, 128},    32, {{0, 300, 1}, {5, 200, 19}},
                                 .value_doublings = 30, .is_in_order = true}},
    {"wide heads beyond f16",   {{2, 1, 256},    32, {{0, 300, 1}, {5, 100, 19}},
                                 .query_size = 0x1p-20F, .key_doublings = 22, .value_doublings = 30}},
    {"both beyond f16",         {{2, 1, 64},      2, {{0, 700, 1}, {3, 30, 1}},
                                 .query_size = 0x1p-20F, .key_doublings = 22, .value_doublings = 60}},
};
/* clang-format on */

static void add_attention(conform_suite *suite, td_attention_scene scene, uint32_t kv_type,
                          const char *name)
{
    scene.heads.kv_type = kv_type;
    conform_add(suite, CONFORM_OP(TD_OP_ATTENTION) | (scene.is_mapped ? CONFORM_MAPPED : 0),
                td_play_attention, &scene, sizeof(scene), "attention/%s/%s",
                conform_kv_name(kv_type), name);
}

/* Tuned kernels are compiled for each of these sizes and groups. */
static void add_common_heads(conform_suite *suite, uint32_t kv_type)
{
    for (uint32_t dim = 64; dim <= 256; dim *= 2) {
        for (uint32_t group = 1; group <= 8; group++) {
            uint32_t kv_count = group * dim <= 256 ? 2 : 1;
            td_heads heads = {group * kv_count, kv_count, dim, kv_type};
            char name[64];
            snprintf(name, sizeof(name), "decode %ux%u", group, dim);
            add_attention(suite, (td_attention_scene){heads, 2, {{0, 141, 1}, {2, 19, 1}}}, kv_type,
                          name);
            snprintf(name, sizeof(name), "prefill %ux%u", group, dim);
            add_attention(
                suite,
                (td_attention_scene){heads, 32, {{0, 9, 1}, {0, 35, 18}}, .is_in_order = true},
                kv_type, name);
        }
    }
}

typedef struct rope_scene {
    const char *name;
    td_heads heads;
    uint32_t rotated_dim;
    float magnitude;
    bool split_halves, has_norm, is_mapped;
    bool has_extremes, normalises_values, scales_queries;
    td_kv_source source;
} rope_scene;

/* In the key of one row, and the value of another. */
static void plant_extremes(td_fixture *fixture, const td_op *op)
{
    static const float extremes[] = {65504, -65519.9F, 65520, -1e38F, 3e38F, -INFINITY, NAN};
    td_heads heads = op->rope_kv.heads;
    float *keys = (float *)td_fixture_image(fixture, op->in.span) + heads.count * heads.dim;
    float *values = keys + 2 * op->in.stride + heads.kv_count * heads.dim;
    for (size_t i = 0; i < TD_COUNT(extremes); i++)
        keys[i * heads.dim + i] = values[i * heads.dim + i] = extremes[i];
}

/* Two of the tokens are neighbours in a page, and one belongs to another pool. */
static void play_rope_kv(td_fixture *fixture, const void *argument)
{
    static const uint32_t rows[] = {2, 0, 4, 3};
    static const uint32_t places[] = {16 * 3 + 15, 16 * 6, TD_NONE, 16 * 6 + 1};
    const rope_scene *s = argument;
    uint32_t records[4][TD_KV_WORDS] = {{0}}, queries = s->heads.count * s->heads.dim;
    for (size_t i = 0; i < 4; i++) {
        float angles[TD_MAX_HEAD_DIM + 1];
        size_t floats = s->rotated_dim + s->scales_queries;
        for (size_t d = 0; d < floats; d++)
            angles[d] = td_fixture_uniform(fixture, 1);
        records[i][TD_KV_ROW] = rows[i];
        records[i][TD_KV_ANGLES_AT] = td_fixture_words(fixture, angles, floats);
        records[i][TD_KV_APPEND] = places[i];
    }
    td_fixture_list(fixture, 1, records[0], 4, TD_KV_WORDS);

    td_op op = {TD_OP_ROPE_KV, .max_rows = 8,
                .rope_kv = {s->heads, td_fixture_pages(fixture, s->heads, 7, 4), s->rotated_dim,
                            s->split_halves, .epsilon = 0.01F, s->source, s->normalises_values,
                            s->scales_queries}};
    uint32_t width = td_qkv_floats(s->heads, s->source);
    op.in = td_fixture_rows(fixture, "in", TD_MEMORY_DEVICE, 5, width);
    op.out = td_fixture_rows(fixture, "out", s->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE,
                             5, queries);
    td_fixture_fill(fixture, op.in, 5, width, s->magnitude);
    if (s->has_extremes)
        plant_extremes(fixture, &op);
    td_fixture_fill_place(fixture, &op.rope_kv.pages, s->heads, 16 * 3 + 14, false);
    if (s->has_norm)
        op.rope_kv.norm_weights =
            td_fixture_vector(fixture, "norms", TD_MEMORY_WEIGHTS,
                              (s->source == TD_KV_BORROWED ? 1 : 2) * s->heads.dim, 2);
    td_judge_ops(fixture, &op, 1);
}

typedef struct named_merge {
    const char *name;
    td_merge_scene scene;
} named_merge;

void conform_list_attention(conform_suite *suite)
{
    static const rope_scene ropes[] = {
        {"neighbouring pairs", {4, 2, 8}, 8, 2},
        {"split halves", {9, 3, 64}, 64, 2, .split_halves = true},
        {"norms", {4, 1, 128}, 128, 2, .split_halves = true, .has_norm = true},
        {"partly rotated", {2, 1, 300}, 102, 2, .split_halves = true, .has_norm = true},
        {"partly rotated pairs", {1, 1, 6}, 2, 2, .has_norm = true},
        {"not rotated", {2, 1, 80}, 0, 2},
        {"the largest head", {1, 1, 512}, 512, 2},
        {"values beyond f16", {2, 2, 16}, 16, 90000, .split_halves = true},
        {"extremes", {7, 7, 64}, 0, 2, .has_extremes = true},
        {"zeros", {2, 1, 64}, 64, 0, .has_norm = true},
        {"mapped", {4, 2, 64}, 64, 2, .is_mapped = true},
        {"a quarter of 256", {4, 1, 256}, 64, 2, .split_halves = true, .has_norm = true},
        {"normalised values", {2, 2, 256}, 256, 90000, .has_norm = true, .normalises_values = true},
        {"values from keys",
         {2, 1, 512},
         512,
         2,
         .split_halves = true,
         .has_norm = true,
         .normalises_values = true,
         .source = TD_KV_FROM_KEYS},
        {"plain values from keys", {3, 3, 10}, 6, 2, .source = TD_KV_FROM_KEYS},
        {"borrowed pages",
         {4, 2, 64},
         64,
         2,
         .has_norm = true,
         .normalises_values = true,
         .source = TD_KV_BORROWED},
        {"scaled queries", {4, 2, 128}, 128, 2, .scales_queries = true},
        {"scaled queries partly rotated",
         {2, 1, 20},
         8,
         2,
         .has_norm = true,
         .scales_queries = true},
    };
    static const named_merge merges[] = {{"odd heads", {.heads = {4, 1, 130}}},
                                         {"small heads", {.heads = {9, 3, 2}}},
                                         {"mapped", {{8, 2, 64}, true}}};

    for (uint32_t kv_type = TD_KV_F16; kv_type <= TD_KV_Q8_0; kv_type++) {
        for (size_t i = 0; i < TD_COUNT(ropes); i++) {
            rope_scene scene = ropes[i];
            scene.heads.kv_type = kv_type;
            conform_add(suite, CONFORM_OP(TD_OP_ROPE_KV) | (scene.is_mapped ? CONFORM_MAPPED : 0),
                        play_rope_kv, &scene, sizeof(scene), "rope_kv/%s/%s",
                        conform_kv_name(kv_type), scene.name);
        }
    }
    for (uint32_t kv_type = TD_KV_F16; kv_type <= TD_KV_Q8_0; kv_type++) {
        for (size_t i = 0; i < TD_COUNT(attentions); i++)
            add_attention(suite, attentions[i].scene, kv_type, attentions[i].name);
        add_common_heads(suite, kv_type);
    }
    for (size_t i = 0; i < TD_COUNT(beyond_f16); i++)
        add_attention(suite, beyond_f16[i].scene, TD_KV_Q8_0, beyond_f16[i].name);
    for (const named_merge *s = merges; s < merges + TD_COUNT(merges); s++)
        conform_add(suite, CONFORM_OP(TD_OP_MERGE) | (s->scene.is_mapped ? CONFORM_MAPPED : 0),
                    td_play_merge, &s->scene, sizeof(s->scene), "merge/%s", s->name);
}

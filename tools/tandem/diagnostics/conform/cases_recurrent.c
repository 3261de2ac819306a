/* CONV and DELTA_RULE. */
#include "diagnostics/conform/suite.h"

#define EMPTY TD_START_EMPTY
#define SNAPSHOT TD_START_SNAPSHOT

/* Runs are {rows, start}. Both ops play each of these, with small sizes. */
/* clang-format off */
static const struct {
    const char *name;
    td_recurrent_scene scene;
} batches[] = {
    {"one decode",           {{{1}}, .is_tight = true}},
    {"a first token",        {{{1, EMPTY}}, .is_tight = true}},
    {"from a snapshot",      {{{3, SNAPSHOT}}}},
    {"a batch of decodes",   {{{1}, {1, SNAPSHOT}, {1}, {1, EMPTY}}, .copies = 9, .banks = 4}},
    {"short runs",           {{{2}, {3}, {4}, {2, EMPTY}, {2, SNAPSHOT}, {5, SNAPSHOT}}, .banks = 2}},
    {"chunk edges",          {{{15}, {16, EMPTY}, {17, SNAPSHOT}, {32}, {33}, {64}, {65, EMPTY}}}},
    {"a whole prompt",       {{{300, EMPTY}}, .is_tight = true}},
    {"chunks among decodes", {{{1}, {70, SNAPSHOT}, {1}, {1, SNAPSHOT}, {19, EMPTY}, {1}},
                              .max_rows = 512, .banks = 3}},
    {"replayed",             {{{1}, {20, EMPTY}, {3, SNAPSHOT}, {1}}, .banks = 2, .replays = true}},
    {"extreme values",       {{{1}, {37}, {9, EMPTY}}, .copies = 2, .values = TD_VALUES_EXTREME}},
    {"spoilt decodes",       {{{1}}, .copies = 11, .values = TD_VALUES_SPOILT}},
    {"spoilt prompts",       {{{1}, {21}, {6, SNAPSHOT}, {3, SNAPSHOT}}, .copies = 3,
                              .values = TD_VALUES_SPOILT}},
};

static const struct {
    const char *name;
    td_conv_scene scene;
} convs[] = {
    /*                   channels taps */
    {"8192 channels",       {8192, 4, true,  {{{1}, {5, SNAPSHOT}, {1, EMPTY}}, .banks = 2}}},
    {"three taps",          {1024, 3, false, {{{1}, {2}, {19, EMPTY}, {1, SNAPSHOT}}}}},
    {"two taps",            { 131, 2, true,  {{{1}, {2}, {7, EMPTY}, {1, SNAPSHOT}}}}},
    {"one channel",         {   1, 4, false, {{{1}, {2}, {40}}, .replays = true}}},
};

/* Heads are {key_count, value_count, key_dim, value_dim, is_tiled}. */
static const struct {
    const char *name;
    td_delta_scene scene;
} rules[] = {
    {"32 heads of 128",      {{16, 32, 128, 128, true}, {{{1}}, .banks = 2, .is_tight = true}}},
    {"tiled heads of 128",   {{2, 6, 128, 128, true},   {{{1}, {9, SNAPSHOT}}, .banks = 3}}},
    {"grouped heads of 128", {{2, 4, 128, 128},         {{{1, SNAPSHOT}, {19, EMPTY}}}}},
    {"a prompt at 128",      {{1, 1, 128, 128},         {{{70}, {1}}, .replays = true}}},
    {"the largest head",     {{1, 1, 256, 256},         {{{1}, {3, SNAPSHOT}}, .banks = 3}}},
    {"the smallest head",    {{1, 3, 4, 4},             {{{1}, {40}, {2, EMPTY}}}}},
    {"odd sizes",            {{3, 9, 20, 12, true},     {{{1}, {18, SNAPSHOT}, {2, EMPTY}}}}},
    {"narrow keys",          {{2, 2, 12, 136},          {{{1}, {18}}}}},
    {"narrow values",        {{1, 2, 136, 48},          {{{1}, {18}}}}},
    {"2048 rows",            {{1, 1, 256, 4},           {{{2048}}, .is_tight = true}}},
    {"keys that are alike",  {{1, 2, 64, 32},           {{{130}, {1}}, .values = TD_VALUES_ALIKE}}},
};
/* clang-format on */

static void add_conv(conform_suite *suite, const char *name, td_conv_scene scene)
{
    conform_add(suite, CONFORM_OP(TD_OP_CONV), td_play_conv, &scene, sizeof(scene), "conv/%s",
                name);
}

static void add_rule(conform_suite *suite, const char *name, td_delta_scene scene)
{
    conform_add(suite, CONFORM_OP(TD_OP_DELTA_RULE), td_play_delta_rule, &scene, sizeof(scene),
                "delta_rule/%s", name);
}

void conform_list_recurrent(conform_suite *suite)
{
    for (size_t i = 0; i < TD_COUNT(batches); i++)
        add_conv(suite, batches[i].name, (td_conv_scene){150, 4, true, batches[i].scene});
    for (size_t i = 0; i < TD_COUNT(convs); i++)
        add_conv(suite, convs[i].name, convs[i].scene);
    for (size_t i = 0; i < TD_COUNT(batches); i++)
        add_rule(suite, batches[i].name, (td_delta_scene){{1, 3, 16, 32}, batches[i].scene});
    for (size_t i = 0; i < TD_COUNT(rules); i++)
        add_rule(suite, rules[i].name, rules[i].scene);
}

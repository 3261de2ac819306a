/* Whole layers, where a backend may fuse ops and must keep them in order. */
#include "diagnostics/conform/suite.h"

/* Requests are {begin, end, rows}. */
/* clang-format off */
static const struct {
    const char *name, *format, *other_format;
    td_layer_scene scene;
} layers[] = {
    /*                                        heads                   width  ffn  max_rows */
    {"one decode",           "Q4_K", "Q6_K", {{4, 2, 64},               256, 256,  1, {{0, 70, 1}}}},
    {"decodes",              "Q4_0", NULL,   {{4, 1, 128},               96, 160,  4,
                                              {{0, 300, 1}, {0, 1, 1}, {20, 49, 1}},
                                              .has_bias = true, .split_halves = true}},
    {"decodes in q8_0",      "Q8_0", NULL,   {{2, 1, 128, TD_KV_Q8_0},  128,  96,  8,
                                              {{0, 140, 1}, {0, 17, 1}, {0, 5, 4}},
                                              .has_qk_norms = true, .split_halves = true}},
    {"deep decodes in q8_0", "Q4_0", NULL,   {{12, 2, 96, TD_KV_Q8_0},   64,  64,  4,
                                              {{0, 1300, 1}, {130, 257, 1}, {0, 1, 1}},
                                              .has_qk_norms = true, .split_halves = true}},
    {"the widest decodes",   "Q4_0", NULL,   {{2, 1, 512},               64,  64,  2,
                                              {{0, 129, 1}, {0, 128, 1}},
                                              .features = TD_FEATURE_VALUE_NORM}},
    {"a prompt",             "F16",  NULL,   {{2, 1, 64},                64,  96, 64, {{0, 45, 45}}}},
    {"a prompt in q8_0",     "Q4_0", NULL,   {{2, 2, 64, TD_KV_Q8_0},    64,  64, 32, {{0, 50, 21}}}},
    {"a wide prompt",        "Q8_0", NULL,   {{2, 1, 32},               576,  96, 32, {{0, 19, 19}}}},
    {"quantised experts",    "Q4_0", NULL,   {{2, 1, 64},                32,  96, 64,
                                              {{0, 37, 37}, {0, 9, 1}}, .experts = 5, .picks = 3,
                                              .has_bias = true}},
    {"values beyond f16",    "Q4_0", NULL,   {{2, 2, 64, TD_KV_Q8_0},    64,  64, 32, {{0, 50, 21}},
                                              .value_doublings = 24}},
    {"chunks among decodes", "Q4_K", "Q6_K", {{4, 1, 64},               256, 256, 32,
                                              {{0, 90, 1}, {0, 40, 17}, {0, 16, 1}}}},
    {"a window",             "F16",  NULL,   {{2, 1, 256},               96,  64, 32,
                                              {{30, 50, 19, true}, {3, 23, 1}},
                                              .gate = TD_GATE_GELU, .has_qk_norms = true}},
    {"odd sizes",            "F32",  NULL,   {{6, 2, 10},                50, 172,  8,
                                              {{0, 20, 5}, {0, 33, 1}}, .has_bias = true}},
    {"spans apart",          "Q4_0", NULL,   {{2, 1, 64},                64,  96,  2,
                                              {{0, 20, 1}, {0, 33, 1}}, .is_apart = true}},
    {"experts for a decode", "Q4_0", NULL,   {{2, 1, 64},                64,  96,  1, {{0, 20, 1}},
                                              .experts = 8, .picks = 2}},
    {"experts for a prompt", "F16",  NULL,   {{2, 1, 64},                64,  32, 64,
                                              {{0, 37, 37}, {0, 9, 1}}, .experts = 5, .picks = 3}},
    {"sinks",                "F16",  NULL,   {{2, 1, 64},                64,  32, 64,
                                              {{17, 37, 37, true}, {0, 9, 1}}, .experts = 4, .picks = 2,
                                              .features = TD_FEATURE_SINKS, .gate = TD_GATE_CLAMPED,
                                              .has_bias = true}},
    {"other families",       "Q4_0", NULL,   {{2, 1, 64},                64,  96,  2,
                                              {{0, 20, 1}, {0, 33, 1}}, .experts = 8, .picks = 3,
                                              .features = ~0U, .has_qk_norms = true}},
};
/* clang-format on */

void conform_list_layers(conform_suite *suite)
{
    for (size_t i = 0; i < TD_COUNT(layers); i++) {
        td_layer_scene scene = layers[i].scene;
        scene.format = td_format_by_name(layers[i].format);
        if (layers[i].other_format)
            scene.other_format = td_format_by_name(layers[i].other_format);
        conform_add(suite, CONFORM_LAYER, td_play_layer, &scene, sizeof(scene), "layer/%s",
                    layers[i].name);
    }
}

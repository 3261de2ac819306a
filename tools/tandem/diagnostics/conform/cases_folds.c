/* The ops that a GEMV takes over from its neighbours, on grids of every shape. A grid depends on
 * the card, so each case says how many compute units the device is to be taken for. */
#include "diagnostics/conform/suite.h"

typedef struct folds_case {
    const char *name, *format;
    uint32_t compute_units;
    td_folds_scene scene;
} folds_case;

#define NEXT(rows) .next_rows = (rows)
#define PICKS(picked, count) .picks = (picked), .experts = (count)
#define BIAS .has_bias = true

/* clang-format off */
static const folds_case cases[] = {
    /*                                     units  rows  width inner */
    {"whole pairs",                "Q4_K",   64, {1, 1,   256,  256, NEXT(40), BIAS}},
    {"tiles",                      "Q4_K",   64, {1, 1,   768,  768, NEXT(50), .gate = TD_GATE_SILU}},
    {"half tiles",                 "Q4_K",   64, {1, 1,  1280,  256, NEXT(21), BIAS}},
    {"quads",                      "Q4_K",   64, {1, 1,  4352,  256, NEXT(21)}},
    {"quads with a gate",          "Q4_K",   64, {1, 1,  2304,  256, NEXT(27), BIAS, .gate = TD_GATE_GELU}},
    {"an addition by quads",       "Q4_K",   64, {1, 1,   256, 2304, NEXT(16)}},
    {"three rows",                 "Q4_K",   64, {3, 4,   768,  768, NEXT(21), BIAS}},
    {"seven rows",                 "Q4_K",   64, {7, 8,   768,  256, NEXT(40), .gate = TD_GATE_SILU}},
    {"rows apart on a large card", "Q4_K",  128, {7, 8,  1536,  256, NEXT(40)}},
    {"plain weights",              "F16",    64, {1, 1,  1056,   96, NEXT(21), BIAS}},
    {"plain weights for six rows", "F16",    64, {6, 8,   160,   32, NEXT(21), .gate = TD_GATE_SILU}},
    {"a router",                   "F32",   128, {1, 1,  2048,    0, PICKS(8, 128)}},
    {"a router with a bias",       "F32",   128, {3, 4,  1440,    0, PICKS(4, 30), BIAS}},
    {"a router for a batch",       "F32",   128, {27, 32, 1024,   0, PICKS(8, 128)}},
    {"one pick",                   "Q4_K",   64, {1, 1,    32,  256, PICKS(1, 3)}},
    {"eight picks",                "Q4_K",   64, {1, 1,    64,  768, PICKS(8, 9)}},
    {"six picks for three rows",   "Q4_K",   64, {3, 4,    96,  256, PICKS(6, 12), BIAS}},
    {"ten picks",                  "F16",    64, {2, 2,    32,   96, PICKS(10, 12), BIAS}},
    {"too many picks to fold",     "F16",    64, {1, 1,    32,   32, PICKS(17, 20)}},
};
/* clang-format on */

typedef struct lent_limits {
    td_kernel_limits *limits, own;
} lent_limits;

static void restore_limits(void *object)
{
    lent_limits *lent = object;
    *lent->limits = lent->own;
}

static void play_folds(td_fixture *fixture, const void *argument)
{
    const folds_case *c = argument;
    lent_limits *lent = td_fixture_alloc(fixture, 1, sizeof(*lent));
    *lent = (lent_limits){&fixture->dev->info.limits, fixture->dev->info.limits};
    td_fixture_own(fixture, lent, restore_limits);
    lent->limits->compute_units = c->compute_units;

    td_folds_scene scene = c->scene;
    scene.format = td_format_by_name(c->format);
    td_play_folds(fixture, &scene);
}

void conform_list_folds(conform_suite *suite)
{
    const td_device_info *info = &suite->setups[suite->setup_count - 1].info;
    if (!(info->variants & TD_VARIANT_BIT(TD_VARIANT_GEMV)))
        return;
    for (const folds_case *c = cases; c < cases + TD_COUNT(cases); c++)
        conform_add(suite, CONFORM_OP(TD_OP_MATMUL), play_folds, c, sizeof(*c), "folds/%s",
                    c->name);
}

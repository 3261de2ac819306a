#include "tuning/selftest.h"

#include <stdio.h>

#include "base/log.h"
#include "os/build.h"
#include "os/cache.h"
#include "reference/scenes.h"

#define CACHE_KIND "selftest"
#define SEED 1U
#define MAX_WIDTH 256U /* a block of any format */

typedef struct findings {
    uint32_t settled;          /* a TD_VARIANT_BIT of each variant that need not be tried again */
    char of[TD_VARIANTS][256]; /* why it failed; empty if it did not */
} findings;

/* Stops at its first failure. */
typedef struct variant_test {
    td_device *dev;
    const td_needs *needs;
    td_outcome outcome;
} variant_test;

static void play(variant_test *s, td_scene_fn *scene_fn, const void *scene, const char *what)
{
    if (s->outcome.verdict)
        return;
    td_fixture_try(s->dev, SEED, scene_fn, scene, &s->outcome);
    if (s->outcome.verdict == TD_VERDICT_SKIPPED)
        s->outcome.verdict = TD_VERDICT_RIGHT;
    if (s->outcome.verdict)
        td_error_prefix(&s->outcome.why, "with %s", what);
}

/* A variant may take only one of these sizes: a row, a few, or a batch. */
static void play_matmuls(variant_test *s)
{
    td_matmul_scene scenes[] = {
        {1, 1, {35, 18}, 2 * MAX_WIDTH, .has_bias = true, .is_packed = true},
        {3, 4, {35, 35}, MAX_WIDTH, TD_GATE_SILU, .is_packed = true},
        {19, 32, {35, 18}, MAX_WIDTH, .inputs = TD_INPUTS_FAR, .is_packed = true},
        {3, 4, {18}, MAX_WIDTH, .inputs = TD_INPUTS_SPOILT},
        {19, 32, {18}, MAX_WIDTH, .inputs = TD_INPUTS_SPOILT, .compute_units = 1},
        {130, 512, {18}, MAX_WIDTH, .compute_units = 1, .has_bias = true},
        {35, 64, {18, 18}, 2 * MAX_WIDTH, TD_GATE_SILU, .compute_units = 2, .is_packed = true},
        {9, 16, {18, 18}, MAX_WIDTH, TD_GATE_SILU, .experts = 3, .picks = 2, .is_packed = true},
    };
    size_t count = TD_COUNT(scenes) - !s->needs->projections[TD_PROJECTIONS - 1].experts;
    for (size_t format = 0; td_format_at(format); format++) {
        for (size_t i = 0; s->needs->formats >> format & 1 && i < count; i++) {
            scenes[i].formats[0] = td_format_at(format);
            play(s, td_play_matmul, &scenes[i], td_format_at(format)->name);
        }
    }
}

/* Products that are wide enough to be cut into pieces, with the ops that a GEMV takes over. */
static void play_folds(variant_test *s)
{
    const td_projection *up = &s->needs->projections[2];
    td_folds_scene dense = {
        1, 1, 9 * MAX_WIDTH, MAX_WIDTH, 18, .gate = up->gate, .format = up->formats[0]};
    play(s, td_play_folds, &dense, "a folded norm");
    if (up->experts)
        play(s, td_play_folds, &(td_folds_scene){1, 1, 4 * MAX_WIDTH, .experts = 40, .picks = 4},
             "a split router");
}

/* The model's heads, but only one group of them. */
static td_heads one_group(td_heads heads)
{
    return (td_heads){heads.count / heads.kv_count, 1, heads.dim, heads.kv_type};
}

static void play_attentions(variant_test *s, td_heads heads)
{
    const char *what = heads.kv_type == TD_KV_F16 ? "f16 pages" : "q8_0 pages";
    play(s, td_play_attention, &(td_attention_scene){heads, 2, {{0, 300, 1}, {3, 19, 1}}}, what);
    play(s, td_play_attention,
         &(td_attention_scene){heads, 32, {{0, 9, 1}, {0, 40, 19}}, .is_in_order = true}, what);
    play(s, td_play_attention,
         &(td_attention_scene){heads, 32, {{0, 9, 1}, {0, 40, 19}}, .spoilt = 30}, what);
}

static void play_layer(variant_test *s, td_heads heads)
{
    const td_projection *up = &s->needs->projections[2];
    td_layer_scene scene = {heads,
                            MAX_WIDTH,
                            MAX_WIDTH,
                            1,
                            {{0, 20, 1}},
                            .experts = up->experts ? 4 : 0,
                            .picks = up->experts ? 2 : 0,
                            .features = s->needs->features,
                            .gate = up->gate,
                            .format = up->formats[0]};
    while (scene.heads.count * scene.heads.dim % scene.format->file_block) {
        scene.heads.count *= 2;
        scene.heads.kv_count *= 2;
    }
    play(s, td_play_layer, &scene, "a layer");
}

static void play_formulas(variant_test *s)
{
    for (td_function function = 0; s->needs->functions >> function; function++) {
        td_elementwise_scene scene = {
            {function, TD_UPDATE_ADD, 259, .scale = 3}, 3, .has_other = true, .has_factor = true};
        if (s->needs->functions >> function & 1)
            play(s, td_play_elementwise, &scene, "a formula");
    }
    if (s->needs->features & TD_FEATURE_LAYER_NORM)
        play(s, td_play_layer_norm, &(td_layer_norm_scene){3, 384, 1e-12F, 5}, "an encoder");
}

/* The model's sizes of heads, but at most two groups of two. */
static td_delta_heads few_heads(td_delta_heads heads)
{
    if (!heads.key_count)
        return heads;
    uint32_t group = TD_MIN(heads.value_count / heads.key_count, 2);
    heads.key_count = TD_MIN(heads.key_count, 2);
    heads.value_count = heads.key_count * group;
    return heads;
}

/* Decodes and prompts, one of each with a NaN. */
static void play_recurrences(variant_test *s)
{
    const td_recurrent_scene batch = {{{1}, {1}, {9, TD_START_SNAPSHOT}, {2, TD_START_EMPTY}},
                                      .values = TD_VALUES_SPOILT};
    const td_recurrent_spec *delta_net = &s->needs->delta_net, *short_conv = &s->needs->short_conv;
    if (short_conv->taps)
        play(s, td_play_conv, &(td_conv_scene){MAX_WIDTH, short_conv->taps, false, batch},
             "a short convolution");
    if (!delta_net->taps)
        return;
    const td_delta_heads heads = few_heads(delta_net->heads);
    td_elementwise_scene gated_norm = {
        {TD_FUNCTION_SILU, TD_UPDATE_MULTIPLY, 2 * heads.value_dim, .scale = 1},
        3,
        .norm_heads = 2};
    play(s, td_play_conv, &(td_conv_scene){MAX_WIDTH, delta_net->taps, true, batch}, "a DeltaNet");
    play(s, td_play_delta_rule, &(td_delta_scene){heads, batch}, "a DeltaNet");
    play(s, td_play_elementwise, &gated_norm, "a DeltaNet");
}

/* A row of several slices, with every filter; and with masks and edits. */
static void play_samples(variant_test *s)
{
    const uint32_t vocab = TD_SAMPLE_SLICE + 907;
    play(s, td_play_sample,
         &(td_sample_scene){6, vocab, 0.7F, .top_k = 20, .top_p = 0.9F, .min_p = 0.1F}, "filters");
    play(s, td_play_sample, &(td_sample_scene){6, vocab, .is_steered = true}, "masks");
}

static void play_mapped(variant_test *s)
{
    td_matmul_scene scene = {1,
                             1,
                             {35},
                             MAX_WIDTH,
                             .is_mapped = true,
                             .replays = true,
                             .formats = {s->needs->projections[0].formats[0]}};
    play(s, td_play_matmul, &scene, "host memory");
}

/* All but DIRECT are tried with staging, so that a fault of that one is blamed on no other. */
static td_outcome examine(td_device_info info, const td_needs *needs, td_variant variant,
                          bool *has_hung)
{
    td_variant_isolate(&info, variant);
    info.variants &= TD_VARIANT_BIT(variant);
    variant_test s = {.needs = needs};
    if (td_trial_open(&info, &s.dev, &s.outcome.why)) {
        s.outcome.verdict = TD_VERDICT_ERROR;
        return s.outcome;
    }
    td_op_kind op = td_variant_traits_of(variant)->op;
    bool is_general = op == TD_OP_KINDS && variant != TD_VARIANT_DIRECT;
    if (is_general || op == TD_OP_MATMUL)
        play_matmuls(&s);
    if (variant == TD_VARIANT_GEMV)
        play_folds(&s);
    for (uint32_t i = 0; i < needs->head_shapes; i++) {
        if (is_general || op == TD_OP_ATTENTION)
            play_attentions(&s, one_group(needs->heads[i]));
        if (variant != TD_VARIANT_DIRECT)
            play_layer(&s, one_group(needs->heads[i]));
    }
    if (variant == TD_VARIANT_PORTABLE) { /* no variant has these ops */
        play(&s, td_play_merge, &(td_merge_scene){.heads = {4, 1, 130}}, "two parts of a context");
        play_samples(&s);
        play_formulas(&s);
        play_recurrences(&s);
    }
    if (variant == TD_VARIANT_PORTABLE || variant == TD_VARIANT_DIRECT)
        play_mapped(&s);
    *has_hung = s.dev->is_hung;
    td_device_close(s.dev);
    return s.outcome;
}

static uint32_t unsettled(const td_device_info *info, const findings *found)
{
    return (info->variants | TD_VARIANT_BIT(TD_VARIANT_PORTABLE)) & ~found->settled;
}

static tandem_status refuse_device(const td_device_info *info, const td_outcome *portable,
                                   tandem_error *err)
{
    td_device_id id = td_device_id_of(info);
    if (portable->verdict == TD_VERDICT_WRONG)
        return td_fail(err, TANDEM_E_DEVICE,
                       "%s (%s; %s) computes wrong numbers: %s; update its driver or use "
                       "another " TD_PARAM(device) ", and see `tandem conform --device %s`",
                       id.text, info->name, info->driver, portable->why.message, id.text);
    return td_fail(err, portable->why.status, "the self-test of %s failed: %s", id.text,
                   portable->why.message);
}

/* A call that failed may work next time, as when memory was short, so it settles nothing. A kernel
 * that hangs is never tried again; but it may still be running, so the device is given up for now.
 */
static tandem_status examine_all(const td_device_info *info, const td_needs *needs, uint64_t key,
                                 findings *found, tandem_error *err)
{
    for (td_variant variant = TD_VARIANT_PORTABLE; variant < TD_VARIANTS; variant++) {
        if (!(unsettled(info, found) & TD_VARIANT_BIT(variant)))
            continue;
        bool has_hung = false;
        td_outcome outcome = examine(*info, needs, variant, &has_hung);
        if (outcome.verdict && variant == TD_VARIANT_PORTABLE)
            return refuse_device(info, &outcome, err);
        snprintf(found->of[variant], sizeof(found->of[variant]), "%s",
                 outcome.verdict ? outcome.why.message : "");
        if (outcome.verdict == TD_VERDICT_ERROR && !has_hung)
            continue;
        found->settled |= TD_VARIANT_BIT(variant);
        td_cache_store(CACHE_KIND, key, found, sizeof(*found));
        if (has_hung)
            return td_fail(err, TANDEM_E_DEVICE_LOST,
                           "the self-test of the \"%s\" kernels failed: %s; start again, and they "
                           "are left out",
                           td_variant_traits_of(variant)->name, outcome.why.message);
    }
    return TANDEM_OK;
}

/* Each variant is tried alone, so its verdict holds whatever others there are. */
static uint64_t key_of(const td_device_info *info, const td_needs *needs)
{
    td_device_info plain = *info;
    plain.variants = 0;
    const td_projection *up = &needs->projections[2];
    const td_delta_heads delta = few_heads(needs->delta_net.heads);
    const uint64_t numbers[] = {td_build_hash(),        needs->formats,        up->gate,
                                up->experts > 0,        needs->features,       needs->functions,
                                needs->short_conv.taps, needs->delta_net.taps, delta.key_count,
                                delta.value_count,      delta.key_dim,         delta.value_dim,
                                delta.is_tiled};
    uint64_t hash = td_hash_bytes(td_device_hash(&plain), numbers, sizeof(numbers));
    for (uint32_t i = 0; i < needs->head_shapes; i++) {
        td_heads heads = one_group(needs->heads[i]);
        hash = td_hash_bytes(hash, &heads, sizeof(heads));
    }
    return hash;
}

static void load_findings(uint64_t key, findings *found)
{
    size_t size;
    void *stored = td_cache_load(CACHE_KIND, key, &size);
    if (stored && size == sizeof(*found))
        memcpy(found, stored, size);
    td_free(stored);
}

static void distrust(td_device_info *info, td_variant variant)
{
    info->variants &= ~TD_VARIANT_BIT(variant);
    for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
        if (info->tuning.matmul[i] == variant + 1)
            info->tuning.matmul[i] = 0;
        if (info->tuning.attention[i] == variant + 1)
            info->tuning.attention[i] = 0;
    }
}

tandem_status td_selftest(td_device_info *info, const td_needs *needs, bool may_run,
                          const tandem_engine_params *params, tandem_error *err)
{
    uint64_t key = key_of(info, needs);
    td_device_id id = td_device_id_of(info);
    findings found = {0};
    load_findings(key, &found);
    if (may_run && unsettled(info, &found)) {
        td_log(params, TANDEM_LOG_INFO, "checking the kernels of %s, once for this driver",
               id.text);
        TD_TRY(examine_all(info, needs, key, &found, err));
    }
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++) {
        if (!found.of[variant][0] || !(info->variants & TD_VARIANT_BIT(variant)))
            continue;
        distrust(info, variant);
        td_log(params, TANDEM_LOG_WARNING,
               "%s: the \"%s\" kernels failed their self-test, so slower ones are used: %.255s",
               id.text, td_variant_traits_of(variant)->name, found.of[variant]);
    }
    return TANDEM_OK;
}

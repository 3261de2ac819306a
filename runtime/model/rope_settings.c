#include "model/rope_settings.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model/keys.h"
#include "model/rope.h"

#define DEFAULT_THETA 10000
#define YARN_FAST_TURNS 32
#define YARN_SLOW_TURNS 1

/* A GGUF holds llama3's and LongRoPE's divisors as tensors. */
#define DIVISORS "rope_freqs.weight"
#define SHORT_DIVISORS "rope_factors_short.weight"
#define LONG_DIVISORS "rope_factors_long.weight"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define SHARE "partial_rotary_factor"

/* Layers with a window may have a RoPE of their own. */
enum {
    FULL_ROPE,
    WINDOW_ROPE
};

/* One RoPE, while it is being read. */
typedef struct draft {
    td_scaling scaling;
    td_divisors divisors[2];
    bool has_long_set;
    double magnitude;
    double share; /* "partial_rotary_factor" */
} draft;

static bool is(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

bool td_rope_owns_tensor(const char *name)
{
    return is(name, DIVISORS) || is(name, SHORT_DIVISORS) || is(name, LONG_DIVISORS) ||
           strstr(name, "rotary_emb");
}

static draft unscaled(const td_spec *spec, const td_rope *rope, double theta)
{
    return (draft){.scaling = {rope->rotated_dim, theta, .factor = 1, .context = spec->context},
                   .divisors = {td_divisors_linear(1)},
                   .magnitude = 1};
}

static void finish(td_settings *s, const draft *d, td_spec *spec, td_rope *rope)
{
    for (size_t set = 0; set < 2; set++) {
        td_rope_frequencies(&d->scaling, &d->divisors[set && d->has_long_set],
                            rope->frequencies[set]);
        for (uint32_t i = 0; i < d->scaling.rotated_dim / 2; i++) {
            if (!isfinite(rope->frequencies[set][i] * (float)TD_MAX_CONTEXT))
                td_settings_fail(s, TANDEM_E_FORMAT, "the RoPE base and factors give no angles");
        }
    }
    if (d->has_long_set)
        spec->short_context = (uint32_t)d->scaling.context;
    rope->magnitude = (float)d->magnitude;
}

static void refuse_kind(td_settings *s, const char *key, const char *kind)
{
    td_settings_fail(
        s, TANDEM_E_UNSUPPORTED,
        "\"%s\": the RoPE scaling \"%s\" is not supported; use a model with none, linear, "
        "llama3, yarn or longrope",
        key, kind);
}

/* At 1 every pair would turn alike, and below that the slow pairs would be the fast ones. */
static double read_theta(td_settings *s, const char *key, double fallback)
{
    double theta = td_settings_positive(s, key, fallback);
    if (theta <= 1)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be above 1", key);
    return theta;
}

static double yarn_magnitude(double factor, double slope)
{
    return factor > 1 ? 1 + 0.1 * slope * log(factor) : 1;
}

/* Qwen's models get their long context from a YaRN setting that the user adds, and that leaves
 * the stated context as it was. */
static void apply_yarn(draft *d, bool whole_pairs, td_spec *spec)
{
    d->divisors[0] = td_divisors_yarn(&d->scaling, whole_pairs);
    double stretched = fmin(d->scaling.context * d->scaling.factor, TD_MAX_CONTEXT);
    spec->context = TD_MAX(spec->context, (uint32_t)stretched);
}

static void read_llama3(td_settings *s, draft *d)
{
    d->scaling.factor = td_settings_positive(s, "factor", TD_REQUIRED);
    d->scaling.slow_turns = td_settings_positive(s, "low_freq_factor", TD_REQUIRED);
    d->scaling.fast_turns = td_settings_positive(s, "high_freq_factor", TD_REQUIRED);
    if (d->scaling.fast_turns < d->scaling.slow_turns)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"high_freq_factor\" is below \"low_freq_factor\"");
    d->divisors[0] = td_divisors_llama3(&d->scaling);
}

static void read_yarn(td_settings *s, draft *d, td_spec *spec)
{
    double factor = td_settings_positive(s, "factor", spec->context / d->scaling.context);
    d->scaling.factor = factor;
    d->scaling.slow_turns = td_settings_positive(s, "beta_slow", YARN_SLOW_TURNS);
    d->scaling.fast_turns = td_settings_positive(s, "beta_fast", YARN_FAST_TURNS);
    if (d->scaling.fast_turns < d->scaling.slow_turns)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"beta_fast\" is below \"beta_slow\"");
    apply_yarn(d, td_settings_flag(s, "truncate", true), spec);

    double magnitude = yarn_magnitude(factor, 1);
    double slope = td_settings_optional(s, "mscale", 0);
    double common_slope = td_settings_optional(s, "mscale_all_dim", 0);
    if (slope > 0 && common_slope > 0)
        magnitude = yarn_magnitude(factor, slope) / yarn_magnitude(factor, common_slope);
    d->magnitude = td_settings_positive(s, "attention_factor", magnitude);
}

static void read_divisor_list(td_settings *s, const char *key, uint32_t pairs, td_divisors *out)
{
    const json_t *list = td_settings_nested(s, key, JSON_ARRAY);
    for (uint32_t i = 0; i < pairs; i++) {
        double value = json_number_value(json_array_get(list, i));
        bool is_valid = json_array_size(list) == pairs && value >= FLT_MIN && value <= FLT_MAX;
        if (!is_valid)
            td_settings_fail(s, TANDEM_E_FORMAT,
                             "\"%s\" must hold %u positive numbers, one for each pair of a head's "
                             "dimensions that \"partial_rotary_factor\" leaves to turn",
                             key, pairs);
        out->of[i] = is_valid ? (float)value : 1;
    }
}

static void read_longrope(td_settings *s, draft *d, const td_spec *spec)
{
    d->has_long_set = true;
    read_divisor_list(s, "short_factor", d->scaling.rotated_dim / 2, &d->divisors[0]);
    read_divisor_list(s, "long_factor", d->scaling.rotated_dim / 2, &d->divisors[1]);
    double factor = td_settings_positive(s, "factor", spec->context / d->scaling.context);
    d->magnitude = td_settings_positive(
        s, "attention_factor", factor > 1 ? sqrt(1 + log(factor) / log(d->scaling.context)) : 1);
}

/* Pairs are formed across the whole head, but only the first of them turn. */
static void read_proportional(td_settings *s, draft *d)
{
    d->divisors[0] = td_divisors_linear(td_settings_positive(s, "factor", 1));
    uint32_t pairs = d->scaling.rotated_dim / 2;
    for (uint32_t i = (uint32_t)(d->share * pairs); i < pairs; i++)
        d->divisors[0].of[i] = INFINITY;
}

static void grow_queries(const draft *d, double growth, td_rope *rope)
{
    rope->query_growth = (float)growth;
    rope->query_period = growth > 0 ? (uint32_t)fmax(d->scaling.context, 1) : 0;
}

static void read_hf_scaling(td_settings *s, const td_family *family, draft *d, td_spec *spec)
{
    const char *key =
        td_settings_has(s, "type") && !td_settings_has(s, "rope_type") ? "type" : "rope_type";
    bool has_factors = td_settings_has(s, "factor") || td_settings_has(s, "long_factor");
    const char *kind = td_settings_text(s, key, has_factors ? NULL : "default");

    /* "su" is LongRoPE's first name. */
    if (is(kind, "longrope") || is(kind, "su") ||
        (is(kind, "yarn") && family->misnames_longrope && td_settings_has(s, "long_factor")))
        read_longrope(s, d, spec);
    else if (is(kind, "yarn"))
        read_yarn(s, d, spec);
    else if (is(kind, "llama3"))
        read_llama3(s, d);
    else if (is(kind, "linear"))
        d->divisors[0] = td_divisors_linear(td_settings_positive(s, "factor", TD_REQUIRED));
    else if (is(kind, "proportional"))
        read_proportional(s, d);
    else if (!is(kind, "default"))
        refuse_kind(s, key, kind);
}

/* A nested object of settings, which may be absent. */
typedef struct section {
    const char *key;
    const json_t *object;
} section;

/* Messages about a section's settings name it after the file. */
typedef struct scope {
    td_settings s;
    char path[sizeof(td_path) + 32];
} scope;

static td_settings *enter(scope *inner, const td_settings *outer, section nested)
{
    snprintf(inner->path, sizeof(inner->path), "%s, in \"%s\"", outer->path, nested.key);
    inner->s = (td_settings){nested.object, inner->path, outer->status, outer->err};
    return &inner->s;
}

static section find_section(td_settings *s, const char *key)
{
    return (section){key, td_settings_nested(s, key, JSON_OBJECT)};
}

/* The last of the sections that states a share of the head counts. */
static double read_share(td_config *c, section first, section last)
{
    double share = td_settings_positive(&c->s, SHARE, 1);
    scope inner;
    share = td_settings_positive(enter(&inner, &c->s, first), SHARE, share);
    c->s.status = inner.s.status;
    share = td_settings_positive(enter(&inner, &c->s, last), SHARE, share);
    c->s.status = inner.s.status;
    return share;
}

static uint32_t read_rotated_dim(td_config *c, section nested, double share, uint32_t head_dim)
{
    const char *kind = json_string_value(json_object_get(nested.object, "rope_type"));
    bool spans_head = kind && is(kind, "proportional");
    uint32_t rotated_dim = spans_head ? head_dim : (uint32_t)(head_dim * fmin(share, 1));
    if (share != 1 && !spans_head && !c->family->rotates_partly)
        td_settings_fail(
            &c->s, TANDEM_E_UNSUPPORTED,
            "\"%s\" is not supported in a %s model, unless \"rope_type\" is proportional", SHARE,
            c->family->hf_name);
    if (share > 1 || rotated_dim == 0 || rotated_dim % 2)
        td_settings_fail(&c->s, TANDEM_E_FORMAT,
                         "\"%s\" must give an even part of the head size of %u", SHARE, head_dim);
    return rotated_dim;
}

/* The head size of the layers that have one of the RoPEs. */
static uint32_t head_dim_of(const td_spec *spec, uint32_t rope)
{
    for (const td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count;
         layer++) {
        if (td_attends(layer) && (layer->attention.window > 0) == (rope == WINDOW_ROPE))
            return layer->attention.heads.dim;
    }
    return spec->layers[0].attention.heads.dim;
}

static void read_hf_rope(td_config *c, section nested, double theta, double share, td_spec *spec,
                         uint32_t index)
{
    td_rope *rope = &spec->ropes[index];
    *rope = (td_rope){.rotated_dim = read_rotated_dim(c, nested, share, head_dim_of(spec, index)),
                      .split_halves = true};

    /* One that stands beside the object overrides its own, unless the model has two RoPEs. */
    uint32_t outer_context = 0;
    if (spec->rope_count == 1)
        outer_context = td_settings_count(&c->s, ORIGINAL_CONTEXT, 0, 2, TD_MAX_CONTEXT);
    scope inner;
    td_settings *s = enter(&inner, &c->s, nested);
    draft d = unscaled(spec, rope, read_theta(s, "rope_theta", theta));
    d.share = fmin(share, 1);
    d.scaling.context =
        outer_context ? outer_context
                      : td_settings_count(s, ORIGINAL_CONTEXT, spec->context, 2, TD_MAX_CONTEXT);
    read_hf_scaling(s, c->family, &d, spec);
    if (c->family->grows_queries)
        grow_queries(&d, td_settings_optional(s, "llama_4_scaling_beta", 0), rope);
    td_keys_check_rope(s, c->family);
    finish(s, &d, spec, rope);
    c->s.status = s->status;
}

/* `transformers` 5 writes "rope_parameters", by kind of layer if they differ. A "rope_scaling" that
 * a user adds to such a file replaces the scaling, and keeps the base. */
static void read_hf(td_config *c, td_spec *spec)
{
    section scaling = find_section(&c->s, "rope_scaling");
    section parameters = find_section(&c->s, "rope_parameters");
    double theta = read_theta(&c->s, "rope_theta", DEFAULT_THETA);

    scope inner;
    td_settings *s = enter(&inner, &c->s, parameters);
    section full = find_section(s, "full_attention"),
            sliding = find_section(s, "sliding_attention");
    if (spec->rope_count > WINDOW_ROPE && json_object_size(parameters.object) && !full.object &&
        !sliding.object)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"full_attention\" is missing, and a %s model has a RoPE for each kind "
                         "of layer",
                         c->family->hf_name);
    if (full.object)
        s->object = (parameters = full).object;
    theta = read_theta(s, "rope_theta", theta);
    c->s.status = s->status;
    if (!json_object_size(scaling.object))
        scaling = parameters;

    if (sliding.object)
        spec->rope_count = 2;
    read_hf_rope(c, scaling, theta, read_share(c, parameters, scaling), spec, FULL_ROPE);
    if (spec->rope_count == 1)
        return;
    theta = read_theta(&c->s, "rope_local_base_freq", DEFAULT_THETA);
    read_hf_rope(c, sliding, theta, read_share(c, sliding, sliding), spec, WINDOW_ROPE);
}

/* Multiplies `divisors` by a tensor's. False if there is no such tensor. */
static bool apply_tensor(td_config *c, const char *name, uint32_t pairs, td_divisors *divisors)
{
    const td_tensor *tensor = td_checkpoint_find(c->checkpoint, name);
    if (!tensor || c->s.status)
        return tensor != NULL;
    float values[TD_MAX_HEAD_DIM / 2] = {0};
    if (tensor->format && tensor->shape[0] == pairs && tensor->shape[1] == 1)
        c->s.status = td_tensor_read_floats(tensor, values, c->s.err);
    for (uint32_t i = 0; i < pairs; i++) {
        if (values[i] >= FLT_MIN && values[i] <= FLT_MAX)
            divisors->of[i] *= values[i];
        else
            td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s must hold %u positive numbers",
                             name, pairs);
    }
    return true;
}

static void read_gguf_scaling(td_config *c, draft *d, td_spec *spec)
{
    uint32_t pairs = d->scaling.rotated_dim / 2;
    td_key_name key = td_gguf_key(c, "rope.scaling.type");
    const char *kind = td_settings_text(&c->s, key.text, "linear");
    d->scaling.factor =
        td_gguf_positive(c, "rope.scaling.factor", td_gguf_positive(c, "rope.scale_linear", 1));
    bool has_long_set = td_checkpoint_find(c->checkpoint, LONG_DIVISORS);
    d->scaling.context = fmin(td_gguf_positive(c, "rope.scaling.original_context_length",
                                               has_long_set ? TD_REQUIRED : (double)spec->context),
                              TD_MAX_CONTEXT);
    if (is(kind, "yarn")) {
        d->scaling.factor = td_gguf_positive(c, "rope.scaling.factor", TD_REQUIRED);
        d->scaling.slow_turns = td_gguf_positive(c, "rope.scaling.yarn_beta_slow", YARN_SLOW_TURNS);
        d->scaling.fast_turns = td_gguf_positive(c, "rope.scaling.yarn_beta_fast", YARN_FAST_TURNS);
        double slope = td_gguf_positive(c, "rope.scaling.yarn_log_multiplier", 0);
        d->magnitude = td_gguf_positive(c, "rope.scaling.yarn_attn_factor",
                                        yarn_magnitude(d->scaling.factor, 1) /
                                            yarn_magnitude(d->scaling.factor, slope));
        td_key_name rounds = td_gguf_key(c, "rope.scaling.yarn_truncate");
        apply_yarn(d, td_settings_flag(&c->s, rounds.text, !c->family->has_unrounded_yarn), spec);
    } else if (is(kind, "linear")) {
        d->divisors[0] = td_divisors_linear(d->scaling.factor);
    } else if (!is(kind, "none") && !is(kind, "longrope")) {
        refuse_kind(&c->s, key.text, kind);
    }
    d->magnitude *= td_gguf_positive(c, "rope.scaling.attn_factor", 1);

    apply_tensor(c, DIVISORS, pairs, &d->divisors[0]);
    d->divisors[1] = d->divisors[0];
    bool has_short = apply_tensor(c, SHORT_DIVISORS, pairs, &d->divisors[0]);
    d->has_long_set = apply_tensor(c, LONG_DIVISORS, pairs, &d->divisors[1]);
    if (has_short != d->has_long_set || (is(kind, "longrope") && !has_short))
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s is missing, and LongRoPE needs it",
                         has_short ? LONG_DIVISORS : SHORT_DIVISORS);
}

static td_rope read_gguf_shape(td_config *c, const char *suffix, uint32_t head_dim)
{
    td_key_name key = td_gguf_key(c, suffix);
    uint32_t rotated_dim = td_settings_count(&c->s, key.text, head_dim, 2, TD_MAX_HEAD_DIM);
    if (rotated_dim % 2)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" must be even", key.text);

    /* Without a stated head size, this alone shows a wrong number of heads. */
    if (rotated_dim > head_dim || (rotated_dim < head_dim && !c->family->rotates_partly))
        td_settings_fail(&c->s, TANDEM_E_FORMAT,
                         "\"%s\" is %u, though with \"%s\" the head size is %u", key.text,
                         rotated_dim, td_config_key(c, TD_KEY_HEADS).text, head_dim);
    return (td_rope){.rotated_dim = rotated_dim, .split_halves = !c->family->gguf_interleaves};
}

static void read_gguf(td_config *c, td_spec *spec)
{
    td_rope *full = &spec->ropes[FULL_ROPE], *window = &spec->ropes[WINDOW_ROPE];
    *full = read_gguf_shape(c, "rope.dimension_count", head_dim_of(spec, FULL_ROPE));
    double theta = read_theta(&c->s, td_gguf_key(c, "rope.freq_base").text, DEFAULT_THETA);
    draft d = unscaled(spec, full, theta);
    read_gguf_scaling(c, &d, spec);
    if (c->family->grows_queries)
        grow_queries(&d, td_gguf_positive(c, "attention.temperature_scale", 0), full);
    finish(&c->s, &d, spec, full);
    if (spec->rope_count == 1)
        return;
    *window = read_gguf_shape(c, "rope.dimension_count_swa", head_dim_of(spec, WINDOW_ROPE));
    theta = read_theta(&c->s, td_gguf_key(c, "rope.freq_base_swa").text, DEFAULT_THETA);
    d = unscaled(spec, window, theta);
    finish(&c->s, &d, spec, window);
}

void td_rope_read(td_config *config, td_spec *spec)
{
    spec->rope_count = config->family->has_window_rope ? 2 : 1;
    if (config->is_gguf)
        read_gguf(config, spec);
    else
        read_hf(config, spec);

    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_attention_spec *attention = &spec->layers[layer].attention;
        if (attention->rope != TD_NO_ROPE)
            attention->rope =
                attention->window && spec->rope_count > WINDOW_ROPE ? WINDOW_ROPE : FULL_ROPE;
    }
}

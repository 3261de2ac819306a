#include "model/rope_settings.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "model/rope.h"

#define DEFAULT_THETA 10000
#define YARN_FAST_TURNS 32
#define YARN_SLOW_TURNS 1

/* A GGUF holds llama3's and LongRoPE's divisors as tensors. */
#define DIVISORS "rope_freqs.weight"
#define SHORT_DIVISORS "rope_factors_short.weight"
#define LONG_DIVISORS "rope_factors_long.weight"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

/* One RoPE, while it is being read. */
typedef struct draft {
    td_scaling scaling;
    td_divisors divisors[2];
    bool has_long_set;
    double magnitude;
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

static draft unscaled(const td_spec *spec, double theta)
{
    return (draft){.scaling = {spec->rotated_dim, theta, 1, spec->context},
                   .divisors = {td_divisors_linear(1)},
                   .magnitude = 1};
}

static void finish(td_settings *s, const draft *d, td_rope *rope)
{
    for (size_t set = 0; set <= d->has_long_set; set++) {
        td_rope_frequencies(&d->scaling, &d->divisors[set], rope->frequencies[set]);
        for (uint32_t i = 0; i < d->scaling.rotated_dim / 2; i++) {
            if (!isfinite(rope->frequencies[set][i] * (float)TD_MAX_CONTEXT))
                td_settings_fail(s, TANDEM_E_FORMAT, "the RoPE base and factors give no angles");
        }
    }
    rope->short_context = d->has_long_set ? (uint32_t)d->scaling.context : 0;
    rope->magnitude = (float)d->magnitude;
}

static void refuse_kind(td_settings *s, const char *kind)
{
    td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                     "the RoPE scaling \"%s\" is not supported; use a model with none, linear, "
                     "llama3, yarn or longrope",
                     kind);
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
    d->divisors[0] = td_divisors_llama3(&d->scaling);
}

static void read_yarn(td_settings *s, draft *d, td_spec *spec)
{
    double factor = td_settings_positive(s, "factor", spec->context / d->scaling.context);
    d->scaling.factor = factor;
    d->scaling.slow_turns = td_settings_positive(s, "beta_slow", YARN_SLOW_TURNS);
    d->scaling.fast_turns = td_settings_positive(s, "beta_fast", YARN_FAST_TURNS);
    apply_yarn(d, td_settings_flag(s, "truncate", true), spec);

    double magnitude = yarn_magnitude(factor, 1);
    if (td_settings_has(s, "mscale") && td_settings_has(s, "mscale_all_dim"))
        magnitude = yarn_magnitude(factor, td_settings_positive(s, "mscale", 1)) /
                    yarn_magnitude(factor, td_settings_positive(s, "mscale_all_dim", 1));
    d->magnitude = td_settings_positive(s, "attention_factor", magnitude);
}

static void read_divisor_list(td_settings *s, const char *key, uint32_t pairs, td_divisors *out)
{
    const json_t *list = td_settings_nested(s, key, JSON_ARRAY);
    for (uint32_t i = 0; i < pairs; i++) {
        double value = json_number_value(json_array_get(list, i));
        bool is_valid = json_array_size(list) == pairs && value >= FLT_MIN && value <= FLT_MAX;
        if (!is_valid)
            td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must hold %u positive numbers", key,
                             pairs);
        out->of[i] = is_valid ? (float)value : 1;
    }
}

static void read_longrope(td_settings *s, draft *d, const td_spec *spec)
{
    d->has_long_set = true;
    read_divisor_list(s, "short_factor", spec->rotated_dim / 2, &d->divisors[0]);
    read_divisor_list(s, "long_factor", spec->rotated_dim / 2, &d->divisors[1]);
    double factor = td_settings_positive(s, "factor", spec->context / d->scaling.context);
    d->magnitude = td_settings_positive(
        s, "attention_factor", factor > 1 ? sqrt(1 + log(factor) / log(d->scaling.context)) : 1);
}

/* `parameters` is "rope_scaling", "rope_parameters" or a part of that, or NULL. */
static void read_hf_rope(td_config *c, const json_t *parameters, double theta, td_spec *spec,
                         td_rope *rope)
{
    td_settings *s = &c->s;
    const json_t *config = s->object;
    uint32_t outer_context = td_settings_count(s, ORIGINAL_CONTEXT, 0, 2, TD_MAX_CONTEXT);
    s->object = parameters;
    draft d = unscaled(spec, td_settings_positive(s, "rope_theta", theta));
    d.scaling.context =
        outer_context ? outer_context
                      : td_settings_count(s, ORIGINAL_CONTEXT, spec->context, 2, TD_MAX_CONTEXT);

    /* Phi-3's first configurations call LongRoPE "su" or "yarn". */
    const char *kind = td_settings_text(s, "rope_type", td_settings_text(s, "type", "default"));
    if (is(kind, "longrope") || is(kind, "su") ||
        (is(kind, "yarn") && td_settings_has(s, "long_factor")))
        read_longrope(s, &d, spec);
    else if (is(kind, "yarn"))
        read_yarn(s, &d, spec);
    else if (is(kind, "llama3"))
        read_llama3(s, &d);
    else if (is(kind, "linear"))
        d.divisors[0] = td_divisors_linear(td_settings_positive(s, "factor", TD_REQUIRED));
    else if (!is(kind, "default"))
        refuse_kind(s, kind);
    finish(s, &d, rope);
    s->object = config;
}

/* A setting of one nested object, or else `fallback`. */
static double positive_in(td_settings *s, const json_t *object, const char *key, double fallback)
{
    const json_t *outer = s->object;
    s->object = object;
    double value = td_settings_positive(s, key, fallback);
    s->object = outer;
    return value;
}

static void read_rotated_dim(td_config *c, const json_t *parameters, td_spec *spec)
{
    const char *key = "partial_rotary_factor";
    double share = positive_in(&c->s, parameters, key, td_settings_positive(&c->s, key, 1));
    spec->rotated_dim = (uint32_t)(spec->heads.dim * fmin(share, 1));
    if (share != 1 && !c->family->rotates_partly)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED, "\"%s\" is not supported in a %s model", key,
                         c->family->hf_name);
    if (share > 1 || spec->rotated_dim == 0 || spec->rotated_dim % 2)
        td_settings_fail(&c->s, TANDEM_E_FORMAT,
                         "\"%s\" must give an even part of the head size of %u", key,
                         spec->heads.dim);
}

static void read_hf(td_config *c, td_spec *spec)
{
    td_settings *s = &c->s;
    const json_t *config = s->object;
    const json_t *scaling = td_settings_nested(s, "rope_scaling", JSON_OBJECT);
    const json_t *parameters = td_settings_nested(s, "rope_parameters", JSON_OBJECT);
    s->object = parameters;
    const json_t *full = td_settings_nested(s, "full_attention", JSON_OBJECT);
    const json_t *sliding = td_settings_nested(s, "sliding_attention", JSON_OBJECT);
    s->object = config;
    if (full)
        parameters = full;
    if (!json_object_size(scaling))
        scaling = parameters;

    spec->split_halves = true;
    spec->has_window_rope |= sliding != NULL;
    read_rotated_dim(c, scaling, spec);
    double theta = positive_in(s, parameters, "rope_theta",
                               td_settings_positive(s, "rope_theta", DEFAULT_THETA));
    read_hf_rope(c, scaling, theta, spec, &spec->ropes[0]);
    if (spec->has_window_rope)
        read_hf_rope(c, sliding, td_settings_positive(s, "rope_local_base_freq", DEFAULT_THETA),
                     spec, &spec->ropes[1]);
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
    uint32_t pairs = spec->rotated_dim / 2;
    const char *kind = td_settings_text(&c->s, td_gguf_key(c, "rope.scaling.type").text, "linear");
    d->scaling.factor =
        td_gguf_positive(c, "rope.scaling.factor", td_gguf_positive(c, "rope.scale_linear", 1));
    d->scaling.context = fmin(
        td_gguf_positive(c, "rope.scaling.original_context_length", spec->context), TD_MAX_CONTEXT);
    if (is(kind, "yarn")) {
        d->scaling.slow_turns = td_gguf_positive(c, "rope.scaling.yarn_beta_slow", YARN_SLOW_TURNS);
        d->scaling.fast_turns = td_gguf_positive(c, "rope.scaling.yarn_beta_fast", YARN_FAST_TURNS);
        d->magnitude = td_gguf_positive(c, "rope.scaling.yarn_attn_factor",
                                        yarn_magnitude(d->scaling.factor, 1));
        apply_yarn(d, true, spec);
    } else if (is(kind, "linear")) {
        d->divisors[0] = td_divisors_linear(d->scaling.factor);
    } else if (!is(kind, "none") && !is(kind, "longrope")) {
        refuse_kind(&c->s, kind);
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

static void read_gguf(td_config *c, td_spec *spec)
{
    td_key_name key = td_gguf_key(c, "rope.dimension_count");
    spec->rotated_dim = td_settings_count(&c->s, key.text, spec->heads.dim, 2, spec->heads.dim);
    if (spec->rotated_dim % 2)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" must be even", key.text);
    spec->split_halves = !c->family->gguf_interleaves;

    draft d = unscaled(spec, td_gguf_positive(c, "rope.freq_base", DEFAULT_THETA));
    read_gguf_scaling(c, &d, spec);
    finish(&c->s, &d, &spec->ropes[0]);
    if (spec->has_window_rope) {
        d = unscaled(spec, td_gguf_positive(c, "rope.freq_base_swa", DEFAULT_THETA));
        finish(&c->s, &d, &spec->ropes[1]);
    }
}

void td_rope_read(td_config *config, td_spec *spec)
{
    spec->has_window_rope = config->family->windows == TD_WINDOWS_INTERLEAVED;
    if (config->is_gguf)
        read_gguf(config, spec);
    else
        read_hf(config, spec);
}

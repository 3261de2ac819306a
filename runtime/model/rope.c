#include "model/rope.h"

#include <math.h>

#define DEFAULT_THETA 10000
#define TURN 6.283185307179586

static void set_frequencies(td_spec *spec, double theta, double divisor)
{
    for (uint32_t i = 0; i < spec->rotated_dim / 2; i++)
        spec->frequencies[i] = (float)(pow(theta, -2.0 * i / spec->rotated_dim) / divisor);
}

static void refuse_kind(td_settings *s, const char *kind)
{
    td_settings_fail(
        s, TANDEM_E_UNSUPPORTED,
        "the RoPE scaling \"%s\" is not supported; use a model with none, linear or llama3", kind);
}

/* Slow pairs are stretched by the factor, fast ones stay, and those between are blended. */
static void scale_as_llama3(td_settings *s, td_spec *spec)
{
    double factor = td_settings_positive(s, "factor", TD_REQUIRED);
    double low = td_settings_positive(s, "low_freq_factor", TD_REQUIRED);
    double high = td_settings_positive(s, "high_freq_factor", TD_REQUIRED);
    double context = td_settings_positive(s, "original_max_position_embeddings", TD_REQUIRED);
    for (uint32_t i = 0; i < spec->rotated_dim / 2; i++) {
        double turns = context * spec->frequencies[i] / TURN;
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        spec->frequencies[i] *= (float)(kept + (1 - kept) / factor);
    }
}

static void read_hf(td_settings *s, td_spec *spec)
{
    const json_t *config = s->object;
    double theta = td_settings_positive(s, "rope_theta", DEFAULT_THETA);
    const json_t *parameters = td_settings_nested(s, "rope_parameters", JSON_OBJECT);
    const json_t *scaling = td_settings_nested(s, "rope_scaling", JSON_OBJECT);
    s->object = parameters;
    theta = td_settings_positive(s, "rope_theta", theta);

    s->object = scaling ? scaling : parameters;
    const char *kind = td_settings_text(s, "rope_type", td_settings_text(s, "type", "default"));
    bool linear = strcmp(kind, "linear") == 0;
    spec->rotated_dim = spec->heads.dim;
    spec->split_halves = true;
    set_frequencies(spec, td_settings_positive(s, "rope_theta", theta),
                    linear ? td_settings_positive(s, "factor", TD_REQUIRED) : 1);
    if (strcmp(kind, "llama3") == 0)
        scale_as_llama3(s, spec);
    else if (!linear && strcmp(kind, "default") != 0)
        refuse_kind(s, kind);
    s->object = config;
}

static void apply_divisors(const td_tensor *tensor, td_settings *s, td_spec *spec)
{
    float divisors[TD_MAX_HEAD_DIM / 2];
    if (!tensor->format || tensor->shape[0] != spec->rotated_dim / 2)
        td_settings_fail(s, TANDEM_E_FORMAT, TD_ROPE_DIVISORS " must hold %u floats",
                         spec->rotated_dim / 2);
    if (!s->status)
        s->status = td_tensor_read_floats(tensor, divisors, s->err);
    for (uint32_t i = 0; !s->status && i < spec->rotated_dim / 2; i++)
        spec->frequencies[i] /= divisors[i];
}

static void read_gguf(const td_checkpoint *checkpoint, td_settings *s, td_spec *spec)
{
    td_key_name dim_key = td_gguf_key(spec, "rope.dimension_count");
    spec->rotated_dim = td_settings_count(s, dim_key.text, spec->heads.dim, 2, spec->heads.dim);
    if (spec->rotated_dim % 2)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be even", dim_key.text);
    spec->split_halves = !spec->family->gguf_interleaves;

    const char *kind = td_settings_text(s, td_gguf_key(spec, "rope.scaling.type").text, "linear");
    double divisor = 1;
    if (strcmp(kind, "linear") == 0)
        divisor = td_settings_positive(
            s, td_gguf_key(spec, "rope.scaling.factor").text,
            td_settings_positive(s, td_gguf_key(spec, "rope.scale_linear").text, 1));
    else if (strcmp(kind, "none") != 0)
        refuse_kind(s, kind);
    set_frequencies(
        spec, td_settings_positive(s, td_gguf_key(spec, "rope.freq_base").text, DEFAULT_THETA),
        divisor);

    const td_tensor *divisors = td_checkpoint_find(checkpoint, TD_ROPE_DIVISORS);
    if (divisors)
        apply_divisors(divisors, s, spec);
}

void td_rope_read(const td_checkpoint *checkpoint, td_settings *s, td_spec *spec)
{
    if (checkpoint->is_gguf)
        read_gguf(checkpoint, s, spec);
    else
        read_hf(s, spec);
}

void td_rope_angles(const td_spec *spec, uint32_t position, float *out)
{
    for (size_t i = 0; i < spec->rotated_dim / 2; i++) {
        float angle = (float)position * spec->frequencies[i]; /* in f32, as models were trained */
        out[2 * i] = cosf(angle);
        out[2 * i + 1] = sinf(angle);
    }
}

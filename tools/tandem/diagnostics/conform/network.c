#include "diagnostics/conform/network.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "model/rope.h"
#include "reference/matrix.h"

#define EPSILON 1e-5F
#define ALIGNMENT 32U
#define DISTINCT_WEIGHTS ((size_t)1 << 20)

/* GGUF's types of settings. */
enum {
    TYPE_U32 = 4,
    TYPE_I32 = 5,
    TYPE_F32 = 6,
    TYPE_TEXT = 8,
    TYPE_ARRAY = 9
};

typedef struct tensor {
    char name[48];
    td_role role; /* TD_ROLE_NONE for biases */
    const td_format *format;
    uint32_t cols, rows, experts; /* 0: no such side */
    const float **values;
} tensor;

typedef struct writer {
    td_fixture *fixture;
    int descriptor;
    uint64_t offset;
    size_t used;
    char pending[1 << 16];
    tensor *tensors;
    size_t tensor_count;
} writer;

static void flush(writer *w)
{
    for (size_t done = 0; done < w->used;) {
        ssize_t count = write(w->descriptor, w->pending + done, w->used - done);
        if (count < 0 && errno != EINTR)
            td_fixture_end(w->fixture, TD_VERDICT_ERROR, "cannot write the model: %s",
                           strerror(errno));
        done += count > 0 ? (size_t)count : 0;
    }
    w->used = 0;
}

static void put(writer *w, const void *data, size_t size)
{
    w->offset += size;
    for (size_t done = 0, count; done < size; done += count) {
        count = TD_MIN(size - done, sizeof(w->pending) - w->used);
        memcpy(w->pending + w->used, (const char *)data + done, count);
        w->used += count;
        if (w->used == sizeof(w->pending))
            flush(w);
    }
}

static void put_u32(writer *w, uint32_t value)
{
    put(w, &value, sizeof(value));
}

static void put_u64(writer *w, uint64_t value)
{
    put(w, &value, sizeof(value));
}

static void put_text(writer *w, const char *text)
{
    put_u64(w, strlen(text));
    put(w, text, strlen(text));
}

static void put_key(writer *w, const char *key, uint32_t type)
{
    put_text(w, key);
    put_u32(w, type);
}

static void pad(writer *w)
{
    put(w, (char[ALIGNMENT]){0}, TD_ROUND_UP(w->offset, ALIGNMENT) - w->offset);
}

#define VOCABULARY_SETTINGS 4U

/* GGUF's types of tokens. */
enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN = 2,
    TOKEN_CONTROL = 3,
    TOKEN_BYTE = 6
};

#define FIRST_BYTE_TOKEN 3U

/* Llama 2's first tokens, so that any text can be spelt; or if there is no room, only its first. */
static uint32_t describe_token(uint32_t token, uint32_t vocab, char text[16])
{
    static const char *const first[FIRST_BYTE_TOKEN] = {"<unk>", "<s>", "</s>"};
    uint32_t first_normal = vocab >= FIRST_BYTE_TOKEN + 256 ? FIRST_BYTE_TOKEN + 256 : 1;
    if (token >= first_normal) {
        snprintf(text, 16, "[%" PRIu32 "]", token);
        return TOKEN_NORMAL;
    }
    if (token >= FIRST_BYTE_TOKEN) {
        snprintf(text, 16, "<0x%02" PRIX32 ">", token - FIRST_BYTE_TOKEN);
        return TOKEN_BYTE;
    }
    snprintf(text, 16, "%s", first[token]);
    return token == 0 ? TOKEN_UNKNOWN : TOKEN_CONTROL;
}

static void put_vocabulary(writer *w, uint32_t vocab)
{
    static const struct {
        const char *key;
        uint32_t type;
    } arrays[] = {{"tokenizer.ggml.tokens", TYPE_TEXT},
                  {"tokenizer.ggml.scores", TYPE_F32},
                  {"tokenizer.ggml.token_type", TYPE_I32}};
    put_key(w, "tokenizer.ggml.model", TYPE_TEXT);
    put_text(w, "llama");
    for (size_t i = 0; i < TD_COUNT(arrays); i++) {
        put_key(w, arrays[i].key, TYPE_ARRAY);
        put_u32(w, arrays[i].type);
        put_u64(w, vocab);
        for (uint32_t token = 0; token < vocab; token++) {
            char text[16];
            uint32_t type = describe_token(token, vocab, text);
            if (arrays[i].type == TYPE_TEXT)
                put_text(w, text);
            else /* every score is 0 */
                put_u32(w, arrays[i].type == TYPE_F32 ? 0 : type);
        }
    }
}

static void put_settings(writer *w, const conform_shape *s)
{
    const struct {
        const char *key;
        uint32_t type, bits;
    } settings[] = {
        {"llama.block_count", TYPE_U32, s->layers},
        {"llama.context_length", TYPE_U32, s->context},
        {"llama.embedding_length", TYPE_U32, s->width},
        {"llama.feed_forward_length", TYPE_U32, s->ffn_width},
        {"llama.attention.head_count", TYPE_U32, s->heads.count},
        {"llama.attention.head_count_kv", TYPE_U32, s->heads.kv_count},
        {"llama.attention.key_length", TYPE_U32, s->heads.dim},
        {"llama.attention.value_length", TYPE_U32, s->heads.dim},
        {"llama.attention.layer_norm_rms_epsilon", TYPE_F32, td_f32_bits(EPSILON)},
        {"llama.rope.freq_base", TYPE_F32, td_f32_bits(CONFORM_ROPE_BASE)},
        {"llama.expert_count", TYPE_U32, s->experts},
        {"llama.expert_used_count", TYPE_U32, s->picks},
    };
    size_t count = TD_COUNT(settings) - (s->experts ? 0 : 2);
    put_u64(w, 1 + count + VOCABULARY_SETTINGS);
    put_key(w, "general.architecture", TYPE_TEXT);
    put_text(w, "llama");
    for (size_t i = 0; i < count; i++) {
        put_key(w, settings[i].key, settings[i].type);
        put_u32(w, settings[i].bits);
    }
    put_vocabulary(w, s->vocab);
}

/* Whether a Q4_K_M file has more bits in this layer: the first and last eighth, and each third
 * between. */
static bool is_finer(uint32_t layer, uint32_t layers)
{
    uint32_t edge = layers / 8;
    return layer < edge || layer >= layers - edge || (layer - edge) % 3 == 2;
}

static void describe(const conform_shape *s, td_spec *spec)
{
    *spec = (td_spec){s->layers,       s->width,
                      s->vocab,        s->context,
                      EPSILON,         .embedding_scale = 1,
                      .rope_count = 1, .ropes = {{.rotated_dim = s->heads.dim}}};
    for (uint32_t i = 0; i < s->layers; i++) {
        spec->layers[i].attention =
            (td_attention_spec){s->heads, .scale = 1 / sqrtf((float)s->heads.dim)};
        spec->layers[i].ffn = (td_ffn_spec){TD_GATE_SILU, s->ffn_width};
        if (s->experts)
            spec->layers[i].ffn.experts =
                (td_experts){s->experts, s->picks, s->ffn_width, .renormalise = true};
    }
    if (s->vary)
        s->vary(spec);
    for (td_rope *rope = spec->ropes; rope < spec->ropes + spec->rope_count; rope++) {
        td_scaling scaling = {.rotated_dim = rope->rotated_dim, .theta = CONFORM_ROPE_BASE};
        td_divisors none = td_divisors_linear(1);
        td_rope_frequencies(&scaling, &none, rope->frequencies[0]);
        rope->magnitude = 1;
    }
}

/* A role that no Llama has goes by its number. */
static void name_roles(const conform_shape *s, conform_network *net)
{
    static const char *const llamas[TD_ROLES] = {
        [TD_ROLE_EMBEDDING] = "token_embd",
        [TD_ROLE_OUTPUT_NORM] = "output_norm",
        [TD_ROLE_OUTPUT] = "output",
        [TD_ROLE_MIXER_NORM] = "attn_norm",
        [TD_ROLE_Q] = "attn_q",
        [TD_ROLE_K] = "attn_k",
        [TD_ROLE_V] = "attn_v",
        [TD_ROLE_MIXER_OUT] = "attn_output",
        [TD_ROLE_FFN_NORM] = "ffn_norm",
        [TD_ROLE_GATE] = "ffn_gate",
        [TD_ROLE_UP] = "ffn_up",
        [TD_ROLE_DOWN] = "ffn_down",
        [TD_ROLE_ROUTER] = "ffn_gate_inp",
        [TD_ROLE_EXPERT_GATE] = "ffn_gate_exps",
        [TD_ROLE_EXPERT_UP] = "ffn_up_exps",
        [TD_ROLE_EXPERT_DOWN] = "ffn_down_exps",
    };
    for (td_role role = TD_ROLE_NONE + 1; role < TD_ROLES; role++) {
        if (llamas[role])
            snprintf(net->names[role], sizeof(net->names[role]), "%s.", llamas[role]);
        else
            snprintf(net->names[role], sizeof(net->names[role]), "role_%u.", (unsigned)role);
        net->spellings[role - 1] = (td_spelling){net->names[role], {role}};
    }
    net->family = (td_family){
        .gguf_name = "llama", .has_expert_biases = s->has_biases, .gguf_names = net->spellings};
}

static const td_format *format_of(const conform_shape *s, td_role role, uint32_t layer)
{
    if (!td_role_is_matrix(role) || td_role_is_sensitive(role))
        return td_format_by_name("F32");
    bool is_other = role == (s->is_tied ? TD_ROLE_EMBEDDING : TD_ROLE_OUTPUT);
    if (role == TD_ROLE_V || role == TD_ROLE_DOWN || role == TD_ROLE_EXPERT_DOWN)
        is_other = !s->mixes_as_q4_k_m || is_finer(layer, s->layers);
    return td_format_by_name(is_other && s->other_format ? s->other_format : s->format);
}

static bool takes_bias(td_role role)
{
    return (role >= TD_ROLE_Q && role <= TD_ROLE_V) || role == TD_ROLE_MIXER_OUT ||
           role == TD_ROLE_ROUTER || (td_role_is_expert(role) && td_role_is_matrix(role));
}

static void add_tensor(writer *w, const char *name, uint32_t layer, const char *ending, tensor t)
{
    if (t.role < TD_LAYER_ROLES)
        snprintf(t.name, sizeof(t.name), "blk.%" PRIu32 ".%s%s", layer, name, ending);
    else
        snprintf(t.name, sizeof(t.name), "%s%s", name, ending);
    w->tensors[w->tensor_count++] = t;
}

static void list_role(writer *w, const conform_shape *s, conform_network *net, td_role role,
                      uint32_t layer)
{
    if (!td_role_exists(&net->spec, role, layer) || (role == TD_ROLE_OUTPUT && s->is_tied))
        return;
    const td_role_shape sides = td_shape_of(&net->spec, role, layer);
    const uint32_t rows = sides.rows.key == TD_KEYS ? 0 : sides.rows.size;
    const uint32_t experts = sides.experts.key == TD_KEYS ? 0 : sides.experts.size;
    conform_weights *weights = &net->weights[td_role_index(role, layer)];
    *weights = (conform_weights){.rows = sides.rows.size, .cols = sides.cols.size};
    add_tensor(w, net->names[role], layer, "weight",
               (tensor){"", role, format_of(s, role, layer), weights->cols, rows, experts,
                        &weights->values});
    if (s->has_biases && takes_bias(role))
        add_tensor(w, net->names[role], layer, "bias",
                   (tensor){"", TD_ROLE_NONE, td_format_by_name("F32"), rows, experts, 0,
                            &weights->biases});
}

static void list_tensors(writer *w, const conform_shape *s, conform_network *net)
{
    const size_t roles = td_role_index(0, s->layers);
    net->weights = td_fixture_alloc(w->fixture, roles, sizeof(*net->weights));
    w->tensors = td_fixture_alloc(w->fixture, 2 * roles, sizeof(*w->tensors));
    for (td_role role = TD_LAYER_ROLES; role < TD_ROLES; role++)
        list_role(w, s, net, role, 0);
    for (uint32_t layer = 0; layer < s->layers; layer++) {
        for (td_role role = 0; role < TD_LAYER_ROLES; role++)
            list_role(w, s, net, role, layer);
    }
}

static size_t weight_count(const tensor *t)
{
    return (size_t)t->cols * TD_MAX(t->rows, 1) * TD_MAX(t->experts, 1);
}

static void put_directory(writer *w)
{
    uint64_t offset = 0;
    for (const tensor *t = w->tensors; t < w->tensors + w->tensor_count; t++) {
        const uint32_t sides[] = {t->cols, t->rows, t->experts};
        uint32_t count = t->experts ? 3 : t->rows ? 2 : 1;
        put_text(w, t->name);
        put_u32(w, count);
        for (size_t i = 0; i < count; i++)
            put_u64(w, sides[i]);
        put_u32(w, t->format->gguf_type);
        put_u64(w, offset);
        offset += TD_ROUND_UP(td_format_bytes(t->format, weight_count(t)), ALIGNMENT);
    }
}

static float magnitude_of(const tensor *t)
{
    if (t->role == TD_ROLE_NONE || t->role == TD_ROLE_CHOICE_BIASES || t->role == TD_ROLE_FACTOR ||
        t->role == TD_ROLE_DELTA_RATES)
        return 0.25F;
    return td_role_is_matrix(t->role) || t->rows ? 2 / sqrtf((float)t->cols) : 1.5F;
}

/* A rate must be negative, and a factor near 0 would leave nothing of the residual. */
static void shift_floats(td_role role, float *values, size_t count)
{
    for (size_t i = 0; role == TD_ROLE_DELTA_RATES && i < count; i++)
        values[i] -= 0.25F;
    if (role == TD_ROLE_FACTOR)
        *values += 0.75F;
}

static void put_weights(writer *w, const tensor *t)
{
    size_t count = weight_count(t), distinct = TD_MIN(count, DISTINCT_WEIGHTS);
    void *file = td_random_weights(w->fixture, t->format, distinct, magnitude_of(t));
    td_centre_weights(t->format, file, distinct);
    shift_floats(t->role, file, distinct);
    pad(w);
    for (size_t done = 0; done < count; done += distinct)
        put(w, file, td_format_bytes(t->format, TD_MIN(distinct, count - done)));
    if (count > distinct)
        return;
    float *values = td_fixture_alloc(w->fixture, count, sizeof(float));
    td_format_decode(t->format, file, count, values);
    *t->values = values;
}

const conform_network *conform_network_write(td_fixture *fixture, const conform_shape *shape,
                                             int descriptor)
{
    conform_network *net = td_fixture_alloc(fixture, 1, sizeof(*net));
    writer *w = td_fixture_alloc(fixture, 1, sizeof(*w));
    w->fixture = fixture;
    w->descriptor = descriptor;
    describe(shape, &net->spec);
    name_roles(shape, net);
    list_tensors(w, shape, net);

    put(w, "GGUF", 4);
    put_u32(w, 3);
    put_u64(w, w->tensor_count);
    put_settings(w, shape);
    put_directory(w);
    for (size_t i = 0; i < w->tensor_count; i++)
        put_weights(w, &w->tensors[i]);
    flush(w);
    if (shape->is_tied)
        net->weights[td_role_index(TD_ROLE_OUTPUT, 0)] =
            net->weights[td_role_index(TD_ROLE_EMBEDDING, 0)];
    return net;
}

#include "diagnostics/conform/network.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "reference/matrix.h"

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
    tensor tensors[10 * CONFORM_MAX_LAYERS + 3];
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
        {"llama.attention.layer_norm_rms_epsilon", TYPE_F32, td_f32_bits(CONFORM_EPSILON)},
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

static void list_tensors(writer *w, conform_network *net)
{
    const conform_shape *s = &net->shape;
    const td_format *f32 = td_format_by_name("F32"), *usual = td_format_by_name(s->format);
    const td_format *finer = s->other_format ? td_format_by_name(s->other_format) : usual;
    w->tensors[0] = (tensor){"token_embd.weight", s->is_tied ? finer : usual, s->width, s->vocab, 0,
                             &net->embedding};
    w->tensors[1] = (tensor){"output_norm.weight", f32, s->width, 0, 0, &net->output_norm};
    w->tensors[2] = (tensor){"output.weight", finer, s->width, s->vocab, 0, &net->output};
    w->tensor_count = s->is_tied ? 2 : 3;
    for (uint32_t i = 0; i < s->layers; i++) {
        conform_layer *l = &net->layers[i];
        td_heads heads = conform_attention_of(s, i).heads;
        uint32_t queries = heads.count * heads.dim, keys = heads.kv_count * heads.dim;
        const td_format *other = !s->mixes_as_q4_k_m || is_finer(i, s->layers) ? finer : usual;
        const tensor all[] = {
            {"attn_norm", f32, s->width, 0, 0, &l->attention_norm},
            {"attn_q", usual, s->width, queries, 0, &l->q},
            {"attn_k", usual, s->width, keys, 0, &l->k},
            {"attn_v", other, s->width, keys, 0, &l->v},
            {"attn_output", usual, queries, s->width, 0, &l->out},
            {"ffn_norm", f32, s->width, 0, 0, &l->ffn_norm},
            {"ffn_gate", usual, s->width, s->ffn_width, s->experts, &l->gate},
            {"ffn_up", usual, s->width, s->ffn_width, s->experts, &l->up},
            {"ffn_down", other, s->ffn_width, s->width, s->experts, &l->down},
            {"ffn_gate_inp", f32, s->width, s->experts, 0, &l->router},
        };
        for (const tensor *t = all; t < all + TD_COUNT(all) - !s->experts; t++) {
            tensor *added = &w->tensors[w->tensor_count++];
            *added = *t;
            snprintf(added->name, sizeof(added->name), "blk.%" PRIu32 ".%s%s.weight", i, t->name,
                     t->experts ? "_exps" : "");
        }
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

static void put_weights(writer *w, const tensor *t)
{
    size_t count = weight_count(t), distinct = TD_MIN(count, DISTINCT_WEIGHTS);
    const uint8_t *file = td_random_weights(w->fixture, t->format, distinct,
                                            t->rows ? 2 / sqrtf((float)t->cols) : 1.5F);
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
    net->shape = *shape;
    w->fixture = fixture;
    w->descriptor = descriptor;
    list_tensors(w, net);

    put(w, "GGUF", 4);
    put_u32(w, 3);
    put_u64(w, w->tensor_count);
    put_settings(w, shape);
    put_directory(w);
    for (size_t i = 0; i < w->tensor_count; i++)
        put_weights(w, &w->tensors[i]);
    flush(w);
    if (shape->is_tied)
        net->output = net->embedding;
    return net;
}

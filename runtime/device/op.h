/* The ops. Every backend runs all of them; runtime/reference/ has each in f64.
 *
 * An op is plain data that never changes. How many rows it handles, and which, is in the list
 * that it names in the step table (abi/table.h).
 *
 * No op makes a number of what is not one, or lets it into another row: NaN is how a row that
 * cannot be computed reaches SAMPLE, and fails its request alone. */
#ifndef TD_DEVICE_OP_H
#define TD_DEVICE_OP_H

#include <stdbool.h>

#include "abi/layout.h"
#include "abi/page.h"
#include "abi/table.h"
#include "base/arith.h"

#define TD_SPAN_ALIGN 256U
#define TD_MAX_SLICES 64U
#define TD_MAX_PARTS 3U
#define TD_MAX_EXPERTS 1024U
#define TD_MAX_EXPERT_GROUPS 64U
#define TD_MAX_TAPS 4U
#define TD_MAX_DELTA_DIM 256U

typedef struct td_buffer td_buffer;

/* Bytes of a buffer; an op's start at a multiple of TD_SPAN_ALIGN. Absent if `buffer` is NULL. */
typedef struct td_span {
    td_buffer *buffer;
    uint64_t offset, size;
} td_span;

static inline td_span td_subspan(td_span span, uint64_t offset, uint64_t size)
{
    return (td_span){span.buffer, span.offset + offset, size};
}

/* Rows of f32 that start `stride` floats apart, a multiple of 4. */
typedef struct td_rows {
    td_span span;
    uint32_t stride;
} td_rows;

/* `experts` matrices of rows x cols, one after another, each in whole tiles (abi/layout.h). The
 * tiles are dealt to slices, so that no binding exceeds the device's limit. */
typedef struct td_matrix {
    td_layout layout;
    uint32_t rows, cols, experts;
    uint32_t tile_rows, tiles_per_slice;
    td_span slices[TD_MAX_SLICES];
} td_matrix;

/* One layer of a pool. Page p is number p % pages_per_bank in bank p / pages_per_bank. */
typedef struct td_pages {
    uint32_t pages_per_bank;
    td_span banks[TD_MAX_BANKS];
} td_pages;

/* One layer's recurrent states, which lie in a pool as pages do. Each has `floats` f32, of which an
 * op uses those from `first` on. Both are multiples of 4. */
typedef struct td_states {
    td_pages pool;
    uint32_t floats, first;
} td_states;

typedef struct td_heads {
    uint32_t count, kv_count, dim; /* kv_count divides count; dim is even */
    uint32_t kv_type;              /* of the pages: TD_KV_F16 or TD_KV_Q8_0 (abi/page.h) */
} td_heads;

static inline bool td_heads_equal(td_heads a, td_heads b)
{
    return a.count == b.count && a.kv_count == b.kv_count && a.dim == b.dim &&
           a.kv_type == b.kv_type;
}

/* out = the matrix's row for each record's token; zeros if the token is not in the matrix. */
typedef struct td_embed_op {
    const td_matrix *matrix;
    td_span slots; /* u32 tokens, as SAMPLE leaves them */
    float scale;
} td_embed_op;

/* in += delta, if there is one; then out = in / sqrt(mean(in^2) + epsilon) * weight.
 * A GPU gives NaN for a row whose squares overflow f32.
 *
 * A row may be several `heads` of `width` floats. Each is then normalised alone, with the same
 * weights, and there is no delta. */
typedef struct td_norm_op {
    td_rows delta;
    td_span weight;
    uint32_t width;
    float epsilon;
    uint32_t heads; /* 0 stands for 1 */
} td_norm_op;

/* With x = in + delta, out = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + shift. Neither
 * input changes, or overlaps `out`. */
typedef struct td_layer_norm_op {
    td_rows delta;
    td_span weight, shift;
    uint32_t width;
    float epsilon;
} td_layer_norm_op;

typedef enum td_function {
    TD_FUNCTION_IDENTITY,
    TD_FUNCTION_SIGMOID,
    TD_FUNCTION_SILU,
    TD_FUNCTION_GELU, /* the tanh form */
    TD_FUNCTION_EXACT_GELU,
    TD_FUNCTION_SOFT_CAP, /* scale * tanh(x / scale) in all; NaN for an infinite x */
} td_function;

typedef enum td_update {
    TD_UPDATE_STORE,    /* out = y */
    TD_UPDATE_ADD,      /* out += y */
    TD_UPDATE_MULTIPLY, /* out *= y */
} td_update;

/* y[i] = scale * function(in[in_first + i]) * other[other_first + i], for i below `width`. */
typedef struct td_formula {
    td_function function;
    td_update update;
    uint32_t width, in_first, other_first;
    float scale;
    bool broadcasts; /* in[in_first] stands for the whole row */
} td_formula;

/* Updates each row of `out` by a formula, and then multiplies it by the factor. Without `in`, the
 * function takes `out` itself. Neither `in` nor `other` overlaps `out`. */
typedef struct td_elementwise_op {
    td_formula formula;
    td_rows other;  /* optional */
    td_span factor; /* optional; one f32 */
} td_elementwise_op;

typedef enum td_gate {
    TD_GATE_NONE,
    TD_GATE_SILU,
    TD_GATE_GELU, /* the tanh form */

    /* gpt-oss's. With g = min(first, LIMIT), and u = second clamped to +-LIMIT, the result is
     * g * sigmoid(SLOPE * g) * (u + 1). It is NaN unless both are finite. */
    TD_GATE_CLAMPED,
} td_gate;

#define TD_CLAMPED_GATE_LIMIT 7.0F
#define TD_CLAMPED_GATE_SLOPE 1.702F

/* Each part gives matrix * in + bias, and `out` holds the parts side by side. With a gate there
 * are two parts, and out = gate(first) * second.
 *
 * With an expert map, each listed row has `picks` output rows, and output row j uses the expert
 * map[j]. Its input is row j / picks, or row j if `input_per_pick`. */
typedef struct td_matmul_op {
    struct {
        const td_matrix *matrix;
        td_span bias; /* optional; f32, for each expert in turn */
    } parts[TD_MAX_PARTS];
    uint32_t part_count;
    td_gate gate;
    td_span expert_map; /* optional; u32, as ROUTE leaves it */
    uint32_t picks;
    bool input_per_pick;
} td_matmul_op;

/* Where a layer's keys and values come from. */
typedef enum td_kv_source {
    TD_KV_OWN,       /* each has a projection */
    TD_KV_FROM_KEYS, /* V is what K's projection gave, before its norm and its rotation */
    TD_KV_BORROWED,  /* another layer has put them in the pages, and nothing is appended */
} td_kv_source;

/* `in` holds Q, K and V side by side, or as many of them as `source` leaves. Each head of Q and K
 * is normalised, if there are weights, rotated, and Hadamard-transformed if the pages are Q8_0. Q
 * goes to `out`; K and V go into the record's page, spoilt where it cannot hold them (abi/page.h).
 */
typedef struct td_rope_kv_op {
    td_heads heads;
    td_pages pages;
    uint32_t rotated_dim; /* leading dimensions of a head that turn; even, and may be 0 */
    bool split_halves;    /* pair i is (i, i + rotated_dim / 2), and not (2i, 2i + 1) */
    td_span norm_weights; /* optional; one head's f32 weights for Q, then for any K */
    float epsilon;
    td_kv_source source;
    bool normalises_values; /* each head of V, without weights */
    bool scales_queries;    /* by the float that follows the record's angles */
} td_rope_kv_op;

/* `in` holds Q. A row of `out` is a *partial*: each head's softmax(scale * Q K) V over the record's
 * tokens, then each head's log-sum-exp of the scores. If the next op is a MATMUL of `out`, it may
 * take only rows that the records name. A head that sees a spoilt key gives NaN, with any
 * log-sum-exp. */
typedef struct td_attention_op {
    td_heads heads;
    td_pages pages;
    float scale;
    uint32_t max_tokens; /* no record spans more */

    /* A hint that changes no result: up to this many records at the list's start are decodes. */
    uint32_t max_decodes;

    /* Optional; td_arrivals_bytes() of zeros, which are zeros again afterwards. It promises that if
     * a ROPE_KV of the same list comes just before, each record appends only its own last token,
     * and sees none that another appends. A GPU then does both ops in one dispatch. */
    td_span arrivals;
} td_attention_op;

/* Folds a partial from `in` into one in `out`, giving the attention over the tokens of both. */
typedef struct td_merge_op {
    td_heads heads;
} td_merge_op;

/* Lets each head of the complete partials in `out` also attend to a *sink*, a token with a fixed
 * score and a value of zero: the head is multiplied by sigmoid(log-sum-exp - score). The
 * log-sum-exp stays as it was. There is no `in`. */
typedef struct td_sink_op {
    td_heads heads;
    td_span scores; /* f32, by head */
} td_sink_op;

/* A causal convolution of each channel over the rows of a request:
 *
 *   out[t][c] = sum over j < taps of weights[c][j] * in[t - (taps - 1) + j][c]
 *
 * The state holds the taps - 1 rows of `in` that came before, the oldest first. */
typedef struct td_conv_op {
    td_states states;
    uint32_t max_records; /* the list is never longer; `max_rows` bounds the rows that it names */
    uint32_t channels, taps;
    td_span weights;
    bool has_silu; /* is applied to the result */
} td_conv_op;

/* key_count divides value_count. The dimensions are multiples of 4, up to TD_MAX_DELTA_DIM. */
typedef struct td_delta_heads {
    uint32_t key_count, value_count, key_dim, value_dim;

    /* Value head h has key head h % key_count, and not h / (value_count / key_count). */
    bool is_tiled;
} td_delta_heads;

#define TD_DELTA_EPSILON 1e-6F

/* The gated delta rule. `in` holds Q, K and V side by side, and `out` gets each value head's o. The
 * state has a matrix S for each value head in turn, of key_dim rows of value_dim floats. For each
 * row of a request in order, and each value head:
 *
 *   k = K / sqrt(K.K + TD_DELTA_EPSILON);  q likewise, and then divided by sqrt(key_dim)
 *   S *= exp(rate * softplus(alpha + bias))
 *   S += k (sigmoid(beta) * (V - k S))^T
 *   o = q S */
typedef struct td_delta_rule_op {
    td_states states;
    uint32_t max_records; /* as in td_conv_op */
    td_delta_heads heads;
    td_rows gates; /* from column `betas_first` on: each value head's beta, then each one's alpha */
    uint32_t betas_first;
    td_span rates, biases; /* f32, by value head; a rate is negative */
} td_delta_rule_op;

/* Takes the `picks` experts of each row of logits whose scores are highest; the lower index wins a
 * tie. The scores are the softmax of the logits, or the sigmoid of each.
 *
 * With `groups`, the experts form that many equal runs. A group is worth the sum of its two best
 * scores, with their biases, and only experts of the best `group_picks` groups are taken.
 *
 * An expert's weight is its score, renormalised if that is asked for, and then scaled. */
typedef struct td_route_op {
    uint32_t experts, picks;
    bool renormalise;   /* the picked scores sum to 1 */
    td_span expert_map; /* out: u32, `picks` a row */
    td_span weights;    /* out: f32, likewise */

    bool uses_sigmoid;
    td_span choice_biases;        /* optional; f32 by expert, added to the scores only to choose */
    uint32_t groups, group_picks; /* 0: no groups */
    float scale;                  /* 0 stands for 1 */
    td_span expert_scales;        /* optional; f32 by expert */
} td_route_op;

/* out[r] = sum over p of weights[r * picks + p] * in[r * picks + p]. */
typedef struct td_combine_op {
    td_span weights;
    uint32_t picks, width;
} td_combine_op;

/* Copies rows bit for bit. `in` may be `out`, if no row is both read and written. */
typedef struct td_move_op {
    uint32_t width;
} td_move_op;

/* Draws a token from each row of logits (abi/noise.h); at temperature 0 it takes the first of the
 * largest. Tokens rank by logit, then by lower id. The filters keep the first top_k; of those, the
 * fewest that hold top_p of their weight; and of those, the ones with min_p of the first's. A row
 * that is not all finite gives TD_NONE.
 *
 * If it `is_steered`, each record's mask and edits first change the finite logits in `in`. */
typedef struct td_sample_op {
    uint32_t vocab;
    td_span slots;  /* out: u32, by the record's slot */
    td_span tokens; /* out: u32, by row */
    bool is_steered;
} td_sample_op;

typedef enum td_op_kind {
    TD_OP_EMBED,
    TD_OP_NORM,
    TD_OP_MATMUL,
    TD_OP_ROPE_KV,
    TD_OP_ATTENTION,
    TD_OP_MERGE,
    TD_OP_ROUTE,
    TD_OP_COMBINE,
    TD_OP_MOVE_ROWS,
    TD_OP_SAMPLE,
    TD_OP_ELEMENTWISE,
    TD_OP_SINK,
    TD_OP_CONV,
    TD_OP_DELTA_RULE,
    TD_OP_LAYER_NORM,
    TD_OP_KINDS,
} td_op_kind;

typedef struct td_op {
    td_op_kind kind;
    td_span table;
    uint32_t list;
    uint32_t max_rows; /* the list is never longer; grids are sized for this */
    td_rows in, out;
    td_span scratch; /* for MATMUL, ATTENTION and SAMPLE; ops may share it */
    union {
        td_embed_op embed;
        td_norm_op norm;
        td_matmul_op matmul;
        td_rope_kv_op rope_kv;
        td_attention_op attention;
        td_merge_op merge;
        td_route_op route;
        td_combine_op combine;
        td_move_op move;
        td_sample_op sample;
        td_elementwise_op elementwise;
        td_sink_op sink;
        td_conv_op conv;
        td_delta_rule_op delta_rule;
        td_layer_norm_op layer_norm;
    };
} td_op;

const char *td_op_name(td_op_kind kind);

/* Room for the input rows as int8 or f16, with their scales. */
static inline uint64_t td_matmul_scratch_bytes(uint32_t input_rows, uint32_t cols)
{
    return (uint64_t)input_rows * (TD_DIV_UP(cols, 32) * 64 + 4) + 2 * TD_SPAN_ALIGN;
}

/* With an expert map, the scratch has this much more, in which to sort the output rows. */
static inline uint64_t td_matmul_sort_bytes(uint32_t output_rows)
{
    return (uint64_t)output_rows * 4 * sizeof(uint32_t) + TD_SPAN_ALIGN;
}

/* Of a row of ROPE_KV's input. */
static inline uint32_t td_qkv_floats(td_heads heads, td_kv_source source)
{
    const uint32_t projections[] = {[TD_KV_OWN] = 2, [TD_KV_FROM_KEYS] = 1, [TD_KV_BORROWED] = 0};
    return (heads.count + projections[source] * heads.kv_count) * heads.dim;
}

/* Of a row of DELTA_RULE's input, and of its state. */
static inline uint32_t td_delta_input_floats(td_delta_heads heads)
{
    return 2 * heads.key_count * heads.key_dim + heads.value_count * heads.value_dim;
}

static inline uint32_t td_delta_state_floats(td_delta_heads heads)
{
    return heads.value_count * heads.key_dim * heads.value_dim;
}

static inline uint32_t td_conv_state_floats(uint32_t channels, uint32_t taps)
{
    return TD_ROUND_UP((taps - 1) * channels, 4);
}

static inline uint32_t td_partial_floats(td_heads heads)
{
    return TD_ROUND_UP(heads.count * (heads.dim + 1), 4);
}

/* ATTENTION's scratch starts with room for the inputs of a MATMUL that follows it. */
static inline uint64_t td_attention_partials_at(uint32_t rows, td_heads heads)
{
    return TD_ROUND_UP(td_matmul_scratch_bytes(rows, heads.count * heads.dim), TD_SPAN_ALIGN);
}

/* Then come the partials of rows that are split along their context, however long that is. */
static inline uint64_t td_attention_scratch_bytes(uint32_t rows, td_heads heads)
{
    return td_attention_partials_at(rows, heads) +
           (uint64_t)TD_MAX(2 * rows, 64) * td_partial_floats(heads) * sizeof(float);
}

static inline uint64_t td_sample_scratch_bytes(uint32_t rows, uint32_t vocab)
{
    uint64_t slices = TD_DIV_UP(vocab, TD_SAMPLE_SLICE);
    return rows * TD_SAMPLE_SUMMARIES(slices) * sizeof(uint32_t[4]);
}

static inline uint64_t td_arrivals_bytes(uint32_t rows, td_heads heads)
{
    return (uint64_t)rows * heads.kv_count * sizeof(uint32_t);
}

static inline uint64_t td_page_bytes(td_heads heads)
{
    return (uint64_t)heads.kv_count * TD_HEAD_WORDS(heads.kv_type, heads.dim) * 4;
}

/* Tiles of one expert. */
static inline uint32_t td_matrix_tiles(const td_matrix *matrix)
{
    return TD_DIV_UP(matrix->rows, matrix->tile_rows);
}

static inline uint64_t td_matrix_tile_bytes(const td_matrix *matrix)
{
    return td_layout_tile_bytes(matrix->layout, matrix->tile_rows, matrix->cols);
}

static inline uint32_t td_matrix_slices(const td_matrix *matrix)
{
    return TD_DIV_UP(td_matrix_tiles(matrix) * matrix->experts, matrix->tiles_per_slice);
}

static inline uint32_t td_matrix_slice_tiles(const td_matrix *matrix, uint32_t slice)
{
    uint32_t rest = td_matrix_tiles(matrix) * matrix->experts - slice * matrix->tiles_per_slice;
    return TD_MIN(rest, matrix->tiles_per_slice);
}

static inline uint64_t td_matrix_slice_bytes(const td_matrix *matrix, uint32_t slice)
{
    return td_layout_book_bytes(&matrix->layout) +
           td_matrix_slice_tiles(matrix, slice) * td_matrix_tile_bytes(matrix);
}

/* The most tiles that a slice of `bytes` holds. */
static inline uint64_t td_matrix_tiles_within(const td_matrix *matrix, uint64_t bytes)
{
    return TD_SUB_OR_ZERO(bytes, td_layout_book_bytes(&matrix->layout)) /
           td_matrix_tile_bytes(matrix);
}

/* Output rows, and input rows, of a MATMUL for each listed row. */
static inline uint32_t td_matmul_outputs(const td_matmul_op *matmul)
{
    return matmul->expert_map.buffer ? matmul->picks : 1;
}

static inline uint32_t td_matmul_inputs(const td_matmul_op *matmul)
{
    return matmul->input_per_pick ? td_matmul_outputs(matmul) : 1;
}

#endif

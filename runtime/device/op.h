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
 * A GPU gives NaN for a row whose squares overflow f32. */
typedef struct td_norm_op {
    td_rows delta;
    td_span weight;
    uint32_t width;
    float epsilon;
} td_norm_op;

typedef enum td_gate {
    TD_GATE_NONE,
    TD_GATE_SILU,
    TD_GATE_GELU, /* the tanh form */
} td_gate;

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

/* `in` holds Q, K and V side by side. Each head of Q and K is normalised, if there are weights,
 * rotated, and Hadamard-transformed if the pages are Q8_0. Q goes to `out`; K and V go into the
 * record's page, spoilt where it cannot hold them (abi/page.h). */
typedef struct td_rope_kv_op {
    td_heads heads;
    td_pages pages;
    uint32_t rotated_dim; /* leading dimensions of a head that turn; even, and may be 0 */
    bool split_halves;    /* pair i is (i, i + rotated_dim / 2), and not (2i, 2i + 1) */
    td_span norm_weights; /* optional; one head's f32 weights for Q, then for K */
    float epsilon;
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
} td_attention_op;

/* Folds a partial from `in` into one in `out`, giving the attention over the tokens of both. */
typedef struct td_merge_op {
    td_heads heads;
} td_merge_op;

/* Takes the `picks` likeliest experts of each row of logits; the lower index wins a tie. */
typedef struct td_route_op {
    uint32_t experts, picks;
    bool renormalise;   /* the picked weights sum to 1 */
    td_span expert_map; /* out: u32, `picks` a row */
    td_span weights;    /* out: their softmax weights */
} td_route_op;

/* out[r] = sum over p of weights[r * picks + p] * in[r * picks + p]. */
typedef struct td_combine_op {
    td_span weights;
    uint32_t picks, width;
} td_combine_op;

/* Copies rows bit for bit. */
typedef struct td_move_op {
    uint32_t width;
} td_move_op;

/* Draws a token from each row of logits (abi/noise.h); at temperature 0 it takes the first of the
 * largest. Tokens rank by logit, then by lower id. The filters keep the first top_k; of those, the
 * fewest that hold top_p of their weight; and of those, the ones with min_p of the first's. A row
 * that is not all finite gives TD_NONE. */
typedef struct td_sample_op {
    uint32_t vocab;
    td_span slots;  /* out: u32, by the record's slot */
    td_span tokens; /* out: u32, by row */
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
    TD_OP_KINDS,
} td_op_kind;

typedef struct td_op {
    td_op_kind kind;
    td_span table;
    uint32_t list;
    uint32_t max_rows; /* the list is never longer; grids are sized for this */
    td_rows in, out;
    td_span scratch; /* for MATMUL and ATTENTION; ops may share it */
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
    };
} td_op;

const char *td_op_name(td_op_kind kind);

/* Room for the input rows as int8 or f16, with their scales. */
static inline uint64_t td_matmul_scratch_bytes(uint32_t input_rows, uint32_t cols)
{
    return (uint64_t)input_rows * (TD_DIV_UP(cols, 32) * 64 + 4) + 2 * TD_SPAN_ALIGN;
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

/* The scenes that both the self-test and `tandem conform` play. Zero is each field's
 * plain choice. */
#ifndef TD_REFERENCE_SCENES_H
#define TD_REFERENCE_SCENES_H

#include "quant/format.h"
#include "reference/fixture.h"

typedef enum td_inputs {
    TD_INPUTS_EXACT,    /* both f16 and int8 with a scale for each 32 hold them exactly */
    TD_INPUTS_ANY,      /* uniform, in runs of different sizes */
    TD_INPUTS_FAR,      /* exact, and by turns beyond f16's range, plain, and below it */
    TD_INPUTS_OUTLIER,  /* the same, but for one of -68,706 */
    TD_INPUTS_SPOILT,   /* exact; by turns with a NaN, as they are, and with an infinity */
    TD_INPUTS_LARGE,    /* exact, and large enough for exp() of a sum to overflow */
    TD_INPUTS_MIDDLING, /* exact, with sums on both sides of the clamped gate's limits */
    TD_INPUTS_ALIGNED, /* exact; row i has the signs of the weights' row i, so its sum only grows */
    TD_INPUTS_SATURATED /* all 127 or all -127, against weights that are at their limits */
} td_inputs;

typedef struct td_matmul_scene {
    uint32_t count, max_rows;
    uint32_t rows[TD_MAX_PARTS]; /* of each part's matrix */
    uint32_t cols;               /* rounded up to the formats' blocks */
    td_gate gate;
    td_inputs inputs;
    uint32_t tiles_per_slice, experts, picks;

    /* What the device is taken to have, unless this is 0. With 1, a GPU uses the largest tiles that
     * the rows allow. With more, the scratch has room to split the columns among them. */
    uint32_t compute_units;

    bool has_bias, input_per_pick;
    bool is_skewed; /* every row picks the last expert first, and none picks expert 0 */
    bool is_packed; /* spans are neighbours, as in an arena */
    bool is_mapped; /* from upload memory into readback memory */
    bool replays;   /* with other counts, inputs and experts */
    const td_format *formats[TD_MAX_PARTS]; /* NULL: as the first */
} td_matmul_scene;

td_scene_fn td_play_matmul;

/* A request's rows in a step. The last sees tokens [begin, end), and each before it one less at the
 * end; and at the start too, if it `slides`. More than one row is a block of prefill. */
typedef struct td_request_rows {
    uint32_t begin, end, rows;
    bool slides;
} td_request_rows;

#define TD_SCENE_REQUESTS 8U

typedef struct td_attention_scene {
    td_heads heads;
    uint32_t max_rows;
    td_request_rows requests[TD_SCENE_REQUESTS]; /* up to the first without rows */
    uint32_t copies;                             /* of them all, if more than one */
    uint32_t banks;
    uint32_t pool_pages; /* if set, the lists go round these few */
    uint32_t max_tokens; /* if more than the longest */
    float query_size;    /* if not 3 */
    uint32_t spoilt;     /* if set, this token of each request that has it */

    /* With Q8_0, some keys and values are up to 2^this larger, and the more so the later. */
    uint32_t key_doublings, value_doublings;

    bool is_positive; /* the values are, so that sums only grow */
    bool is_in_order; /* records name consecutive rows, and not shuffled ones */
    bool is_mapped, replays;
} td_attention_scene;

td_scene_fn td_play_attention;

typedef struct td_merge_scene {
    td_heads heads; /* four at least */
    bool is_mapped;
} td_merge_scene;

td_scene_fn td_play_merge;

typedef struct td_sample_scene {
    uint32_t count, vocab;
    float temperature;
    uint32_t top_k;
    float top_p, min_p;
    bool is_steered, is_mapped;
} td_sample_scene;

/* The op and its records, over random logits. Playing takes five rows at least. */
td_op td_make_sample(td_fixture *fixture, const td_sample_scene *s);
td_scene_fn td_play_sample;

typedef struct td_elementwise_scene {
    td_formula formula;
    uint32_t count;
    bool is_in_place; /* there is no `in` */
    bool has_other, has_factor, is_mapped;
    uint32_t norm_heads; /* if set, a NORM writes `out` first, and a backend may fuse the two */
} td_elementwise_scene;

td_scene_fn td_play_elementwise;

typedef struct td_layer_norm_scene {
    uint32_t count, width;
    float epsilon;
    float offset; /* of the whole first row */
} td_layer_norm_scene;

td_scene_fn td_play_layer_norm;

/* Where a request's recurrent state comes from. */
typedef enum td_start {
    TD_START_IN_PLACE,
    TD_START_EMPTY,
    TD_START_SNAPSHOT, /* which all such requests share */
} td_start;

typedef struct td_state_run {
    uint32_t rows;
    td_start start;
} td_state_run;

typedef enum td_values {
    TD_VALUES_PLAIN,
    TD_VALUES_EXTREME, /* beyond f16; for the delta rule, also tiny, zero, and saturating its gates
                        */
    TD_VALUES_ALIKE,   /* all the delta rule's queries and keys point nearly one way */
    TD_VALUES_SPOILT,  /* every other request has a NaN in its middle row */
} td_values;

/* The requests of a step of CONV or DELTA_RULE. */
typedef struct td_recurrent_scene {
    td_state_run runs[TD_SCENE_REQUESTS]; /* up to the first without rows */
    uint32_t copies;                      /* of them all, if more than one */
    uint32_t max_rows;                    /* if more than they have */
    uint32_t banks;
    td_values values;
    bool is_tight; /* the op's bounds on rows and records leave none to spare */
    bool replays;
} td_recurrent_scene;

typedef struct td_conv_scene {
    uint32_t channels, taps;
    bool has_silu;
    td_recurrent_scene batch;
} td_conv_scene;

typedef struct td_delta_scene {
    td_delta_heads heads;
    td_recurrent_scene batch;
} td_delta_scene;

td_scene_fn td_play_conv, td_play_delta_rule;

/* What a layer may have beyond Llama's, as bits. */
typedef enum td_feature {
    TD_FEATURE_SINKS = 1 << 0,
    TD_FEATURE_VALUE_NORM = 1 << 1,
    TD_FEATURE_VALUES_FROM_KEYS = 1 << 2,
    TD_FEATURE_QUERY_SCALE = 1 << 3,
    TD_FEATURE_SIGMOID_ROUTER = 1 << 4,
    TD_FEATURE_CHOICE_BIASES = 1 << 5,
    TD_FEATURE_EXPERT_GROUPS = 1 << 6, /* of two experts each */
    TD_FEATURE_EXPERT_SCALES = 1 << 7,
    TD_FEATURE_LAYER_NORM = 1 << 8, /* which has a scene of its own */
} td_feature;

/* From a token to the next, through one layer that attends, in one program. */
typedef struct td_layer_scene {
    td_heads heads;
    uint32_t width, ffn_width, max_rows;
    td_request_rows requests[TD_SCENE_REQUESTS];
    uint32_t experts, picks;
    uint32_t features;
    uint32_t value_doublings; /* as in td_attention_scene */
    td_gate gate;             /* if not SiLU */
    bool has_bias, has_qk_norms, split_halves;
    bool is_apart; /* each span has a buffer of its own, unlike in an arena */
    const td_format *format;
    const td_format *other_format; /* of V and the down projection, if it differs */
} td_layer_scene;

td_scene_fn td_play_layer;

/* Ops that a GEMV may take over. Without experts: a MATMUL, the NORM that adds its result to the
 * residual, and the next MATMUL. With them: a NORM, a router and ROUTE, and then, if there is an
 * `inner_width`, the experts' last MATMUL, COMBINE and a NORM. */
typedef struct td_folds_scene {
    uint32_t count, max_rows;
    uint32_t width, inner_width; /* of the residual, and of the rows that are projected onto it */
    uint32_t next_rows;          /* of each part of the next MATMUL: three, or two with a gate */
    uint32_t experts, picks;
    td_gate gate;
    bool has_bias;
    const td_format *format;
} td_folds_scene;

td_scene_fn td_play_folds;

/* The pool and the step table's records for requests, shared by the scenes that attend. */
typedef struct td_kv_plan {
    const td_attention_scene *scene;
    uint32_t rotated_dim; /* if set, each row also appends its last token, left as poison */
    uint32_t count, page_count, max_tokens;
    td_pages pages;
} td_kv_plan;

/* The hint for ATTENTION, which like the executor's is rounded up to a power of two. */
uint32_t td_kv_plan_decodes(const td_kv_plan *plan);

/* The first counts the rows and makes the pool; the second fills it afresh, and sets list 1. */
td_kv_plan td_kv_plan_make(td_fixture *fixture, const td_attention_scene *scene,
                           uint32_t rotated_dim);
void td_kv_plan_deal(td_fixture *fixture, const td_kv_plan *plan, const uint32_t *rows,
                     bool is_reversed);

#endif

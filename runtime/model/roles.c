#include "model/roles.h"

/* The lengths that a tensor's sides can have. */
typedef enum extent {
    ONE,
    WIDTH,
    VOCAB,
    HEADS,
    HEAD,
    QUERIES,
    KEYS,
    MIXED, /* what a recurrent mixer gives */
    DELTA_HEADS,
    DELTA_HEAD,
    DELTA_KEYS,
    DELTA_VALUES,
    TAPS,
    CHANNELS,
    TWO_WIDTHS,
    THREE_WIDTHS,
    FFN,
    SHARED_FFN,
    EXPERT_FFN,
    EXPERTS,
    TABLE_WIDTH,
    TABLE_ROW,
    POSITIONS,
    TOKEN_TYPES,
    EXTENTS,
} extent;

/* What a layer must have for a role to exist. */
typedef enum need {
    NEEDS_WHAT_NONE_HAS,
    NEEDS_DECODER,
    NEEDS_ENCODER,
    NEEDS_CLASSIFIER,
    NEEDS_ATTENTION,
    NEEDS_KEYS,
    NEEDS_VALUES,
    NEEDS_ATTENTION_GATE,
    NEEDS_Q_NORM,
    NEEDS_K_NORM,
    NEEDS_SINKS,
    NEEDS_RECURRENCE,
    NEEDS_DELTA_NET,
    NEEDS_SHORT_CONV,
    NEEDS_POST_NORMS,
    NEEDS_DENSE_FFN,
    NEEDS_GATED_FFN,
    NEEDS_EXPERTS,
    NEEDS_BOTH_FFNS,
    NEEDS_SHARED,
    NEEDS_SHARED_LOGIT,
    NEEDS_CHOICE_BIASES,
    NEEDS_EXPERT_SCALES,
    NEEDS_TABLE,
    NEEDS_FACTOR,
    NEEDS_MTP_HEAD,
    NEEDS_WHOLE_MODEL,
    NEEDS_OUTPUT,
    NEEDS,
} need;

typedef enum kind {
    VECTOR,
    NORM,
    MATRIX,
} kind;

static const struct {
    need when;
    kind kind;
    extent cols, rows, experts;
} roles[TD_ROLES] = {
    [TD_ROLE_MIXER_NORM] = {NEEDS_DECODER, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_Q] = {NEEDS_ATTENTION, MATRIX, WIDTH, QUERIES, ONE},
    [TD_ROLE_K] = {NEEDS_KEYS, MATRIX, WIDTH, KEYS, ONE},
    [TD_ROLE_V] = {NEEDS_VALUES, MATRIX, WIDTH, KEYS, ONE},
    [TD_ROLE_ATTENTION_GATE] = {NEEDS_ATTENTION_GATE, MATRIX, WIDTH, QUERIES, ONE},
    [TD_ROLE_Q_NORM] = {NEEDS_Q_NORM, NORM, HEAD, ONE, ONE},
    [TD_ROLE_K_NORM] = {NEEDS_K_NORM, NORM, HEAD, ONE, ONE},
    [TD_ROLE_SINKS] = {NEEDS_SINKS, VECTOR, HEADS, ONE, ONE},

    [TD_ROLE_DELTA_Q] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_KEYS, ONE},
    [TD_ROLE_DELTA_K] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_KEYS, ONE},
    [TD_ROLE_DELTA_V] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_VALUES, ONE},
    [TD_ROLE_DELTA_GATE] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_VALUES, ONE},
    [TD_ROLE_DELTA_BETA] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_HEADS, ONE},
    [TD_ROLE_DELTA_ALPHA] = {NEEDS_DELTA_NET, MATRIX, WIDTH, DELTA_HEADS, ONE},
    [TD_ROLE_CONV_IN] = {NEEDS_SHORT_CONV, MATRIX, WIDTH, THREE_WIDTHS, ONE},
    [TD_ROLE_CONV] = {NEEDS_RECURRENCE, VECTOR, TAPS, CHANNELS, ONE},
    [TD_ROLE_DELTA_RATES] = {NEEDS_DELTA_NET, VECTOR, DELTA_HEADS, ONE, ONE},
    [TD_ROLE_DELTA_BIASES] = {NEEDS_DELTA_NET, VECTOR, DELTA_HEADS, ONE, ONE},
    [TD_ROLE_DELTA_NORM] = {NEEDS_DELTA_NET, VECTOR, DELTA_HEAD, ONE, ONE},

    [TD_ROLE_MIXER_OUT] = {NEEDS_ATTENTION, MATRIX, QUERIES, WIDTH, ONE},
    [TD_ROLE_RECURRENT_OUT] = {NEEDS_RECURRENCE, MATRIX, MIXED, WIDTH, ONE},
    [TD_ROLE_MIXER_POST_NORM] = {NEEDS_POST_NORMS, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_MIXER_SUM_NORM] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_MIXER_SUM_SHIFT] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_FFN_NORM] = {NEEDS_DECODER, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_GATE] = {NEEDS_GATED_FFN, MATRIX, WIDTH, FFN, ONE},
    [TD_ROLE_UP] = {NEEDS_DENSE_FFN, MATRIX, WIDTH, FFN, ONE},
    [TD_ROLE_DOWN] = {NEEDS_DENSE_FFN, MATRIX, FFN, WIDTH, ONE},
    [TD_ROLE_DENSE_POST_NORM] = {NEEDS_BOTH_FFNS, NORM, WIDTH, ONE, ONE},

    [TD_ROLE_SHARED_GATE] = {NEEDS_SHARED, MATRIX, WIDTH, SHARED_FFN, ONE},
    [TD_ROLE_SHARED_UP] = {NEEDS_SHARED, MATRIX, WIDTH, SHARED_FFN, ONE},
    [TD_ROLE_SHARED_DOWN] = {NEEDS_SHARED, MATRIX, SHARED_FFN, WIDTH, ONE},
    [TD_ROLE_SHARED_LOGIT] = {NEEDS_SHARED_LOGIT, MATRIX, WIDTH, ONE, ONE},
    [TD_ROLE_ROUTER_NORM] = {NEEDS_BOTH_FFNS, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_ROUTER] = {NEEDS_EXPERTS, MATRIX, WIDTH, EXPERTS, ONE},
    [TD_ROLE_EXPERTS_NORM] = {NEEDS_BOTH_FFNS, NORM, WIDTH, ONE, ONE},

    [TD_ROLE_CHOICE_BIASES] = {NEEDS_CHOICE_BIASES, VECTOR, EXPERTS, ONE, ONE},
    [TD_ROLE_EXPERT_SCALES] = {NEEDS_EXPERT_SCALES, VECTOR, EXPERTS, ONE, ONE},
    [TD_ROLE_EXPERT_GATE] = {NEEDS_EXPERTS, MATRIX, WIDTH, EXPERT_FFN, EXPERTS},
    [TD_ROLE_EXPERT_UP] = {NEEDS_EXPERTS, MATRIX, WIDTH, EXPERT_FFN, EXPERTS},
    [TD_ROLE_EXPERT_DOWN] = {NEEDS_EXPERTS, MATRIX, EXPERT_FFN, WIDTH, EXPERTS},

    [TD_ROLE_EXPERTS_POST_NORM] = {NEEDS_BOTH_FFNS, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_FFN_POST_NORM] = {NEEDS_POST_NORMS, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_FFN_SUM_NORM] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_FFN_SUM_SHIFT] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_TABLE_GATE] = {NEEDS_TABLE, MATRIX, WIDTH, TABLE_WIDTH, ONE},
    [TD_ROLE_TABLE_OUT] = {NEEDS_TABLE, MATRIX, TABLE_WIDTH, WIDTH, ONE},
    [TD_ROLE_TABLE_POST_NORM] = {NEEDS_TABLE, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_FACTOR] = {NEEDS_FACTOR, VECTOR, ONE, ONE, ONE},

    [TD_ROLE_EMBEDDING] = {NEEDS_WHOLE_MODEL, MATRIX, WIDTH, VOCAB, ONE},
    [TD_ROLE_TABLE] = {NEEDS_TABLE, MATRIX, TABLE_ROW, VOCAB, ONE},
    [TD_ROLE_TABLE_PROJECTION] = {NEEDS_TABLE, MATRIX, WIDTH, TABLE_ROW, ONE},
    [TD_ROLE_TABLE_NORM] = {NEEDS_TABLE, NORM, TABLE_WIDTH, ONE, ONE},
    [TD_ROLE_TOKEN_NORM] = {NEEDS_MTP_HEAD, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_GIVEN_NORM] = {NEEDS_MTP_HEAD, NORM, WIDTH, ONE, ONE},
    [TD_ROLE_JOIN] = {NEEDS_MTP_HEAD, MATRIX, TWO_WIDTHS, WIDTH, ONE},
    [TD_ROLE_POSITIONS] = {NEEDS_ENCODER, MATRIX, WIDTH, POSITIONS, ONE},
    [TD_ROLE_TOKEN_TYPES] = {NEEDS_ENCODER, MATRIX, WIDTH, TOKEN_TYPES, ONE},
    [TD_ROLE_EMBEDDING_NORM] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_EMBEDDING_SHIFT] = {NEEDS_ENCODER, VECTOR, WIDTH, ONE, ONE},
    [TD_ROLE_OUTPUT_NORM] = {NEEDS_DECODER, NORM, WIDTH, ONE, ONE},

    [TD_ROLE_OUTPUT] = {NEEDS_OUTPUT, MATRIX, WIDTH, VOCAB, ONE},
    [TD_ROLE_POOLER] = {NEEDS_CLASSIFIER, MATRIX, WIDTH, WIDTH, ONE},
    [TD_ROLE_CLASSIFIER] = {NEEDS_CLASSIFIER, MATRIX, WIDTH, ONE, ONE},
};

bool td_role_is_matrix(td_role role)
{
    return roles[role].kind == MATRIX;
}

bool td_role_is_norm(td_role role)
{
    return roles[role].kind == NORM;
}

bool td_role_exists(const td_spec *spec, td_role role, uint32_t index)
{
    const td_layer_spec *layer = &spec->layers[index];
    const td_attention_spec *attention = &layer->attention;
    const td_experts *experts = &layer->ffn.experts;
    bool attends = td_attends(layer);
    const bool has[NEEDS] = {
        [NEEDS_DECODER] = !td_is_encoder(spec),
        [NEEDS_ENCODER] = td_is_encoder(spec),
        [NEEDS_CLASSIFIER] = spec->encoder.has_classifier,
        [NEEDS_ATTENTION] = attends,
        [NEEDS_KEYS] = td_has_pages(layer),
        [NEEDS_VALUES] = attends && attention->source == TD_KV_OWN,
        [NEEDS_ATTENTION_GATE] = attends && attention->has_gate,
        [NEEDS_Q_NORM] = attends && attention->has_qk_norms,
        [NEEDS_K_NORM] = td_has_pages(layer) && attention->has_qk_norms,
        [NEEDS_SINKS] = attends && attention->has_sinks,
        [NEEDS_RECURRENCE] = !attends,
        [NEEDS_DELTA_NET] = layer->mixer == TD_MIXER_DELTA_NET,
        [NEEDS_SHORT_CONV] = layer->mixer == TD_MIXER_SHORT_CONV,
        [NEEDS_POST_NORMS] = layer->has_post_norms,
        [NEEDS_DENSE_FFN] = td_runs_dense_ffn(&layer->ffn),
        [NEEDS_GATED_FFN] = td_runs_dense_ffn(&layer->ffn) && !td_is_encoder(spec),
        [NEEDS_EXPERTS] = experts->count > 0,
        [NEEDS_BOTH_FFNS] = experts->is_beside_dense,
        [NEEDS_SHARED] = experts->shared_width > 0,
        [NEEDS_SHARED_LOGIT] = experts->weighs_shared,
        [NEEDS_CHOICE_BIASES] = experts->has_choice_biases,
        [NEEDS_EXPERT_SCALES] = experts->has_expert_scales,
        [NEEDS_TABLE] = spec->table_width > 0,
        [NEEDS_FACTOR] = layer->has_factor,
        [NEEDS_MTP_HEAD] = td_is_mtp_head(spec),
        [NEEDS_WHOLE_MODEL] = !td_is_mtp_head(spec),
        [NEEDS_OUTPUT] = !td_is_mtp_head(spec) && !spec->lacks_output,
    };
    return has[roles[role].when];
}

td_role_shape td_shape_of(const td_spec *spec, td_role role, uint32_t index)
{
    const td_layer_spec *layer = &spec->layers[index];
    const td_heads heads = layer->attention.heads;
    const td_delta_heads delta = layer->recurrent.heads;
    const td_experts *experts = &layer->ffn.experts;
    bool is_delta_net = layer->mixer == TD_MIXER_DELTA_NET;
    td_side sides[EXTENTS] = {
        [ONE] = {1, TD_KEYS},
        [WIDTH] = {spec->width, TD_KEY_WIDTH},
        [VOCAB] = {spec->vocab, TD_KEY_VOCAB},
        [HEADS] = {heads.count, TD_KEY_HEADS},
        [HEAD] = {heads.dim, TD_KEY_HEAD_DIM},
        [QUERIES] = {heads.count * heads.dim, TD_KEY_HEADS},
        [KEYS] = {heads.kv_count * heads.dim, TD_KEY_KV_HEADS},
        [DELTA_HEADS] = {delta.value_count, TD_KEY_VALUE_HEADS},
        [DELTA_HEAD] = {delta.value_dim, TD_KEY_VALUE_DIM},
        [DELTA_KEYS] = {delta.key_count * delta.key_dim, TD_KEY_KEY_HEADS},
        [DELTA_VALUES] = {delta.value_count * delta.value_dim, TD_KEY_VALUE_HEADS},
        [TAPS] = {layer->recurrent.taps, is_delta_net ? TD_KEY_DELTA_TAPS : TD_KEY_CONV_TAPS},
        [CHANNELS] = {td_conv_channels(spec, index),
                      is_delta_net ? TD_KEY_KEY_HEADS : TD_KEY_WIDTH},
        [TWO_WIDTHS] = {2 * spec->width, TD_KEY_WIDTH},
        [THREE_WIDTHS] = {3 * spec->width, TD_KEY_WIDTH},
        [FFN] = {layer->ffn.width, TD_KEY_FFN_WIDTH},
        [SHARED_FFN] = {experts->shared_width, TD_KEY_SHARED_WIDTH},
        [EXPERT_FFN] = {experts->width, TD_KEY_EXPERT_WIDTH},
        [EXPERTS] = {experts->count, TD_KEY_EXPERTS},
        [TABLE_WIDTH] = {spec->table_width, TD_KEY_TABLE_WIDTH},
        [TABLE_ROW] = {spec->table_width * spec->layer_count, TD_KEY_TABLE_WIDTH},
        [POSITIONS] = {spec->encoder.first_position + spec->context, TD_KEY_CONTEXT},
        [TOKEN_TYPES] = {spec->encoder.token_types, TD_KEY_TOKEN_TYPES},
    };
    sides[MIXED] = sides[is_delta_net ? DELTA_VALUES : WIDTH];
    return (td_role_shape){sides[roles[role].cols], sides[roles[role].rows],
                           sides[roles[role].experts]};
}

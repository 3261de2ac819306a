#include "model/roles.h"

bool td_role_exists(const td_spec *spec, td_role role, uint32_t index)
{
    const td_layer_spec *layer = &spec->layers[index];
    if (role == TD_ROLE_Q_NORM || role == TD_ROLE_K_NORM)
        return layer->attention.has_qk_norms;
    if (role == TD_ROLE_MIXER_POST_NORM || role == TD_ROLE_FFN_POST_NORM)
        return layer->has_post_norms;
    if (role >= TD_ROLE_GATE && role <= TD_ROLE_DOWN)
        return layer->ffn.experts.count == 0;
    if (role == TD_ROLE_ROUTER || td_role_is_expert(role))
        return layer->ffn.experts.count > 0;
    return true;
}

td_role_shape td_shape_of(const td_spec *spec, td_role role, uint32_t index)
{
    const td_layer_spec *layer = &spec->layers[index];
    const td_heads heads = layer->attention.heads;
    const td_side one = {1, TD_KEYS};
    const td_side width = {spec->width, TD_KEY_WIDTH};
    const td_side head = {heads.dim, TD_KEY_HEAD_DIM};
    const td_side queries = {heads.count * heads.dim, TD_KEY_HEADS};
    const td_side keys = {heads.kv_count * heads.dim, TD_KEY_KV_HEADS};
    const td_side ffn = {layer->ffn.width, TD_KEY_FFN_WIDTH};
    const td_side experts = {layer->ffn.experts.count, TD_KEY_EXPERTS};
    const td_side expert_ffn = {layer->ffn.experts.width, TD_KEY_EXPERT_WIDTH};
    const td_side vocab = {spec->vocab, TD_KEY_VOCAB};

    const td_role_shape shapes[TD_ROLES] = {
        [TD_ROLE_MIXER_NORM] = {width, one, one},
        [TD_ROLE_Q] = {width, queries, one},
        [TD_ROLE_K] = {width, keys, one},
        [TD_ROLE_V] = {width, keys, one},
        [TD_ROLE_Q_NORM] = {head, one, one},
        [TD_ROLE_K_NORM] = {head, one, one},
        [TD_ROLE_MIXER_OUT] = {queries, width, one},
        [TD_ROLE_MIXER_POST_NORM] = {width, one, one},
        [TD_ROLE_FFN_NORM] = {width, one, one},
        [TD_ROLE_GATE] = {width, ffn, one},
        [TD_ROLE_UP] = {width, ffn, one},
        [TD_ROLE_DOWN] = {ffn, width, one},
        [TD_ROLE_FFN_POST_NORM] = {width, one, one},
        [TD_ROLE_ROUTER] = {width, experts, one},
        [TD_ROLE_EXPERT_GATE] = {width, expert_ffn, experts},
        [TD_ROLE_EXPERT_UP] = {width, expert_ffn, experts},
        [TD_ROLE_EXPERT_DOWN] = {expert_ffn, width, experts},
        [TD_ROLE_EMBEDDING] = {width, vocab, one},
        [TD_ROLE_OUTPUT_NORM] = {width, one, one},
        [TD_ROLE_OUTPUT] = {width, vocab, one},
    };
    return shapes[role];
}

typedef enum condition {
    ALWAYS,
    IF_FUSED,
    IF_SPARSE_BLOCK,
    IF_POST_NORMS,
    UNLESS_POST_NORMS,
} condition;

typedef struct entry {
    td_spelling spelling;
    condition when;
} entry;

#define ALONE(role, name)                    \
    {                                        \
        TD_ROLE_##role, TD_ROLE_##role, name \
    }
#define FUSED(first, last, name)              \
    {                                         \
        TD_ROLE_##first, TD_ROLE_##last, name \
    }

static const entry gguf_entries[] = {
    {FUSED(Q, V, "attn_qkv."), IF_FUSED},
    {FUSED(GATE, UP, "ffn_up."), IF_FUSED},
    {ALONE(MIXER_NORM, "attn_norm."), ALWAYS},
    {ALONE(Q, "attn_q."), ALWAYS},
    {ALONE(K, "attn_k."), ALWAYS},
    {ALONE(V, "attn_v."), ALWAYS},
    {FUSED(Q, V, "attn_qkv."), ALWAYS},
    {ALONE(Q_NORM, "attn_q_norm."), ALWAYS},
    {ALONE(K_NORM, "attn_k_norm."), ALWAYS},
    {ALONE(MIXER_OUT, "attn_output."), ALWAYS},
    {ALONE(MIXER_POST_NORM, "post_attention_norm."), ALWAYS},
    {ALONE(FFN_NORM, "ffn_norm."), ALWAYS},
    {ALONE(GATE, "ffn_gate."), ALWAYS},
    {ALONE(UP, "ffn_up."), ALWAYS},
    {ALONE(DOWN, "ffn_down."), ALWAYS},
    {ALONE(FFN_POST_NORM, "post_ffw_norm."), ALWAYS},
    {ALONE(ROUTER, "ffn_gate_inp."), ALWAYS},
    {ALONE(EXPERT_GATE, "ffn_gate_exps."), ALWAYS},
    {ALONE(EXPERT_UP, "ffn_up_exps."), ALWAYS},
    {ALONE(EXPERT_DOWN, "ffn_down_exps."), ALWAYS},
    {FUSED(EXPERT_GATE, EXPERT_UP, "ffn_gate_up_exps."), ALWAYS},
    {ALONE(EXPERT_GATE, "ffn_gate.#."), ALWAYS}, /* Mixtral's first GGUFs */
    {ALONE(EXPERT_UP, "ffn_up.#."), ALWAYS},
    {ALONE(EXPERT_DOWN, "ffn_down.#."), ALWAYS},
    {ALONE(EMBEDDING, "token_embd."), ALWAYS},
    {ALONE(OUTPUT_NORM, "output_norm."), ALWAYS},
    {ALONE(OUTPUT, "output."), ALWAYS},
};

static const entry hf_entries[] = {
    {FUSED(Q, V, "self_attn.qkv_proj."), IF_FUSED},
    {FUSED(GATE, UP, "mlp.gate_up_proj."), IF_FUSED},
    {ALONE(MIXER_NORM, "input_layernorm."), ALWAYS},
    {ALONE(Q, "self_attn.q_proj."), ALWAYS},
    {ALONE(K, "self_attn.k_proj."), ALWAYS},
    {ALONE(V, "self_attn.v_proj."), ALWAYS},
    {ALONE(Q_NORM, "self_attn.q_norm."), ALWAYS},
    {ALONE(K_NORM, "self_attn.k_norm."), ALWAYS},
    {ALONE(MIXER_OUT, "self_attn.o_proj."), ALWAYS},
    {ALONE(MIXER_POST_NORM, "post_attention_layernorm."), ALWAYS},
    {ALONE(FFN_NORM, "post_attention_layernorm."), UNLESS_POST_NORMS},
    {ALONE(FFN_NORM, "pre_feedforward_layernorm."), IF_POST_NORMS},
    {ALONE(GATE, "mlp.gate_proj."), ALWAYS},
    {ALONE(UP, "mlp.up_proj."), ALWAYS},
    {ALONE(DOWN, "mlp.down_proj."), ALWAYS},
    {ALONE(FFN_POST_NORM, "post_feedforward_layernorm."), ALWAYS},
    {ALONE(ROUTER, "block_sparse_moe.gate."), IF_SPARSE_BLOCK},
    {ALONE(EXPERT_GATE, "block_sparse_moe.experts.#.w1."), IF_SPARSE_BLOCK},
    {ALONE(EXPERT_UP, "block_sparse_moe.experts.#.w3."), IF_SPARSE_BLOCK},
    {ALONE(EXPERT_DOWN, "block_sparse_moe.experts.#.w2."), IF_SPARSE_BLOCK},
    {ALONE(ROUTER, "mlp.gate."), ALWAYS},
    {ALONE(EXPERT_GATE, "mlp.experts.#.gate_proj."), ALWAYS},
    {ALONE(EXPERT_UP, "mlp.experts.#.up_proj."), ALWAYS},
    {ALONE(EXPERT_DOWN, "mlp.experts.#.down_proj."), ALWAYS},
    {FUSED(EXPERT_GATE, EXPERT_UP, "mlp.experts.gate_up_proj"), ALWAYS}, /* `transformers` 5 */
    {ALONE(EXPERT_DOWN, "mlp.experts.down_proj"), ALWAYS},
    {ALONE(EMBEDDING, "embed_tokens."), ALWAYS},
    {ALONE(OUTPUT_NORM, "norm."), ALWAYS},
    {ALONE(OUTPUT, "lm_head."), ALWAYS},
};

static bool holds(condition when, const td_family *family)
{
    if (when == IF_FUSED)
        return family->is_fused;
    if (when == IF_SPARSE_BLOCK)
        return family->has_sparse_block;
    return when == ALWAYS || (when == IF_POST_NORMS) == family->has_post_norms;
}

const td_spelling *td_spelling_next(const td_config *config, td_role role, size_t *cursor)
{
    const entry *entries = config->is_gguf ? gguf_entries : hf_entries;
    size_t count = config->is_gguf ? TD_COUNT(gguf_entries) : TD_COUNT(hf_entries);
    while (*cursor < count) {
        const entry *e = &entries[(*cursor)++];
        if (role >= e->spelling.first && role <= e->spelling.last && holds(e->when, config->family))
            return &e->spelling;
    }
    return NULL;
}

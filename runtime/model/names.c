#include "model/names.h"

static const td_spelling gguf_names[] = {
    {"attn_norm.", .roles = {TD_ROLE_MIXER_NORM}},
    {"attn_q.", .roles = {TD_ROLE_Q}},
    {"attn_k.", .roles = {TD_ROLE_K}},
    {"attn_v.", .roles = {TD_ROLE_V}},
    {"attn_qkv.", .roles = {TD_ROLE_Q, TD_ROLE_K, TD_ROLE_V}},
    {"attn_q_norm.", .roles = {TD_ROLE_Q_NORM}},
    {"attn_k_norm.", .roles = {TD_ROLE_K_NORM}},
    {"attn_output.", .roles = {TD_ROLE_MIXER_OUT}},
    {"post_attention_norm.", .roles = {TD_ROLE_MIXER_POST_NORM}},
    {"ffn_norm.", .roles = {TD_ROLE_FFN_NORM}},
    {"ffn_gate.", .roles = {TD_ROLE_GATE}},
    {"ffn_up.", .roles = {TD_ROLE_UP}},
    {"ffn_down.", .roles = {TD_ROLE_DOWN}},
    {"post_ffw_norm.", .roles = {TD_ROLE_FFN_POST_NORM}},
    {"ffn_gate_shexp.", .roles = {TD_ROLE_SHARED_GATE}},
    {"ffn_up_shexp.", .roles = {TD_ROLE_SHARED_UP}},
    {"ffn_down_shexp.", .roles = {TD_ROLE_SHARED_DOWN}},
    {"ffn_gate_inp.", .roles = {TD_ROLE_ROUTER}},
    {"ffn_gate_exps.", .roles = {TD_ROLE_EXPERT_GATE}},
    {"ffn_up_exps.", .roles = {TD_ROLE_EXPERT_UP}},
    {"ffn_down_exps.", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"ffn_gate_up_exps.", .roles = {TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP}},
    {"ffn_gate.#.", .roles = {TD_ROLE_EXPERT_GATE}}, /* Mixtral's first GGUFs */
    {"ffn_up.#.", .roles = {TD_ROLE_EXPERT_UP}},
    {"ffn_down.#.", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"token_embd.", .roles = {TD_ROLE_EMBEDDING}},
    {"output_norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {"nextn.enorm.", .roles = {TD_ROLE_TOKEN_NORM}},
    {"nextn.hnorm.", .roles = {TD_ROLE_GIVEN_NORM}},
    {"nextn.eh_proj.", .roles = {TD_ROLE_JOIN}},
    {"nextn.shared_head_norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {"output.", .roles = {TD_ROLE_OUTPUT}},
    {0},
};

static const td_spelling hf_names[] = {
    {"input_layernorm.", .roles = {TD_ROLE_MIXER_NORM}},
    {"self_attn.q_proj.", .roles = {TD_ROLE_Q}},
    {"self_attn.k_proj.", .roles = {TD_ROLE_K}},
    {"self_attn.v_proj.", .roles = {TD_ROLE_V}},
    {"self_attn.q_norm.", .roles = {TD_ROLE_Q_NORM}},
    {"self_attn.k_norm.", .roles = {TD_ROLE_K_NORM}},
    {"self_attn.o_proj.", .roles = {TD_ROLE_MIXER_OUT}},
    {"post_attention_layernorm.", .roles = {TD_ROLE_MIXER_POST_NORM}},
    {"post_attention_layernorm.", .roles = {TD_ROLE_FFN_NORM}},
    {"mlp.gate_proj.", .roles = {TD_ROLE_GATE}},
    {"mlp.up_proj.", .roles = {TD_ROLE_UP}},
    {"mlp.down_proj.", .roles = {TD_ROLE_DOWN}},
    {"post_feedforward_layernorm.", .roles = {TD_ROLE_FFN_POST_NORM}},
    {"mlp.gate.", .roles = {TD_ROLE_ROUTER}},
    {"mlp.experts.#.gate_proj.", .roles = {TD_ROLE_EXPERT_GATE}},
    {"mlp.experts.#.up_proj.", .roles = {TD_ROLE_EXPERT_UP}},
    {"mlp.experts.#.down_proj.", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"mlp.experts.gate_up_proj",
     .roles = {TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP}}, /* `transformers` 5 */
    {"mlp.experts.down_proj", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"embed_tokens.", .roles = {TD_ROLE_EMBEDDING}},
    {"norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {"enorm.", .roles = {TD_ROLE_TOKEN_NORM}},
    {"hnorm.", .roles = {TD_ROLE_GIVEN_NORM}},
    {"eh_proj.", .roles = {TD_ROLE_JOIN}},
    {"shared_head.norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {"lm_head.", .roles = {TD_ROLE_OUTPUT}},
    {0},
};

/* The first from `spelling` on that has the role, or NULL. */
static const td_spelling *find(const td_spelling *spelling, td_role role)
{
    for (; spelling && spelling->name; spelling++) {
        for (size_t i = 0; i < TD_MAX_FUSED_ROLES; i++) {
            if (spelling->roles[i] == role)
                return spelling;
        }
    }
    return NULL;
}

const td_spelling *td_spelling_next(const td_config *config, td_role role, const td_spelling *last)
{
    if (last)
        return find(last + 1, role);
    const td_family *family = config->family;
    const td_spelling *own = find(config->is_gguf ? family->gguf_names : family->hf_names, role);
    return own ? own : find(config->is_gguf ? gguf_names : hf_names, role);
}

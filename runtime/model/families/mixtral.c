/* Mixtral: Mistral with experts. Its GGUFs are of the llama architecture. */
#include "model/names.h"

/* It has no setting for this, and `transformers` ignores a "norm_topk_prob". */
static void renormalise(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)config, (void)spec;
    layer->ffn.experts.renormalise = true;
}

static const td_spelling hf_names[] = {
    {"block_sparse_moe.gate.", .roles = {TD_ROLE_ROUTER}},
    {"block_sparse_moe.experts.#.w1.", .roles = {TD_ROLE_EXPERT_GATE}},
    {"block_sparse_moe.experts.#.w3.", .roles = {TD_ROLE_EXPERT_UP}},
    {"block_sparse_moe.experts.#.w2.", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"mlp.gate.", .roles = {TD_ROLE_ROUTER}}, /* `transformers` 5 */
    {"mlp.experts.gate_up_proj", .roles = {TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP}},
    {"mlp.experts.down_proj", .roles = {TD_ROLE_EXPERT_DOWN}},
    {0},
};

const td_family td_family_mixtral = {
    .hf_name = "mixtral",
    .hf_defaults = TD_JSON({
        "num_key_value_heads" : 8,
        "rms_norm_eps" : 1e-5,
        "rope_theta" : 1e6,
        "num_local_experts" : 8,
        "num_experts_per_tok" : 2
    }),
    .windows = TD_WINDOWS_ALL,
    .has_experts = true,
    .hf_names = hf_names,
    .read_own = renormalise,
};

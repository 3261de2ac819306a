/* Mixtral: Mistral with experts. Its GGUFs are of the llama architecture. */
#include "model/family.h"

const td_family td_family_mixtral = {
    .hf_name = "mixtral",
    .hf_defaults = TD_JSON({
        "num_key_value_heads" : 8,
        "rms_norm_eps" : 1e-5,
        "rope_theta" : 1e6,
        "num_local_experts" : 8,
        "num_experts_per_tok" : 2,
        "norm_topk_prob" : true
    }),
    .windows = TD_WINDOWS_ALL,
    .has_experts = true,
    .has_sparse_block = true,
};

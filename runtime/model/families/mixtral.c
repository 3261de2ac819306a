/* Mixtral: Mistral with experts. Its GGUFs are of the llama architecture. */
#include "model/spec.h"

/* It has no setting for this, and `transformers` ignores a "norm_topk_prob". */
static void renormalise(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)config, (void)spec;
    layer->ffn.experts.renormalise = true;
}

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
    .has_sparse_block = true,
    .read_own = renormalise,
};

/* Ministral 3 and Devstral 2: Mistral with YaRN, and queries that grow with their position. Their
 * folders are in the wrapper that mistral.c names. */
#include "model/family.h"

const td_family td_family_ministral3 = {
    .hf_name = "ministral3",
    .gguf_name = "mistral3",
    .hf_defaults = TD_JSON({
        "vocab_size" : 131072,
        "hidden_size" : 4096,
        "intermediate_size" : 14336,
        "num_hidden_layers" : 34,
        "num_attention_heads" : 32,
        "num_key_value_heads" : 8,
        "head_dim" : 128,
        "max_position_embeddings" : 262144,
        "rms_norm_eps" : 1e-5,
        "rope_parameters" : {
            "rope_type" : "yarn",
            "rope_theta" : 1e6,
            "factor" : 16,
            "original_max_position_embeddings" : 16384,
            "mscale" : 1,
            "mscale_all_dim" : 1,
            "llama_4_scaling_beta" : 0.1
        }
    }),
    .windows = TD_WINDOWS_ALL,
    .grows_queries = true,
    .gguf_interleaves = true,
    .gguf_keys = (const char *const[]){"attention.temperature_scale",
                                       "rope.scaling.yarn_log_multiplier", NULL},
    .hf_keys = (const char *const[]){"llama_4_scaling_beta", "max_position_embeddings", NULL},
};

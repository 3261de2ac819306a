/* Qwen3's mixtures. A configuration may leave some layers dense (layers.c). */
#include "model/family.h"

const td_family td_family_qwen3_moe = {
    .hf_name = "qwen3_moe",
    .gguf_name = "qwen3moe",
    .hf_defaults = TD_JSON({
        "num_key_value_heads" : 4,
        "sliding_window" : 4096,
        "num_local_experts" : 128,
        "num_experts_per_tok" : 8,
        "moe_intermediate_size" : 768
    }),
    .windows = TD_WINDOWS_IF_ASKED,
    .has_qk_norms = true,
    .has_experts = true,
    .lists_dense_layers = true,
};

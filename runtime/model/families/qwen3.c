/* Qwen3's dense models. */
#include "model/family.h"

const td_family td_family_qwen3 = {
    .hf_name = "qwen3",
    .gguf_name = "qwen3",
    .hf_defaults = TD_JSON({"head_dim" : 128, "sliding_window" : 4096, "max_window_layers" : 28}),
    .windows = TD_WINDOWS_UPPER,
    .lists_windows = true,
    .has_qk_norms = true,
};

/* Qwen2 and 2.5. */
#include "model/family.h"

const td_family td_family_qwen2 = {
    .hf_name = "qwen2",
    .gguf_name = "qwen2",
    .hf_defaults = TD_JSON({"sliding_window" : 4096, "max_window_layers" : 28}),
    .windows = TD_WINDOWS_UPPER,
    .lists_windows = true,
    .has_qkv_biases = true,
};

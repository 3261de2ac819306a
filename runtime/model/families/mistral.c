/* Mistral: Llama with a window. Its GGUFs are of the llama architecture. */
#include "model/family.h"

const td_family td_family_mistral = {
    .hf_name = "mistral",
    .hf_wrapper = "mistral3",
    .hf_defaults = TD_JSON({"num_key_value_heads" : 8, "sliding_window" : 4096}),
    .windows = TD_WINDOWS_ALL,
    .lists_windows = true,
};

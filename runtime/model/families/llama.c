/* Llama 2 and 3, and the many models that took their architecture. */
#include "model/family.h"

const td_family td_family_llama = {
    .hf_name = "llama",
    .gguf_name = "llama",
    .hf_defaults = "{}",
    .gguf_may_have_experts = true,
    .gguf_interleaves = true,
};

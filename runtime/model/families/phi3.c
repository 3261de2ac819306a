/* Phi-3 and Phi-4. */
#include "model/family.h"

const td_family td_family_phi3 = {
    .hf_name = "phi3",
    .gguf_name = "phi3",
    .hf_defaults = TD_JSON({"rms_norm_eps" : 1e-5, "original_max_position_embeddings" : 4096}),
    .windows = TD_WINDOWS_ALL,
    .rotates_partly = true,
    .misnames_longrope = true,
    .is_fused = true,
};

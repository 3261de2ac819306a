#include "model/family.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const td_family families[] = {
    {.hf_name = "llama", .gguf_name = "llama", .gguf_interleaves = true, .hf_defaults = "{}"},
    {.hf_name = "mistral", .windows = TD_WINDOWS_ALL,
     .hf_defaults = JSON({"num_key_value_heads": 8, "sliding_window": 4096})},
    {.hf_name = "mixtral", .windows = TD_WINDOWS_ALL, .has_experts = true,
     .has_sparse_block = true,
     .hf_defaults = JSON({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                          "num_local_experts": 8, "num_experts_per_tok": 2,
                          "norm_topk_prob": true})},
    {.hf_name = "qwen2", .gguf_name = "qwen2", .windows = TD_WINDOWS_UPPER, .has_qkv_biases = true,
     .hf_defaults = JSON({"sliding_window": 4096, "max_window_layers": 28})},
    {.hf_name = "qwen3", .gguf_name = "qwen3", .windows = TD_WINDOWS_UPPER, .has_qk_norms = true,
     .hf_defaults = JSON({"head_dim": 128, "sliding_window": 4096, "max_window_layers": 28})},
    {.hf_name = "qwen3_moe", .gguf_name = "qwen3moe", .windows = TD_WINDOWS_IF_ASKED,
     .has_qk_norms = true, .has_experts = true,
     .hf_defaults = JSON({"num_key_value_heads": 4, "sliding_window": 4096,
                          "num_local_experts": 128, "num_experts_per_tok": 8,
                          "moe_intermediate_size": 768, "norm_topk_prob": false})},
    {.hf_name = "gemma3_text", .gguf_name = "gemma3", .windows = TD_WINDOWS_INTERLEAVED,
     .has_qk_norms = true, .is_gemma = true,
     .hf_defaults = JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                          "num_hidden_layers": 26, "num_attention_heads": 8,
                          "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
                          "max_position_embeddings": 131072, "sliding_window": 4096,
                          "rope_theta": 1e6, "tie_word_embeddings": true})},
    {.hf_name = "phi3", .gguf_name = "phi3", .windows = TD_WINDOWS_ALL, .is_fused = true,
     .rotates_partly = true,
     .hf_defaults = JSON({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096})},
};
/* clang-format on */

static const char *name_of(const td_family *family, bool is_gguf)
{
    return is_gguf ? family->gguf_name : family->hf_name;
}

const td_family *td_family_find(const char *name, bool is_gguf)
{
    for (const td_family *family = families; family < families + TD_COUNT(families); family++) {
        if (name_of(family, is_gguf) && strcmp(name, name_of(family, is_gguf)) == 0)
            return family;
    }
    return NULL;
}

void td_family_names(bool is_gguf, char *text, size_t capacity)
{
    size_t used = 0;
    for (size_t i = 0; i < TD_COUNT(families) && used < capacity; i++) {
        const char *name = name_of(&families[i], is_gguf);
        if (name)
            used += (size_t)snprintf(text + used, capacity - used, "%s%s", used ? ", " : "", name);
    }
}

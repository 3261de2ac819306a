/* Phi-3 and Phi-4. */
#include "model/names.h"

static const td_spelling gguf_names[] = {
    {"attn_qkv.", .roles = {TD_ROLE_Q, TD_ROLE_K, TD_ROLE_V}},
    {"attn_q.", .roles = {TD_ROLE_Q}},
    {"attn_k.", .roles = {TD_ROLE_K}},
    {"attn_v.", .roles = {TD_ROLE_V}},
    {"ffn_up.", .roles = {TD_ROLE_GATE, TD_ROLE_UP}},
    {0},
};

static const td_spelling hf_names[] = {
    {"self_attn.qkv_proj.", .roles = {TD_ROLE_Q, TD_ROLE_K, TD_ROLE_V}},
    {"mlp.gate_up_proj.", .roles = {TD_ROLE_GATE, TD_ROLE_UP}},
    {0},
};

const td_family td_family_phi3 = {
    .hf_name = "phi3",
    .gguf_name = "phi3",
    .hf_defaults = TD_JSON({"rms_norm_eps" : 1e-5, "original_max_position_embeddings" : 4096}),
    .windows = TD_WINDOWS_ALL,
    .rotates_partly = true,
    .misnames_longrope = true,
    .gguf_names = gguf_names,
    .hf_names = hf_names,
};

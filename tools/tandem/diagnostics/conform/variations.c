#include "diagnostics/conform/variations.h"

#include <math.h>

#define WINDOW 20U

static uint32_t add_rope(td_spec *spec, td_rope rope)
{
    spec->ropes[spec->rope_count] = rope;
    return spec->rope_count++;
}

static td_attention_spec attention_of(td_heads heads, uint32_t window, uint32_t rope)
{
    return (td_attention_spec){heads, window, rope, .scale = 1 / sqrtf((float)heads.dim)};
}

void conform_mix_layers(td_spec *spec)
{
    spec->layers[1].attention = attention_of((td_heads){6, 1, 32}, 0, TD_NO_ROPE);
    spec->layers[2].attention =
        attention_of((td_heads){2, 2, 128}, WINDOW, add_rope(spec, (td_rope){128}));
}

void conform_add_recurrence(td_spec *spec)
{
    td_layer_spec *layers = spec->layers;
    spec->ropes[0] = (td_rope){16, .split_halves = true, .query_growth = 0.3F, .query_period = 16};
    layers[0].mixer = TD_MIXER_DELTA_NET;
    layers[0].recurrent = (td_recurrent_spec){4, {2, 4, 16, 32, .is_tiled = true}};
    layers[1].attention.has_gate = layers[1].attention.has_qk_norms = true;
    layers[1].ffn.experts =
        (td_experts){4, 2, 32, .renormalise = true, .shared_width = 32, .weighs_shared = true};
    layers[2].mixer = TD_MIXER_SHORT_CONV;
    layers[2].recurrent.taps = 3;
    layers[2].ffn.experts = (td_experts){4,
                                         2,
                                         32,
                                         .renormalise = true,
                                         .uses_sigmoid = true,
                                         .has_choice_biases = true,
                                         .scale = 1.5F,
                                         .shared_width = 32};
    layers[3].attention.has_gate = true;
}

void conform_add_borrowers(td_spec *spec)
{
    td_layer_spec *layers = spec->layers;
    spec->embedding_scale = sqrtf((float)spec->width);
    spec->table_width = 16;
    spec->logit_cap = 3;
    layers[0].attention.window = WINDOW;
    layers[0].attention.has_sinks = true;
    layers[1].attention = attention_of((td_heads){2, 1, 128}, 0,
                                       add_rope(spec, (td_rope){128, .split_halves = true}));
    layers[1].attention.source = TD_KV_FROM_KEYS;
    for (uint32_t i = 0; i < 2; i++) {
        layers[i].attention.has_qk_norms = layers[i].attention.normalises_values = true;
        layers[i].ffn.gate = TD_GATE_GELU;
        layers[i].has_post_norms = layers[i].has_factor = true;
        layers[i + 2] = layers[i];
        layers[i + 2].attention.source = TD_KV_BORROWED;
        layers[i + 2].attention.lender = i;
    }
    layers[1].ffn.experts = (td_experts){
        4, 2, 32, .renormalise = true, .has_expert_scales = true, .is_beside_dense = true};
    layers[2].ffn = (td_ffn_spec){TD_GATE_CLAMPED, .experts = {4, 2, 32, .renormalise = true}};
    layers[2].has_post_norms = false;
}

#include "model/family.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

extern const td_family td_family_llama, td_family_mistral, td_family_mixtral, td_family_qwen2,
    td_family_qwen3, td_family_qwen3_moe, td_family_gemma3, td_family_phi3, td_family_qwen35,
    td_family_qwen35_moe, td_family_qwen3_next, td_family_gemma4, td_family_gemma4_unified,
    td_family_gpt_oss, td_family_lfm2, td_family_ministral3, td_family_glm4_moe, td_family_smollm3,
    td_family_granite, td_family_granite4, td_family_bert, td_family_roberta, td_family_xlm_roberta;

static const td_family *const families[] = {
    &td_family_llama,          &td_family_mistral,    &td_family_mixtral,     &td_family_qwen2,
    &td_family_qwen3,          &td_family_qwen3_moe,  &td_family_gemma3,      &td_family_phi3,
    &td_family_qwen35,         &td_family_qwen35_moe, &td_family_qwen3_next,  &td_family_gemma4,
    &td_family_gemma4_unified, &td_family_gpt_oss,    &td_family_lfm2,        &td_family_ministral3,
    &td_family_glm4_moe,       &td_family_smollm3,    &td_family_granite,     &td_family_granite4,
    &td_family_bert,           &td_family_roberta,    &td_family_xlm_roberta,
};

/* The names are those of both formats, each between spaces. */
static const struct {
    const char *what, *names;
} lacking[] = {
    {"several residual streams, an indexer and hashed n-grams",
     " qwen4exp qwen4_exp qwen4_exp_text "},
    {"latent attention", " deepseek2 deepseek_v2 deepseek_v3 deepseek32 deepseek_v32 glm4_moe_lite "
                         "glm-dsa glm_moe_dsa kimi_k2 kimi-linear kimi_linear minicpm3 mistral4 "},
    {"Mamba-2 layers", " mamba2 bamba zamba2 falcon-h1 falcon_h1 granitehybrid nemotron_h "
                       "nemotron_h_moe "},
};

static const char *name_of(const td_family *family, bool is_gguf)
{
    return is_gguf ? family->gguf_name : family->hf_name;
}

const td_family *td_family_find(const char *name, bool is_gguf)
{
    for (size_t i = 0; i < TD_COUNT(families); i++) {
        const char *own = name_of(families[i], is_gguf);
        if (own && strcmp(name, own) == 0)
            return families[i];
    }
    return NULL;
}

const td_family *td_family_in_wrapper(const char *hf_name)
{
    for (size_t i = 0; i < TD_COUNT(families); i++) {
        if (families[i]->hf_wrapper && strcmp(hf_name, families[i]->hf_wrapper) == 0)
            return families[i];
    }
    return NULL;
}

const char *td_family_lacks(const char *name)
{
    char word[64];
    snprintf(word, sizeof(word), " %s ", name);
    for (size_t i = 0; i < TD_COUNT(lacking); i++) {
        if (strstr(lacking[i].names, word))
            return lacking[i].what;
    }
    return NULL;
}

void td_family_names(bool is_gguf, char *text, size_t capacity)
{
    size_t used = 0;
    for (size_t i = 0; i < TD_COUNT(families) && used < capacity; i++) {
        const char *name = name_of(families[i], is_gguf);
        if (name)
            used += (size_t)snprintf(text + used, capacity - used, "%s%s", used ? ", " : "", name);
    }
}

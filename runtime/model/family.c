#include "model/family.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

extern const td_family td_family_llama, td_family_mistral, td_family_mixtral, td_family_qwen2,
    td_family_qwen3, td_family_qwen3_moe, td_family_gemma3, td_family_phi3;

static const td_family *const families[] = {
    &td_family_llama, &td_family_mistral,   &td_family_mixtral, &td_family_qwen2,
    &td_family_qwen3, &td_family_qwen3_moe, &td_family_gemma3,  &td_family_phi3,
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

void td_family_names(bool is_gguf, char *text, size_t capacity)
{
    size_t used = 0;
    for (size_t i = 0; i < TD_COUNT(families) && used < capacity; i++) {
        const char *name = name_of(families[i], is_gguf);
        if (name)
            used += (size_t)snprintf(text + used, capacity - used, "%s%s", used ? ", " : "", name);
    }
}

#include "placement/model.h"

#include <string.h>

static td_model *copy_of(const td_model *model, size_t source_count)
{
    size_t bytes = sizeof(*model) + source_count * sizeof(td_source);
    td_model *copy = td_zalloc(bytes);
    if (copy) {
        memcpy(copy, model, bytes);
        copy->source_count = source_count;
    }
    return copy;
}

td_model *td_model_with_kv_type(const td_model *model, uint32_t kv_type)
{
    td_model *copy = copy_of(model, model->source_count);
    if (copy)
        td_spec_set_kv_type(&copy->spec, kv_type);
    return copy;
}

td_model *td_model_sample(const td_model *model, uint32_t layers)
{
    td_model *copy = copy_of(model, td_role_index(0, layers));
    if (!copy)
        return NULL;
    copy->spec.layer_count = layers;
    copy->spec.table_width = 0;
    for (td_source *source = copy->sources; source < copy->sources + copy->source_count; source++) {
        if (td_role_exists(&model->spec, source->role, source->layer) &&
            !td_role_exists(&copy->spec, source->role, source->layer))
            *source = (td_source){0};
    }
    td_rope *rope = &copy->spec.ropes[0];
    for (uint32_t layer = 0; layer < layers; layer++) {
        td_attention_spec *attention = &copy->spec.layers[layer].attention;
        attention->window = attention->rope = 0;
        if (td_attends(&copy->spec.layers[layer]))
            rope->rotated_dim = TD_MIN(rope->rotated_dim, attention->heads.dim);
    }
    td_model_derive(copy);
    return copy;
}

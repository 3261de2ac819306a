/* The sampling settings that a model's files suggest. */
#include <float.h>

#include "engine/model.h"
#include "tandem/engine.h"

static void read_number(td_settings *s, const char *key, double min, double max, float *out)
{
    const json_t *value = json_object_get(s->object, key);
    if (!td_settings_has(s, key))
        return;
    if (json_is_number(value) && json_number_value(value) >= min && json_number_value(value) <= max)
        *out = (float)json_number_value(value);
    else
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be a number from %g to %g", key, min,
                         max);
}

static tandem_status read_all(td_settings s, bool is_gguf, tandem_request_params *p)
{
    float top_k = (float)p->top_k, top_p = -1;
    read_number(&s, is_gguf ? "general.sampling.temp" : "temperature", 0, 100, &p->temperature);
    read_number(&s, is_gguf ? "general.sampling.top_k" : "top_k", -1, INT32_MAX, &top_k);
    read_number(&s, is_gguf ? "general.sampling.top_p" : "top_p", 0, 1, &top_p);
    read_number(&s, is_gguf ? "general.sampling.min_p" : "min_p", 0, 1, &p->min_p);
    read_number(&s, is_gguf ? "general.sampling.penalty_repeat" : "repetition_penalty", 0.01, 100,
                &p->repetition_penalty);
    p->top_k = top_k == (float)p->top_k ? p->top_k : (uint32_t)TD_MAX(top_k, 0);
    p->top_p = top_p < 0 ? p->top_p : TD_MAX(top_p, FLT_MIN);
    if (!td_settings_flag(&s, "do_sample", true))
        p->temperature = 0;
    return s.status;
}

tandem_status tandem_model_sampling(const tandem_model *model, tandem_request_params *params,
                                    tandem_error *err)
{
    size_t size = offsetof(tandem_request_params, seed);
    if (params->size < size)
        return td_fail(err, TANDEM_E_INVALID, "set `size` to sizeof(tandem_request_params)");
    const td_checkpoint *checkpoint = model->checkpoint;
    td_settings s = td_checkpoint_settings(checkpoint, err);
    td_path path = td_path_join(checkpoint->path.text, "generation_config.json");
    json_t *file = NULL;
    if (!checkpoint->is_gguf) {
        TD_TRY(td_json_load_optional(path.text, &file, err));
        s = (td_settings){file, path.text, TANDEM_OK, err};
    }
    tandem_request_params suggested;
    tandem_status status = read_all(s, checkpoint->is_gguf, memcpy(&suggested, params, size));
    if (!status)
        memcpy(params, &suggested, size);
    json_decref(file);
    return status;
}

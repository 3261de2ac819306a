#include "model/mtp.h"

#include "model/resolve.h"

/* JOIN's input is bound by halves, and a binding starts at a multiple of TD_SPAN_ALIGN. */
#define WIDTH_STEP (TD_SPAN_ALIGN / (uint32_t)sizeof(float))

/* Its layer attends as the model's do, and has the FFN of the model's last. */
static td_spec spec_of_head(const td_spec *model)
{
    td_spec head = *model;
    head.followed_layers = model->layer_count;
    head.layer_count = 1;
    head.layers[0] = model->layers[td_first_attending(model)];
    head.layers[0].ffn = model->layers[model->layer_count - 1].ffn;
    return head;
}

tandem_status td_mtp_create(const td_checkpoint *checkpoint, const td_model *model, td_model **out,
                            tandem_error *err)
{
    *out = NULL;
    td_spec spec = spec_of_head(&model->spec);
    td_config config;
    tandem_status status = td_config_open(&config, checkpoint, err);
    bool has_head = !status && config.family->has_draft_layers &&
                    td_has_tensor_for(&config, &spec, TD_ROLE_JOIN);
    td_config_close(&config);
    if (!has_head)
        return status;
    if (spec.width % WIDTH_STEP)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: an MTP head's width must be a multiple of %u, and this one's is %u",
                       checkpoint->path.text, WIDTH_STEP, spec.width);
    return td_model_create_as(checkpoint, NULL, &spec, out, err);
}

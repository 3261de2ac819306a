#include "model/model.h"

#include "model/resolve.h"
#include "model/rope_settings.h"
#include "model/spec_settings.h"

/* The strips follow the sources: one for each role, and for each of an expert's three matrices. */
static td_model *allocate(const td_spec *spec)
{
    size_t sources = td_role_index(0, spec->layer_count), strips = sources;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        strips += 3 * (size_t)spec->layers[layer].ffn.experts.count;
    td_model *model =
        td_zalloc(sizeof(*model) + sources * sizeof(td_source) + strips * sizeof(td_strip));
    if (model) {
        model->spec = *spec;
        model->source_count = sources;
    }
    return model;
}

/* A tied output shares the embedding's source. Looking a token up takes no notice of biases. */
static void suppress_tokens(td_config *config, td_model *model)
{
    td_role output = td_model_is_tied(model) ? TD_ROLE_EMBEDDING : TD_ROLE_OUTPUT;
    td_suppressed_read(config, model->spec.vocab, &model->suppressed);
    if (model->suppressed.count)
        model->sources[td_role_index(output, 0)].suppressed = &model->suppressed;
}

static tandem_status create(td_config *config, const td_spec *given, td_model **out,
                            tandem_error *err)
{
    td_spec stated;
    if (!given)
        TD_TRY(td_spec_read(config, &stated));
    td_model *model = allocate(given ? given : &stated);
    if (!model)
        return td_fail_no_memory(err);
    model->checkpoint = config->checkpoint;
    model->path = config->checkpoint->path.text;

    /* RoPE is last, since a wrong head size shows more plainly in the tensors than in its lists. */
    tandem_status status = td_resolve_roles(config, model, err);
    if (!status && !given) {
        if (!td_is_encoder(&model->spec))
            td_rope_read(config, &model->spec);
        if (!model->spec.lacks_output)
            suppress_tokens(config, model);
        status = config->s.status;
    }
    if (status) {
        td_free(model);
        return status;
    }
    td_model_derive(model);
    *out = model;
    return TANDEM_OK;
}

void td_model_derive(td_model *model)
{
    td_spec_group_layers(&model->spec);
    td_graph_build(&model->spec, &model->graph);
}

tandem_status td_model_create_as(const td_checkpoint *checkpoint, const td_family *family,
                                 const td_spec *spec, td_model **out, tandem_error *err)
{
    *out = NULL;
    td_config config;
    tandem_status status = td_config_open(&config, checkpoint, err);
    if (family)
        config.family = family;
    if (!status)
        status = create(&config, spec, out, err);
    td_config_close(&config);
    return status;
}

tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err)
{
    return td_model_create_as(checkpoint, NULL, NULL, out, err);
}

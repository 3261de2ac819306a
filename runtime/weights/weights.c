#include "weights/weights.h"

#include <strings.h>

td_share td_share_all(const td_spec *spec)
{
    return (td_share){.end_layer = spec->layer_count,
                      .end_expert_layer = spec->layer_count,
                      .embedding = true,
                      .table = true,
                      .head = true};
}

tandem_status td_quantize_format(const char *name, const td_format **out, tandem_error *err)
{
    static const char *const targets[] = {"Q8_0", "Q4_0"};
    *out = NULL;
    for (size_t i = 0; name && i < TD_COUNT(targets); i++) {
        if (strcasecmp(name, targets[i]) == 0)
            *out = td_format_by_name(targets[i]);
    }
    if (name && !*out)
        return td_fail(err, TANDEM_E_INVALID,
                       "weights cannot be converted to \"%s\"; use q8_0 or q4_0", name);
    return TANDEM_OK;
}

static bool holds(const td_model *model, const td_share *share, const td_source *source)
{
    td_role role = source->role;
    if (role == TD_ROLE_EMBEDDING)
        return share->embedding || (share->head && td_model_is_tied(model));
    if (role == TD_ROLE_TABLE)
        return share->table;
    if (role == TD_ROLE_OUTPUT_NORM || role == TD_ROLE_OUTPUT)
        return share->head;
    if (td_role_is_expert(role))
        return source->layer >= share->first_expert_layer &&
               source->layer < share->end_expert_layer;
    return (role == TD_ROLE_Q_NORM && share->attends) ||
           (source->layer >= share->first_layer && source->layer < share->end_layer);
}

/* A wrong choice of the next token costs far more than the output's bytes. */
static const td_format *format_for(const td_model *model, const td_source *source,
                                   const td_format *quantize)
{
    const td_format *stored = source->matrices[0].tensor->format;
    if (!quantize || stored->file_block > 1 || td_role_is_sensitive(source->role) ||
        source->cols % quantize->file_block)
        return stored;
    td_role output = td_model_is_tied(model) ? TD_ROLE_EMBEDDING : TD_ROLE_OUTPUT;
    return source->role == output ? td_format_by_name("Q8_0") : quantize;
}

static uint64_t vector_bytes(const td_source *source)
{
    if (source->role == TD_ROLE_K_NORM)
        return 0;
    uint64_t bytes = td_source_vector_floats(source) * sizeof(float);
    return source->role == TD_ROLE_Q_NORM ? 2 * bytes : bytes;
}

uint64_t td_share_bytes(const td_model *model, const td_share *share)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->source_count; i++) {
        const td_source *source = &model->sources[i];
        if (!holds(model, share, source))
            continue;
        bytes += vector_bytes(source);
        if (source->matrices)
            bytes += td_layout_tile_bytes(format_for(model, source, share->quantize)->layout,
                                          source->rows, source->cols) *
                     source->experts;
    }
    return bytes;
}

static tandem_status check_quantize(const td_model *model, const td_format *quantize,
                                    tandem_error *err)
{
    for (size_t i = 0; i < model->source_count; i++) {
        const td_source *source = &model->sources[i];
        if (source->matrices &&
            format_for(model, source, quantize) != source->matrices[0].tensor->format)
            return TANDEM_OK;
    }
    return td_fail(err, TANDEM_E_INVALID,
                   "%s: nothing can be converted to %s, since each matrix is quantised already or "
                   "its width is no multiple of %u; leave " TD_PARAM(quantize) " out",
                   model->path, quantize->name, quantize->file_block);
}

static tandem_status plan_weight(td_weights *weights, size_t index, const td_share *share,
                                 const td_device_info *info, tandem_error *err)
{
    const td_source *source = &weights->model->sources[index];
    td_weight *weight = &weights->of[index];
    if (!holds(weights->model, share, source))
        return TANDEM_OK;
    td_arena_reserve(&weights->arena, &weight->vector, vector_bytes(source));
    if (!source->matrices)
        return TANDEM_OK;

    weight->format = format_for(weights->model, source, share->quantize);
    weight->matrix = (td_matrix){.layout = weight->format->layout,
                                 .rows = source->rows,
                                 .cols = source->cols,
                                 .experts = source->experts};
    tandem_status status = td_arena_reserve_matrix(&weights->arena, info, &weight->matrix, err);
    return status ? td_context(err, status, "tensor %s", source->matrices[0].tensor->name)
                  : TANDEM_OK;
}

tandem_status td_weights_plan(const td_model *model, const td_device_info *info,
                              const td_share *share, td_weights **out, tandem_error *err)
{
    *out = NULL;
    if (share->quantize)
        TD_TRY(check_quantize(model, share->quantize, err));
    td_weights *weights = td_zalloc(sizeof(*weights) + model->source_count * sizeof(td_weight));
    if (!weights)
        return td_fail_no_memory(err);
    weights->model = model;
    for (size_t i = 0; i < model->source_count; i++) {
        tandem_status status = plan_weight(weights, i, share, info, err);
        if (status) {
            td_weights_destroy(weights);
            return status;
        }
    }
    *out = weights;
    return TANDEM_OK;
}

void td_weights_destroy(td_weights *weights)
{
    if (!weights)
        return;
    td_arena_destroy(&weights->arena);
    td_free(weights);
}

const td_weight *td_weights_find(const td_weights *weights, td_role role, uint32_t layer)
{
    if (weights->lender && (role == TD_ROLE_EMBEDDING || role == TD_ROLE_OUTPUT))
        weights = weights->lender;
    if (role == TD_ROLE_OUTPUT && td_model_is_tied(weights->model))
        role = TD_ROLE_EMBEDDING;
    return &weights->of[td_role_index(role, layer)];
}

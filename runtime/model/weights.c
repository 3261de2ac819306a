#include "model/weights.h"

#include "quant/repack.h"

#define STAGE_BYTES (2 * TD_MIB)

/* Two upload buffers in turn: one is filled while the device copies from the other. */
typedef struct uploader {
    td_device *dev;
    td_buffer *stages[2];
    td_ticket tickets[2];
    unsigned turn;
    td_bytes source;
} uploader;

static const td_tensor *vector_of(const td_source *source)
{
    return source->is_vector ? source->weight : source->bias;
}

static const td_tensor *matrix_of(const td_source *source)
{
    return source->is_vector ? NULL : source->weight;
}

static tandem_status plan_weight(td_weights *weights, size_t index, const td_device_info *info,
                                 tandem_error *err)
{
    const td_source *source = &weights->model->sources[index];
    td_weight *weight = &weights->of[index];
    if (vector_of(source))
        td_arena_reserve(&weights->arena, &weight->vector,
                         vector_of(source)->shape[0] * sizeof(float));

    const td_tensor *tensor = matrix_of(source);
    if (!tensor)
        return TANDEM_OK;
    weight->matrix = (td_matrix){
        .layout = tensor->format->layout,
        .rows = (uint32_t)tensor->shape[1],
        .cols = (uint32_t)tensor->shape[0],
        .experts = 1,
    };
    tandem_status status = td_arena_reserve_matrix(&weights->arena, info, &weight->matrix, err);
    return status ? td_context(err, status, "tensor %s", tensor->name) : TANDEM_OK;
}

tandem_status td_weights_plan(const td_model *model, const td_device_info *info, td_weights **out,
                              tandem_error *err)
{
    *out = NULL;
    td_weights *weights = td_zalloc(sizeof(*weights) + model->source_count * sizeof(td_weight));
    if (!weights)
        return td_fail_no_memory(err);
    weights->model = model;
    for (size_t i = 0; i < model->source_count; i++) {
        tandem_status status = plan_weight(weights, i, info, err);
        if (status) {
            td_weights_destroy(weights);
            return status;
        }
    }
    *out = weights;
    return TANDEM_OK;
}

static tandem_status begin_upload(uploader *up, uint64_t bytes, void **out, tandem_error *err)
{
    td_buffer **stage = &up->stages[up->turn];
    TD_TRY(td_device_wait(up->dev, up->tickets[up->turn], UINT64_MAX, err));
    if (!*stage || (*stage)->size < bytes) {
        td_buffer_destroy(*stage);
        TD_TRY(td_buffer_create(up->dev, TD_MEMORY_UPLOAD, TD_MAX(bytes, STAGE_BYTES), stage, err));
    }
    *out = (*stage)->mapped;
    return TANDEM_OK;
}

/* On the compute queue, so that every later program is ordered after it. */
static tandem_status end_upload(uploader *up, td_span to, uint64_t offset, uint64_t bytes,
                                tandem_error *err)
{
    td_copy copy = {up->stages[up->turn], to.buffer, 0, to.offset + offset, bytes};
    TD_TRY(td_device_copy(up->dev, TD_QUEUE_COMPUTE, &copy, 1, (td_ticket){0},
                          &up->tickets[up->turn], err));
    up->turn ^= 1;
    return TANDEM_OK;
}

static tandem_status upload_vector(uploader *up, const td_tensor *tensor, td_span to,
                                   tandem_error *err)
{
    void *stage;
    TD_TRY(begin_upload(up, to.size, &stage, err));
    TD_TRY(td_tensor_read_floats(tensor, stage, err));
    return end_upload(up, to, 0, to.size, err);
}

/* Repacking scatters small writes, which upload memory handles badly, so each tile is built in
 * ordinary memory first. */
static tandem_status stage_tiles(uploader *up, const td_tensor *tensor, const td_matrix *m,
                                 uint32_t first, uint32_t count, uint8_t *stage, tandem_error *err)
{
    uint64_t row_bytes = td_format_bytes(tensor->format, m->cols),
             tile_bytes = td_matrix_tile_bytes(m);
    uint32_t first_row = first * m->tile_rows,
             rows = TD_MIN(count * m->tile_rows, m->rows - first_row);
    if (!td_bytes_reserve(&up->source, tile_bytes + rows * row_bytes))
        return td_fail_no_memory(err);
    uint8_t *tile = (uint8_t *)up->source.data, *source = tile + tile_bytes;
    TD_TRY(td_file_read(tensor->file, tensor->offset + first_row * row_bytes, source,
                        rows * row_bytes, err));

    for (uint32_t row = 0; row < rows; row += m->tile_rows, stage += tile_bytes) {
        td_repack(tensor->format, source + row * row_bytes, TD_MIN(m->tile_rows, rows - row),
                  m->cols, m->tile_rows, tile);
        memcpy(stage, tile, tile_bytes);
    }
    return TANDEM_OK;
}

static tandem_status upload_matrix(uploader *up, const td_tensor *tensor, const td_matrix *m,
                                   tandem_error *err)
{
    uint64_t tile_bytes = td_matrix_tile_bytes(m);
    uint32_t most = (uint32_t)TD_MAX(STAGE_BYTES / tile_bytes, 1);
    for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
        uint32_t tiles = td_matrix_slice_tiles(m, slice);
        for (uint32_t done = 0; done < tiles; done += most) {
            uint32_t count = TD_MIN(most, tiles - done);
            void *stage;
            TD_TRY(begin_upload(up, count * tile_bytes, &stage, err));
            TD_TRY(
                stage_tiles(up, tensor, m, slice * m->tiles_per_slice + done, count, stage, err));
            TD_TRY(end_upload(up, m->slices[slice], done * tile_bytes, count * tile_bytes, err));
        }
    }
    return TANDEM_OK;
}

static tandem_status upload_all(uploader *up, const td_weights *weights, tandem_error *err)
{
    for (size_t i = 0; i < weights->model->source_count; i++) {
        const td_source *source = &weights->model->sources[i];
        if (vector_of(source))
            TD_TRY(upload_vector(up, vector_of(source), weights->of[i].vector, err));
        if (matrix_of(source))
            TD_TRY(upload_matrix(up, matrix_of(source), &weights->of[i].matrix, err));
    }
    return td_device_wait(up->dev, td_device_latest(up->dev, TD_QUEUE_COMPUTE), UINT64_MAX, err);
}

tandem_status td_weights_load(td_weights *weights, td_device *dev, tandem_error *err)
{
    TD_TRY(td_arena_commit(&weights->arena, dev, TD_MEMORY_WEIGHTS, err));
    uploader up = {.dev = dev};
    tandem_status status = upload_all(&up, weights, err);
    td_device_drain(dev);
    td_buffer_destroy(up.stages[0]);
    td_buffer_destroy(up.stages[1]);
    td_bytes_free(&up.source);
    return status;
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
    size_t index = td_role_index(role, layer);
    return &weights
                ->of[weights->model->sources[index].weight ? index
                                                           : td_role_index(TD_ROLE_EMBEDDING, 0)];
}

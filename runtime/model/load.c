/* td_weights_load(): from the checkpoint's rows to a device's tiles. */
#include <string.h>

#include "model/weights.h"
#include "quant/repack.h"

#define STAGE_BYTES (2 * TD_MIB)

/* Two upload buffers in turn: one is filled while the device copies from the other. */
typedef struct uploader {
    td_device *dev;
    td_buffer *stages[2];
    td_ticket tickets[2];
    unsigned turn;
    td_bytes stored, floats, converted, tile; /* what passes through the host on its way */
} uploader;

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

static tandem_status stage_vector(uploader *up, const td_model *model, const td_source *source,
                                  float *stage, tandem_error *err)
{
    const td_tensor *tensor = source->vector.tensor;
    if (!td_bytes_reserve(&up->floats, tensor->shape[0] * sizeof(float)))
        return td_fail_no_memory(err);
    float *all = (float *)up->floats.data;
    TD_TRY(td_tensor_read_floats(tensor, all, err));

    float offset = source->matrices ? 0 : model->norm_offset;
    for (uint32_t i = 0; i < (source->matrices ? source->rows : source->cols); i++)
        stage[i] = all[source->vector.first + i] + offset;
    return TANDEM_OK;
}

static tandem_status upload_vector(uploader *up, const td_model *model, const td_source *source,
                                   td_span to, tandem_error *err)
{
    void *stage;
    TD_TRY(begin_upload(up, to.size, &stage, err));
    TD_TRY(stage_vector(up, model, source, stage, err));
    if (source->role == TD_ROLE_Q_NORM)
        TD_TRY(stage_vector(up, model,
                            &model->sources[td_role_index(TD_ROLE_K_NORM, source->layer)],
                            (float *)stage + source->cols, err));
    return end_upload(up, to, 0, to.size, err);
}

/* Rows of a strip, in the weight's format. They last until the next call. */
static tandem_status read_rows(uploader *up, td_strip strip, const td_weight *weight,
                               uint32_t count, const uint8_t **out, tandem_error *err)
{
    const td_tensor *tensor = strip.tensor;
    uint32_t cols = weight->matrix.cols;
    uint64_t stored_bytes = td_format_bytes(tensor->format, cols);
    if (!td_bytes_reserve(&up->stored, count * stored_bytes))
        return td_fail_no_memory(err);
    uint8_t *stored = (uint8_t *)up->stored.data;
    *out = stored;
    TD_TRY(td_file_read(tensor->file, tensor->offset + strip.first * stored_bytes, stored,
                        count * stored_bytes, err));
    if (weight->format == tensor->format)
        return TANDEM_OK;

    uint64_t bytes = td_format_bytes(weight->format, cols);
    if (!td_bytes_reserve(&up->floats, cols * sizeof(float)) ||
        !td_bytes_reserve(&up->converted, count * bytes))
        return td_fail_no_memory(err);
    float *values = (float *)up->floats.data;
    uint8_t *converted = (uint8_t *)up->converted.data;
    for (uint32_t row = 0; row < count; row++) {
        td_format_decode(tensor->format, stored + row * stored_bytes, cols, values);
        td_format_encode(weight->format, values, cols, converted + row * bytes);
    }
    *out = converted;
    return TANDEM_OK;
}

/* `count` tiles of one expert, from its tile `first`. Repacking scatters small writes, which upload
 * memory handles badly, so each tile is built in ordinary memory first. */
static tandem_status stage_tiles(uploader *up, td_strip strip, const td_weight *weight,
                                 uint32_t first, uint32_t count, uint8_t *stage, tandem_error *err)
{
    const td_matrix *m = &weight->matrix;
    uint64_t row_bytes = td_format_bytes(weight->format, m->cols);
    uint64_t tile_bytes = td_matrix_tile_bytes(m);
    uint32_t first_row = first * m->tile_rows;
    uint32_t rows = TD_MIN(count * m->tile_rows, m->rows - first_row);
    if (!td_bytes_reserve(&up->tile, tile_bytes))
        return td_fail_no_memory(err);
    const uint8_t *source;
    strip.first += first_row;
    TD_TRY(read_rows(up, strip, weight, rows, &source, err));

    for (uint32_t row = 0; row < rows; row += m->tile_rows, stage += tile_bytes) {
        td_repack(weight->format, source + row * row_bytes, TD_MIN(m->tile_rows, rows - row),
                  m->cols, m->tile_rows, (uint8_t *)up->tile.data);
        memcpy(stage, up->tile.data, tile_bytes);
    }
    return TANDEM_OK;
}

/* Each piece lies within one expert and one slice. */
static tandem_status upload_matrix(uploader *up, const td_source *source, const td_weight *weight,
                                   tandem_error *err)
{
    const td_matrix *m = &weight->matrix;
    uint64_t tile_bytes = td_matrix_tile_bytes(m);
    uint32_t most = (uint32_t)TD_MAX(STAGE_BYTES / tile_bytes, 1), tiles = td_matrix_tiles(m);
    for (uint32_t done = 0, count = 0; done < tiles * m->experts; done += count) {
        uint32_t in_expert = done % tiles, in_slice = done % m->tiles_per_slice;
        count = TD_MIN(tiles - in_expert, m->tiles_per_slice - in_slice);
        count = TD_MIN(count, most);
        void *stage;
        TD_TRY(begin_upload(up, count * tile_bytes, &stage, err));
        TD_TRY(
            stage_tiles(up, source->matrices[done / tiles], weight, in_expert, count, stage, err));
        TD_TRY(end_upload(up, m->slices[done / m->tiles_per_slice], in_slice * tile_bytes,
                          count * tile_bytes, err));
    }
    return TANDEM_OK;
}

static tandem_status upload_all(uploader *up, const td_weights *weights, tandem_error *err)
{
    const td_model *model = weights->model;
    for (size_t i = 0; i < model->source_count; i++) {
        const td_weight *weight = &weights->of[i];
        if (weight->vector.size)
            TD_TRY(upload_vector(up, model, &model->sources[i], weight->vector, err));
        if (weight->format)
            TD_TRY(upload_matrix(up, &model->sources[i], weight, err));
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
    td_bytes_free(&up.stored);
    td_bytes_free(&up.floats);
    td_bytes_free(&up.converted);
    td_bytes_free(&up.tile);
    return status;
}

#include "weights/chunks.h"

#include <math.h>
#include <string.h>

#include "quant/repack.h"
#include "weights/strips.h"

/* Of the file. A chunk then stays in a core's cache between being read and being repacked. */
#define CHUNK_BYTES (512 * TD_KIB)

/* A matrix that is stored by columns takes a read for each, which must not be too short. */
#define TRANSPOSED_CHUNK_BYTES (2 * TD_MIB)

/* Where a matrix chunk keeps each form of its rows, in the scratch after the stored ones. */
typedef struct scratch_layout {
    size_t floats, converted, tile, end;
} scratch_layout;

static uint64_t stored_row_bytes(const td_source *source)
{
    return td_format_bytes(source->matrices[0].tensor->format, source->cols);
}

static td_weight_chunk matrix_chunk(const td_weights *weights, size_t index, uint32_t first)
{
    const td_matrix *m = &weights->of[index].matrix;
    const td_source *source = &weights->model->sources[index];
    uint64_t bytes = source->matrices[0].is_transposed ? TRANSPOSED_CHUNK_BYTES : CHUNK_BYTES;
    uint32_t most = (uint32_t)TD_MAX(bytes / (m->tile_rows * stored_row_bytes(source)), 1);
    uint32_t in_expert = first % td_matrix_tiles(m), in_slice = first % m->tiles_per_slice;
    uint32_t left = TD_MIN(td_matrix_tiles(m) - in_expert, m->tiles_per_slice - in_slice);

    td_weight_chunk chunk = {index, first, TD_MIN(left, most),
                             m->slices[first / m->tiles_per_slice]};
    chunk.to.size = chunk.tiles * td_matrix_tile_bytes(m);
    if (in_slice == 0)
        chunk.to.size += td_layout_book_bytes(&m->layout);
    else
        chunk.to.offset += td_layout_book_bytes(&m->layout) + in_slice * td_matrix_tile_bytes(m);
    return chunk;
}

bool td_weight_chunk_next(const td_weights *weights, td_weight_cursor *cursor, td_weight_chunk *out)
{
    for (; cursor->index < weights->model->source_count;
         *cursor = (td_weight_cursor){.index = cursor->index + 1}) {
        const td_weight *weight = &weights->of[cursor->index];
        if (weight->vector.size && !cursor->is_past_vector) {
            cursor->is_past_vector = true;
            *out = (td_weight_chunk){.index = cursor->index, .to = weight->vector};
            return true;
        }
        if (weight->format &&
            cursor->tile < td_matrix_tiles(&weight->matrix) * weight->matrix.experts) {
            *out = matrix_chunk(weights, cursor->index, cursor->tile);
            cursor->tile += out->tiles;
            return true;
        }
    }
    return false;
}

static td_strip_rows rows_of(const td_weights *weights, const td_weight_chunk *chunk)
{
    const td_matrix *m = &weights->of[chunk->index].matrix;
    const td_strip *strips = weights->model->sources[chunk->index].matrices;
    const uint32_t first = chunk->first_tile % td_matrix_tiles(m) * m->tile_rows;
    return (td_strip_rows){strips[chunk->first_tile / td_matrix_tiles(m)], first,
                           TD_MIN(chunk->tiles * m->tile_rows, m->rows - first), m->cols};
}

static scratch_layout lay_out(const td_weights *weights, const td_weight_chunk *chunk)
{
    const td_weight *weight = &weights->of[chunk->index];
    const td_matrix *m = &weight->matrix;
    size_t stored = td_strip_room_bytes(rows_of(weights, chunk));
    scratch_layout at = {.floats = TD_ROUND_UP(stored, 64)};
    at.converted = at.floats + m->cols * sizeof(float);
    at.tile =
        TD_ROUND_UP(at.converted + m->tile_rows * td_format_bytes(weight->format, m->cols), 64);
    at.end = at.tile + td_matrix_tile_bytes(m);
    return at;
}

size_t td_weight_chunk_scratch_bytes(const td_weights *weights, const td_weight_chunk *chunk)
{
    const td_source *source = &weights->model->sources[chunk->index];
    if (chunk->tiles)
        return lay_out(weights, chunk).end;
    return source->suppressed ? 0 : 2 * td_tensor_elements(source->vector.tensor) * sizeof(float);
}

static float decode(const td_source *source, float stored)
{
    switch (source->decoding) {
    case TD_DECODING_PLUS_ONE:
        return stored + 1;
    case TD_DECODING_NEGATIVE_EXP:
        return -expf(stored);
    case TD_DECODING_OVER_ROOT:
        return stored / sqrtf((float)source->cols);
    case TD_DECODING_NONE:
        break;
    }
    return stored;
}

static tandem_status read_vector(const td_source *source, float *scratch, float *out,
                                 tandem_error *err)
{
    const td_tensor *tensor = source->vector.tensor;
    uint64_t count = td_tensor_elements(tensor);
    uint8_t *stored = (uint8_t *)(scratch + count);
    TD_TRY(td_tensor_read(tensor, 0, count, stored, err));
    td_format_decode(tensor->format, stored, count, scratch);
    for (uint64_t i = 0; i < td_source_vector_floats(source); i++)
        out[i] = decode(source, scratch[td_strip_row(source->vector, i)]);
    return TANDEM_OK;
}

static tandem_status convert_rows(const td_tensor *tensor, const uint8_t *stored, uint32_t rows,
                                  uint32_t cols, float *floats, const td_format *to, uint8_t *out,
                                  tandem_error *err)
{
    const td_format *from = tensor->format;
    for (uint32_t row = 0; row < rows; row++) {
        td_format_decode(from, stored + row * td_format_bytes(from, cols), cols, floats);
        if (!td_format_encode(to, floats, cols, out + row * td_format_bytes(to, cols)))
            return td_fail(err, TANDEM_E_UNSUPPORTED,
                           "%s has a weight that %s cannot hold, since it is too large or not a "
                           "number; leave out " TD_PARAM(quantize),
                           tensor->name, to->name);
    }
    return TANDEM_OK;
}

/* Repacking scatters small writes, which upload memory handles badly, so each tile is built in the
 * scratch first. */
static tandem_status read_tiles(const td_weights *weights, const td_weight_chunk *chunk,
                                uint8_t *scratch, uint8_t *out, tandem_error *err)
{
    const td_source *source = &weights->model->sources[chunk->index];
    const td_format *format = weights->of[chunk->index].format;
    const td_matrix *m = &weights->of[chunk->index].matrix;
    const scratch_layout at = lay_out(weights, chunk);
    const td_strip_rows all = rows_of(weights, chunk);
    const uint64_t row_bytes = stored_row_bytes(source), tile_bytes = td_matrix_tile_bytes(m);
    float *floats = (float *)(scratch + at.floats);
    TD_TRY(td_strip_read(all, scratch, err));
    if (m->layout.book && chunk->first_tile % m->tiles_per_slice == 0)
        out = mempcpy(out, m->layout.book, td_layout_book_bytes(&m->layout));

    for (uint32_t row = 0; row < all.count; row += m->tile_rows, out += tile_bytes) {
        const td_strip_rows some = {all.strip, all.first + row,
                                    TD_MIN(m->tile_rows, all.count - row), m->cols};
        const uint8_t *bytes = scratch + row * row_bytes;
        if (format != all.strip.tensor->format) {
            TD_TRY(convert_rows(all.strip.tensor, bytes, some.count, m->cols, floats, format,
                                scratch + at.converted, err));
            bytes = scratch + at.converted;
        }
        td_repack(format, bytes, some.count, m->cols, m->tile_rows, scratch + at.tile);
        if (all.strip.scales.tensor)
            TD_TRY(td_strip_scale_tile(some, m->tile_rows, floats, scratch + at.tile, err));
        memcpy(out, scratch + at.tile, tile_bytes);
    }
    return TANDEM_OK;
}

tandem_status td_weight_chunk_read(const td_weights *weights, const td_weight_chunk *chunk,
                                   void *scratch, void *out, tandem_error *err)
{
    if (chunk->tiles)
        return read_tiles(weights, chunk, scratch, out, err);
    const td_model *model = weights->model;
    const td_source *source = &model->sources[chunk->index];
    if (source->suppressed) {
        td_suppressed_biases(source->suppressed, source->rows, out);
        return TANDEM_OK;
    }
    TD_TRY(read_vector(source, scratch, out, err));
    if (source->role != TD_ROLE_Q_NORM)
        return TANDEM_OK;

    /* A layer that borrows its keys has no weights for them, and never reads that half. */
    const td_source *keys = &model->sources[td_role_index(TD_ROLE_K_NORM, source->layer)];
    return read_vector(keys->vector.tensor ? keys : source, scratch, (float *)out + source->cols,
                       err);
}

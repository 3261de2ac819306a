#include "weights/chunks.h"

#include <math.h>
#include <string.h>

#include "quant/repack.h"

/* Of the file. A chunk then stays in a core's cache between being read and being repacked. */
#define CHUNK_BYTES (512 * TD_KIB)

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
    uint64_t stored_bytes = m->tile_rows * stored_row_bytes(&weights->model->sources[index]);
    uint32_t most = (uint32_t)TD_MAX(CHUNK_BYTES / stored_bytes, 1);
    uint32_t in_expert = first % td_matrix_tiles(m), in_slice = first % m->tiles_per_slice;
    uint32_t left = TD_MIN(td_matrix_tiles(m) - in_expert, m->tiles_per_slice - in_slice);

    td_weight_chunk chunk = {index, first, TD_MIN(left, most),
                             m->slices[first / m->tiles_per_slice]};
    chunk.to.offset += in_slice * td_matrix_tile_bytes(m);
    chunk.to.size = chunk.tiles * td_matrix_tile_bytes(m);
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

static scratch_layout lay_out(const td_weights *weights, const td_weight_chunk *chunk)
{
    const td_weight *weight = &weights->of[chunk->index];
    const td_matrix *m = &weight->matrix;
    uint64_t stored =
        stored_row_bytes(&weights->model->sources[chunk->index]) * m->tile_rows * chunk->tiles;
    scratch_layout at = {.floats = TD_ROUND_UP(stored, 64)};
    at.converted = at.floats + m->cols * sizeof(float);
    at.tile =
        TD_ROUND_UP(at.converted + m->tile_rows * td_format_bytes(weight->format, m->cols), 64);
    at.end = at.tile + td_matrix_tile_bytes(m);
    return at;
}

static uint64_t elements_of(const td_tensor *tensor)
{
    return tensor->shape[0] * tensor->shape[1] * tensor->shape[2];
}

size_t td_weight_chunk_scratch_bytes(const td_weights *weights, const td_weight_chunk *chunk)
{
    const td_source *source = &weights->model->sources[chunk->index];
    return chunk->tiles ? lay_out(weights, chunk).end
                        : 2 * elements_of(source->vector.tensor) * sizeof(float);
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
    uint64_t count = elements_of(tensor);
    uint8_t *stored = (uint8_t *)(scratch + count);
    TD_TRY(td_file_read(tensor->file, tensor->offset, stored,
                        td_format_bytes(tensor->format, count), err));
    td_format_decode(tensor->format, stored, count, scratch);
    for (uint64_t i = 0; i < td_source_vector_floats(source); i++)
        out[i] = decode(source, scratch[td_strip_row(source->vector, i)]);
    return TANDEM_OK;
}

/* Reads `count` of a strip's rows, from row `first` on. */
static tandem_status read_rows(td_strip strip, uint32_t first, uint32_t count, uint64_t row_bytes,
                               uint8_t *out, tandem_error *err)
{
    for (uint32_t row = first, end = first + count; row < end;) {
        uint32_t run = strip.run ? TD_MIN(strip.run - row % strip.run, end - row) : count;
        TD_TRY(td_file_read(strip.tensor->file,
                            strip.tensor->offset + td_strip_row(strip, row) * row_bytes,
                            out + (row - first) * row_bytes, run * row_bytes, err));
        row += run;
    }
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
    td_strip strip = source->matrices[chunk->first_tile / td_matrix_tiles(m)];
    uint32_t first_row = chunk->first_tile % td_matrix_tiles(m) * m->tile_rows;
    uint32_t rows = TD_MIN(chunk->tiles * m->tile_rows, m->rows - first_row);
    uint64_t row_bytes = stored_row_bytes(source), tile_bytes = td_matrix_tile_bytes(m);
    TD_TRY(read_rows(strip, first_row, rows, row_bytes, scratch, err));

    for (uint32_t row = 0; row < rows; row += m->tile_rows, out += tile_bytes) {
        uint32_t count = TD_MIN(m->tile_rows, rows - row);
        const uint8_t *bytes = scratch + row * row_bytes;
        if (format != strip.tensor->format) {
            TD_TRY(convert_rows(strip.tensor, bytes, count, m->cols, (float *)(scratch + at.floats),
                                format, scratch + at.converted, err));
            bytes = scratch + at.converted;
        }
        td_repack(format, bytes, count, m->cols, m->tile_rows, scratch + at.tile);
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
    TD_TRY(read_vector(source, scratch, out, err));
    if (source->role != TD_ROLE_Q_NORM)
        return TANDEM_OK;

    /* A layer that borrows its keys has no weights for them, and never reads that half. */
    const td_source *keys = &model->sources[td_role_index(TD_ROLE_K_NORM, source->layer)];
    return read_vector(keys->vector.tensor ? keys : source, scratch, (float *)out + source->cols,
                       err);
}

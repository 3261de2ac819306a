#include "weights/strips.h"

#include <string.h>

#include "quant/repack.h"

static size_t row_bytes_of(td_strip_rows rows)
{
    return td_format_bytes(rows.strip.tensor->format, rows.cols);
}

/* The tensor's rows from the first of these to the last. */
static uint64_t rows_spanned(td_strip_rows rows)
{
    return td_strip_row(rows.strip, rows.first + rows.count - 1) + 1 -
           td_strip_row(rows.strip, rows.first);
}

/* A read for each row would cost more than reading those between too. */
static bool is_read_whole(td_strip strip)
{
    return strip.run == 1 && strip.stride > 1 && !strip.is_transposed;
}

size_t td_strip_room_bytes(td_strip_rows rows)
{
    if (is_read_whole(rows.strip))
        return rows_spanned(rows) * row_bytes_of(rows);
    size_t column_bytes = rows.strip.is_transposed ? rows_spanned(rows) * sizeof(float) : 0;
    return rows.count * row_bytes_of(rows) + column_bytes;
}

static tandem_status read_runs(td_strip_rows rows, uint8_t *out, tandem_error *err)
{
    const td_strip strip = rows.strip;
    const bool has_gaps = strip.run && strip.run != strip.stride;
    for (uint32_t row = rows.first, end = row + rows.count; row < end;) {
        uint32_t run = has_gaps ? TD_MIN(strip.run - row % strip.run, end - row) : rows.count;
        TD_TRY(td_tensor_read(strip.tensor, td_strip_row(strip, row) * rows.cols,
                              (uint64_t)run * rows.cols, out, err));
        out += run * row_bytes_of(rows);
        row += run;
    }
    return TANDEM_OK;
}

static tandem_status read_whole(td_strip_rows rows, uint8_t *out, tandem_error *err)
{
    const size_t row_bytes = row_bytes_of(rows);
    TD_TRY(td_tensor_read(rows.strip.tensor, td_strip_row(rows.strip, rows.first) * rows.cols,
                          rows_spanned(rows) * rows.cols, out, err));
    for (size_t row = 1; row < rows.count; row++)
        memcpy(out + row * row_bytes, out + row * rows.strip.stride * row_bytes, row_bytes);
    return TANDEM_OK;
}

/* With a constant size, each copy is one load and one store. */
static inline void deal_column(td_strip_rows rows, size_t size, const uint8_t *restrict column,
                               uint8_t *restrict out)
{
    const uint32_t run = rows.strip.run ? rows.strip.run : UINT32_MAX;
    uint32_t left = run - rows.first % run;
    for (size_t row = 0, at = 0; row < rows.count; row++, at++, left--) {
        if (left == 0) {
            at += rows.strip.stride - run;
            left = run;
        }
        memcpy(out + row * rows.cols * size, column + at * size, size);
    }
}

/* Each of the file's rows is a column, of which these rows are one stretch. */
static tandem_status read_transposed(td_strip_rows rows, uint8_t *out, tandem_error *err)
{
    const td_tensor *tensor = rows.strip.tensor;
    const uint64_t height = tensor->shape[0], first = td_strip_row(rows.strip, rows.first);
    const uint64_t start = first / height * height * rows.cols + first % height;
    uint8_t *column = out + rows.count * row_bytes_of(rows);
    for (size_t col = 0; col < rows.cols; col++) {
        TD_TRY(td_tensor_read(tensor, start + col * height, rows_spanned(rows), column, err));
        if (tensor->format->file_block_bytes == 2)
            deal_column(rows, 2, column, out + 2 * col);
        else
            deal_column(rows, 4, column, out + 4 * col);
    }
    return TANDEM_OK;
}

tandem_status td_strip_read(td_strip_rows rows, uint8_t *out, tandem_error *err)
{
    if (rows.strip.is_transposed)
        return read_transposed(rows, out, err);
    return is_read_whole(rows.strip) ? read_whole(rows, out, err) : read_runs(rows, out, err);
}

/* Which row of blocks has one of the strip's rows. Each of the tensor's matrices starts a new one.
 */
static uint64_t block_row(td_strip strip, uint32_t index)
{
    const uint64_t row = td_strip_row(strip, index), height = strip.tensor->shape[1];
    if (!strip.scales.rows)
        return 0;
    return row / height * TD_DIV_UP(height, strip.scales.rows) + row % height / strip.scales.rows;
}

/* The scales of a row of blocks come first in `scratch`, which has room for as many more. */
static tandem_status read_scales(td_strip_rows rows, uint64_t blocks_row, float *scratch,
                                 tandem_error *err)
{
    const td_scales scales = rows.strip.scales;
    const uint32_t across = TD_DIV_UP(rows.cols, scales.cols);
    uint8_t *stored = (uint8_t *)(scratch + across);
    TD_TRY(td_tensor_read(scales.tensor, blocks_row * across, across, stored, err));
    td_format_decode(scales.tensor->format, stored, across, scratch);
    return TANDEM_OK;
}

tandem_status td_strip_scale_tile(td_strip_rows rows, uint32_t tile_rows, float *scratch,
                                  uint8_t *tile, tandem_error *err)
{
    const td_scales scales = rows.strip.scales;
    const td_layout *layout = &rows.strip.tensor->format->layout;
    uint64_t held = UINT64_MAX;
    for (uint32_t row = 0; row < rows.count; row++) {
        const uint64_t wanted = block_row(rows.strip, rows.first + row);
        if (wanted != held) {
            TD_TRY(read_scales(rows, wanted, scratch, err));
            held = wanted;
        }
        for (uint32_t block = 0; block < rows.cols / layout->block; block++)
            td_scale_block(layout, tile, tile_rows, row, block,
                           scratch[block * layout->block / scales.cols]);
    }
    return TANDEM_OK;
}

size_t td_strip_decode_scratch_bytes(td_strip_rows row)
{
    return TD_MAX(td_strip_room_bytes(row), row.cols * sizeof(float));
}

tandem_status td_strip_decode_row(td_strip_rows row, void *scratch, float *out, tandem_error *err)
{
    TD_TRY(td_strip_read(row, scratch, err));
    td_format_decode(row.strip.tensor->format, scratch, row.cols, out);
    if (!row.strip.scales.tensor)
        return TANDEM_OK;
    const float *scales = scratch;
    TD_TRY(read_scales(row, block_row(row.strip, row.first), scratch, err));
    for (uint32_t col = 0; col < row.cols; col++)
        out[col] *= scales[col / row.strip.scales.cols];
    return TANDEM_OK;
}

/* MATMUL a tile at a time, for a few rows. Its speed is bound by the weights' way from memory. */
#include "cpu/product.h"

/* The rows of one pass over an item. */
typedef struct batch {
    uint32_t count, expert, pass, passes;
    const void *inputs[2][TD_CPU_MAX_INPUTS]; /* for the part, and for a gate's second */
} batch;

static uint32_t streams_at(const td_cpu_part *p, uint32_t tile)
{
    return TD_DIV_UP(p->tiles - tile, p->stride);
}

/* The first row of the matrix in a stream's tile. */
static uint32_t first_lane(const td_cpu_part *p, uint32_t tile, uint32_t stream)
{
    return (tile + stream * p->stride) * TD_CPU_TILE_ROWS;
}

/* An item's second pass finds its weights in the cache, and would leave the memory idle. So where
 * there are two, both fetch the next item at half the pace. With more, that costs what it gains. */
static td_cpu_tile tile_of(const td_cpu_part *p, const batch *rows, uint32_t tile)
{
    const td_matrix *m = p->matrix;
    td_cpu_tile view = {.streams = streams_at(p, tile), .cols = m->cols, .ahead = p->ahead};
    for (uint32_t s = 0; s < view.streams; s++)
        view.weights[s] = td_tile(m, rows->expert * p->tiles + tile + s * p->stride, p->tile_bytes);
    if (rows->passes == 2) {
        size_t item_bytes = p->tiles_per_item * p->tile_bytes,
               at = tile % p->tiles_per_item * p->tile_bytes;
        view.ahead = item_bytes - at + (rows->pass * item_bytes + at) / 2;
        view.ahead_shift = 1;
    }
    return view;
}

static void multiply(const td_cpu_part *p, const batch *rows, const void *const *inputs,
                     uint32_t tile, td_tile_sums *sums)
{
    p->kernels.tile(&p->matrix->layout, tile_of(p, rows, tile), inputs, rows->count, sums);
    for (uint32_t s = 0; p->bias && s < streams_at(p, tile); s++) {
        for (uint32_t i = 0; i < rows->count; i++)
            td_add_bias(p, rows->expert, first_lane(p, tile, s), TD_CPU_TILE_ROWS, sums[s + i]);
    }
}

static void compute_tile(const td_cpu_product *j, const td_cpu_part *p, const batch *rows,
                         uint32_t place, uint32_t tile)
{
    const uint32_t streams = streams_at(p, tile);
    _Alignas(64) td_tile_sums sums[TD_CPU_MAX_INPUTS], gated[TD_CPU_MAX_INPUTS];
    multiply(p, rows, rows->inputs[0], tile, sums);
    if (j->op->matmul.gate) {
        multiply(p + 1, rows, rows->inputs[1], tile, gated);
        td_gate_sums(j, (float *)sums, (float *)gated,
                     (size_t)streams * rows->count * TD_CPU_TILE_ROWS);
    }
    for (uint32_t s = 0; s < streams; s++) {
        for (uint32_t i = 0; i < rows->count; i++)
            td_store_sums(j, p, place + i, first_lane(p, tile, s), TD_CPU_TILE_ROWS, sums[s + i]);
    }
}

void td_multiply_tiles(const td_cpu_product *j, const td_cpu_part *p, td_cpu_group group,
                       uint32_t first, uint32_t end)
{
    batch rows = {.expert = group.expert,
                  .passes = TD_DIV_UP(group.end - group.begin, TD_CPU_MAX_INPUTS)};
    for (uint32_t place = group.begin; place < group.end; place += rows.count, rows.pass++) {
        rows.count = TD_MIN(group.end - place, TD_CPU_MAX_INPUTS);
        for (uint32_t i = 0; i < rows.count; i++) {
            rows.inputs[0][i] = td_input_at(j, p, place + i);
            if (j->op->matmul.gate)
                rows.inputs[1][i] = td_input_at(j, p + 1, place + i);
        }
        for (uint32_t tile = first; tile < end; tile++)
            compute_tile(j, p, &rows, place, tile);
    }
}

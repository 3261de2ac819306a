/* MATMUL a panel of tiles at a time, for many rows. Its speed is bound by arithmetic. */
#include "cpu/product.h"

#define PANEL_WIDTH ((size_t)TD_CPU_PANEL_TILES * TD_CPU_TILE_ROWS)

static void list_inputs(const td_cpu_product *j, const td_cpu_part *p, td_cpu_group group,
                        const void **inputs)
{
    for (uint32_t i = 0; i < TD_ROUND_UP(group.end - group.begin, TD_CPU_PANEL_STEP); i++)
        inputs[i] = td_input_at(j, p, TD_MIN(group.begin + i, group.end - 1));
}

static void multiply(const td_cpu_part *p, td_cpu_group group, const void *const *inputs,
                     uint32_t tile, td_panel_sums *sums)
{
    td_panel panel = {.cols = p->matrix->cols, .count = group.end - group.begin, .inputs = inputs};
    for (uint32_t t = 0; t < TD_CPU_PANEL_TILES; t++)
        panel.tiles[t] = td_tile(p->matrix, group.expert * p->tiles + tile + t, p->tile_bytes);
    p->kernels.panel(&p->matrix->layout, &panel, sums);
    for (uint32_t i = 0; p->bias && i < panel.count; i++)
        td_add_bias(p, group.expert, tile * TD_CPU_TILE_ROWS, PANEL_WIDTH, sums[i]);
}

void td_multiply_panels(const td_cpu_product *j, const td_cpu_part *p, td_cpu_group group,
                        uint32_t first, uint32_t end)
{
    const bool is_gated = j->op->matmul.gate;
    const uint32_t count = group.end - group.begin;
    const void *inputs[2][TD_GROUP_ROWS];
    list_inputs(j, p, group, inputs[0]);
    if (is_gated)
        list_inputs(j, p + 1, group, inputs[1]);

    _Alignas(64) td_panel_sums sums[TD_GROUP_ROWS], gated[TD_GROUP_ROWS];
    for (uint32_t tile = first; tile < end; tile += TD_CPU_PANEL_TILES) {
        multiply(p, group, inputs[0], tile, sums);
        if (is_gated) {
            multiply(p + 1, group, inputs[1], tile, gated);
            td_gate_sums(j, (float *)sums, (float *)gated, count * PANEL_WIDTH);
        }
        for (uint32_t i = 0; i < count; i++)
            td_store_sums(j, p, group.begin + i, tile * TD_CPU_TILE_ROWS, PANEL_WIDTH, sums[i]);
    }
}

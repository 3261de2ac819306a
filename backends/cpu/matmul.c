/* MATMUL: the inputs are rounded if need be, the rows are sorted into groups, and then the items of
 * product.h go to the threads. */
#include <assert.h>

#include "cpu/product.h"
#include "os/thread.h"

/* An item's weights stay in the L2 cache while all the input rows pass over them. With few rows
 * items are smaller, so that the threads finish together. */
#define ITEM_BYTES (128 * TD_KIB)
#define SMALL_ITEM_BYTES (32 * TD_KIB)
#define ITEMS_PER_THREAD 8U
#define ITEM_FLOATS 8192U

/* A shorter stream costs more to start than it gains, or has too few items to share out. */
#define STREAM_BYTES (256 * TD_KIB)
#define STREAM_TILES 4U

/* Output rows that are sorted by expert at once. */
#define WINDOW_ROWS 4096U

_Static_assert(sizeof(td_q8_block) == 64, "td_matmul_scratch_bytes() allows for this");

static void round_item(const void *context, uint32_t item)
{
    const td_cpu_product *j = context;
    uint32_t cols = j->parts[0].matrix->cols, step = TD_DIV_UP(ITEM_FLOATS, cols);
    for (uint32_t row = item * step; row < TD_MIN(j->inputs, (item + 1) * step); row++) {
        if (j->span)
            j->kernels->quantise(td_row(j->op->in, row), cols, j->span, td_rounded_row(j, row));
        else
            j->bf16->round(td_row(j->op->in, row), cols, td_rounded_row(j, row));
    }
}

/* Leaves the two operands of which SiLU gives the clamped gate. Adding 0 times a value keeps one
 * that is not finite from being clamped to a number. */
static void clamp_for_silu(float *restrict first, float *restrict second, size_t count)
{
    const float limit = TD_CLAMPED_GATE_LIMIT, slope = TD_CLAMPED_GATE_SLOPE;
    for (size_t i = 0; i < count; i++) {
        float up = TD_MAX(TD_MIN(second[i], limit), -limit) + 0 * second[i];
        first[i] = slope * TD_MIN(first[i], limit) + 0 * first[i];
        second[i] = (up + 1) * (1 / slope);
    }
}

void td_gate_sums(const td_cpu_product *j, float *first, float *second, size_t count)
{
    if (j->op->matmul.gate == TD_GATE_CLAMPED)
        clamp_for_silu(first, second, count);
    j->kernels->gate(first, second, count, j->op->matmul.gate == TD_GATE_GELU);
}

/* Two passes of tiles cost less than widening, unless each must look up codes. */
static bool repays_panels(const td_cpu_part *p, uint32_t rows)
{
    return p->kernels.panel && rows > (p->matrix->layout.codes ? 1 : 2) * TD_CPU_MAX_INPUTS;
}

static bool takes_panels(const td_cpu_product *j, const td_cpu_part *p, uint32_t rows)
{
    return repays_panels(p, rows) && (!j->op->matmul.gate || p[1].kernels.panel);
}

static void multiply_item(const void *context, uint32_t item)
{
    const td_cpu_product *j = context;
    const td_cpu_group group = j->groups[item / j->items];
    const td_cpu_part *p = j->parts;
    for (item %= j->items; item >= p->items; p++)
        item -= p->items;
    uint32_t first = item * p->tiles_per_item;
    const uint32_t end = TD_MIN(first + p->tiles_per_item, p->stride);
    if (takes_panels(j, p, group.end - group.begin)) {
        const uint32_t rest = end - (end - first) % TD_CPU_PANEL_TILES;
        td_multiply_panels(j, p, group, first, rest);
        first = rest;
    }
    if (first < end)
        td_multiply_tiles(j, p, group, first, end);
}

/* Only if a thread's `share` of bytes leaves each one long. A layout's high bits lie apart from its
 * low ones, so each of its streams is already two. */
static uint32_t streams_for(const td_cpu_part *p, td_reading way, uint64_t share)
{
    uint32_t most = TD_MIN(way.streams, TD_CPU_MAX_STREAMS / (p->matrix->layout.high_bits ? 2 : 1));
    uint64_t least_bytes = TD_MAX(STREAM_BYTES, STREAM_TILES * p->tile_bytes);
    return (uint32_t)TD_MAX(TD_MIN(share / least_bytes, most), 1);
}

/* `most_rows` are in the largest group. A gate's two parts go together, so only one is `listed`. */
static void cut_into_items(td_cpu_product *j, uint32_t listed, uint32_t most_rows, td_reading way,
                           uint64_t share)
{
    const uint64_t item_bytes = TD_MIN(
        most_rows > TD_CPU_MAX_INPUTS ? ITEM_BYTES : SMALL_ITEM_BYTES, share / ITEMS_PER_THREAD);
    j->items = 0;
    for (td_cpu_part *p = j->parts; p < j->parts + listed; p++) {
        assert(p->tile_bytes > 0);
        const uint32_t streams = streams_for(p, way, share);
        const uint32_t unit = takes_panels(j, p, most_rows) ? TD_CPU_PANEL_TILES : 1;
        p->ahead = way.ahead / streams;
        p->stride = TD_DIV_UP(p->tiles, streams);
        p->tiles_per_item = unit * (uint32_t)TD_MAX(item_bytes / p->tile_bytes / streams / unit, 1);
        p->items = TD_DIV_UP(p->stride, p->tiles_per_item);
        j->items += p->items;
    }
    if (j->op->matmul.gate) {
        j->parts[1].ahead = j->parts[0].ahead;
        j->parts[1].stride = j->parts[0].stride;
        j->parts[1].tiles_per_item = j->parts[0].tiles_per_item;
    }
}

static void run_groups(td_cpu_product *j, const td_task *task)
{
    const td_matmul_op *matmul = &j->op->matmul;
    const uint32_t listed = matmul->gate ? 1 : matmul->part_count;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < listed; i++)
        bytes += j->parts[i].tiles * j->parts[i].tile_bytes * j->group_count;
    uint32_t most_rows = 0;
    for (uint32_t i = 0; i < j->group_count; i++)
        most_rows = TD_MAX(most_rows, j->groups[i].end - j->groups[i].begin);
    const uint64_t share = bytes / td_team_size(task->team);
    const td_reading way =
        most_rows == 1 ? td_reader_way(task->reader) : (td_reading){1, TD_CPU_AHEAD};
    cut_into_items(j, listed, most_rows, way, share);

    const bool is_timed = most_rows == 1 && share >= 2 * STREAM_BYTES;
    const uint64_t began = is_timed ? td_now_ns() : 0;
    td_team_run(task->team, j->items * j->group_count, multiply_item, j);
    if (is_timed)
        td_reader_record(task->reader, matmul->gate ? 2 * bytes : bytes, td_now_ns() - began);
}

/* Cuts one expert's places into groups of nearly equal size. Returns how many. */
static uint32_t list_groups(uint32_t expert, uint32_t begin, uint32_t end, td_cpu_group *groups)
{
    const uint32_t parts = TD_DIV_UP(end - begin, TD_GROUP_ROWS);
    const uint32_t each = TD_ROUND_UP(TD_DIV_UP(end - begin, parts), TD_CPU_PANEL_STEP);
    uint32_t count = 0;
    for (; begin < end; begin += each)
        groups[count++] = (td_cpu_group){expert, begin, TD_MIN(begin + each, end)};
    return count;
}

/* Returns the number of groups. */
static uint32_t sort_by_expert(const uint32_t *map, uint32_t rows, uint16_t *order,
                               td_cpu_group *groups)
{
    uint32_t places[TD_MAX_EXPERTS] = {0}, group_count = 0;
    for (uint32_t row = 0; row < rows; row++)
        places[map[row]]++;
    for (uint32_t expert = 0, at = 0; at < rows; expert++) {
        uint32_t count = places[expert];
        if (count)
            group_count += list_groups(expert, at, at + count, groups + group_count);
        places[expert] = at;
        at += count;
    }
    for (uint32_t row = 0; row < rows; row++)
        order[places[map[row]]++] = (uint16_t)row;
    return group_count;
}

static void run_windows(td_cpu_product j, const td_task *task)
{
    const td_span map = j.op->matmul.expert_map;
    uint16_t order[WINDOW_ROWS];
    td_cpu_group groups[TD_MAX_EXPERTS + WINDOW_ROWS / TD_GROUP_ROWS + 1];
    j.order = map.buffer ? order : NULL;
    j.groups = groups;
    for (; j.first_row < j.outputs; j.first_row += WINDOW_ROWS) {
        const uint32_t rows = TD_MIN(j.outputs - j.first_row, WINDOW_ROWS);
        j.group_count = map.buffer
                            ? sort_by_expert((const uint32_t *)td_span_mapped(map) + j.first_row,
                                             rows, order, groups)
                            : list_groups(0, 0, rows, groups);
        run_groups(&j, task);
    }
}

/* The scratch holds one rounded form, so BF16 weights beside quantised ones meet inputs of f32. */
static void choose_rounding(td_cpu_product *j, td_isa isa)
{
    const td_matmul_op *matmul = &j->op->matmul;
    for (uint32_t i = 0; i < matmul->part_count; i++) {
        const td_layout *layout = &matmul->parts[i].matrix->layout;
        if (layout->kind == TD_LAYOUT_QUANT)
            j->span = TD_MAX(j->span, layout->block);
        if (layout->kind == TD_LAYOUT_BF16)
            j->bf16 = td_bf16_kernels_for(isa);
    }
    if (j->span)
        j->bf16 = NULL;
    j->rounded_row_bytes = TD_DIV_UP(matmul->parts[0].matrix->cols, 32) * sizeof(td_q8_block);
}

void td_run_matmul(const td_task *task)
{
    const td_matmul_op *matmul = &task->op->matmul;
    td_cpu_product j = {
        .op = task->op,
        .kernels = td_kernels_for(task->isa),
        .inputs = task->rows * td_matmul_inputs(matmul),
        .outputs = task->rows * td_matmul_outputs(matmul),
    };
    choose_rounding(&j, task->isa);
    for (uint32_t i = 0, col = 0; i < matmul->part_count; i++) {
        const td_matrix *m = matmul->parts[i].matrix;
        const bool takes_bf16 = j.bf16 && m->layout.kind == TD_LAYOUT_BF16;
        j.parts[i] = (td_cpu_part){
            .matrix = m,
            .bias = matmul->parts[i].bias.buffer ? td_span_mapped(matmul->parts[i].bias) : NULL,
            .kernels = takes_bf16 ? j.bf16->product : j.kernels->product_for(&m->layout),
            .takes_rounded = takes_bf16 || m->layout.kind == TD_LAYOUT_QUANT,
            .first_col = col,
            .tiles = td_matrix_tiles(m),
            .tile_bytes = td_matrix_tile_bytes(m),
        };
        col += m->rows;
    }
    if (j.span || j.bf16) {
        uint32_t step = TD_DIV_UP(ITEM_FLOATS, matmul->parts[0].matrix->cols);
        td_team_run(task->team, TD_DIV_UP(j.inputs, step), round_item, &j);
    }
    run_windows(j, task);
}

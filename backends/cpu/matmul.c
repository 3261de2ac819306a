/* MATMUL: the inputs are quantised if need be, then runs of tiles go to the threads. */
#include <assert.h>

#include "cpu/task.h"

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

_Static_assert(sizeof(td_q8_block) == 48, "td_matmul_scratch_bytes() allows for this");

typedef struct part {
    const td_matrix *matrix;
    const float *bias;
    td_tile_fn *multiply;
    uint32_t first_col; /* of the output */
    uint32_t tiles;
    uint32_t stride; /* tiles from one stream to the next; items cover the first stream's */
    uint32_t tiles_per_item, items;
    size_t tile_bytes;
} part;

/* Places [begin, end) of the order. */
typedef struct group {
    uint32_t expert, begin, end;
} group;

typedef struct op_work {
    const td_op *op;
    const td_kernels *kernels;
    uint32_t span; /* of the inputs that share a scale; 0 if no part is quantised */
    part parts[TD_MAX_PARTS];
    uint32_t inputs, outputs; /* rows */
    uint32_t items;           /* that cover all the parts once */

    /* The window's rows from `first_row` on, expert by expert, so that each one's weights come from
     * memory once. */
    uint32_t first_row, group_count;
    const uint16_t *order; /* NULL without experts */
    const group *groups;
} op_work;

/* Output rows that use the same weights. */
typedef struct batch {
    uint32_t count, expert, outputs[TD_CPU_MAX_INPUTS];
    const void *plain[TD_CPU_MAX_INPUTS], *quantised[TD_CPU_MAX_INPUTS]; /* their inputs */
    uint32_t pass, passes;                                               /* over the item */
} batch;

typedef float tile_sums[TD_CPU_MAX_INPUTS][TD_CPU_TILE_ROWS];

static td_q8_block *quantised_row(const op_work *j, size_t row)
{
    return (td_q8_block *)td_span_mapped(j->op->scratch) + row * (j->parts[0].matrix->cols / 32);
}

static void quantise_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    uint32_t cols = j->parts[0].matrix->cols, step = TD_DIV_UP(ITEM_FLOATS, cols);
    for (uint32_t row = item * step; row < TD_MIN(j->inputs, (item + 1) * step); row++)
        j->kernels->quantise(td_row(j->op->in, row), cols, j->span, quantised_row(j, row));
}

static uint32_t streams_at(const part *p, uint32_t tile)
{
    return TD_DIV_UP(p->tiles - tile, p->stride);
}

/* The columns of the output that a stream's tile gives. */
static uint32_t first_lane(const part *p, uint32_t tile, uint32_t stream)
{
    return (tile + stream * p->stride) * TD_CPU_TILE_ROWS;
}

static uint32_t lanes_from(const part *p, uint32_t first)
{
    return TD_MIN(TD_CPU_TILE_ROWS, p->matrix->rows - first);
}

/* An item's second pass finds its weights in the cache, and would leave the memory idle. So where
 * there are two, both fetch the next item at half the pace. With more, that costs what it gains. */
static td_cpu_tile tile_of(const part *p, const batch *rows, uint32_t tile)
{
    const td_matrix *m = p->matrix;
    const uint32_t first = rows->expert * p->tiles + tile;
    td_cpu_tile view =
        td_streamed_tile(td_tile(m, first, p->tile_bytes), m->cols, streams_at(p, tile));
    for (uint32_t s = 1; s < view.streams; s++)
        view.weights[s] = td_tile(m, first + s * p->stride, p->tile_bytes);
    if (rows->passes == 2) {
        size_t item_bytes = p->tiles_per_item * p->tile_bytes,
               at = tile % p->tiles_per_item * p->tile_bytes;
        view.ahead = item_bytes - at + (rows->pass * item_bytes + at) / 2;
        view.ahead_shift = 1;
    }
    return view;
}

static void multiply(const part *p, const batch *rows, uint32_t tile, tile_sums sums)
{
    const td_matrix *m = p->matrix;
    p->multiply(&m->layout, tile_of(p, rows, tile),
                m->layout.kind == TD_LAYOUT_QUANT ? rows->quantised : rows->plain, rows->count,
                sums);

    for (uint32_t s = 0; p->bias && s < streams_at(p, tile); s++) {
        const uint32_t col = first_lane(p, tile, s), lanes = lanes_from(p, col);
        for (uint32_t i = 0; i < rows->count; i++) {
            for (uint32_t lane = 0; lane < lanes; lane++)
                sums[s + i][lane] += p->bias[rows->expert * m->rows + col + lane];
        }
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

static void compute_tile(const op_work *j, const part *p, const batch *rows, uint32_t tile)
{
    const td_gate gate = j->op->matmul.gate;
    const uint32_t streams = streams_at(p, tile);
    tile_sums sums, gated;
    multiply(p, rows, tile, sums);
    if (gate) {
        multiply(p + 1, rows, tile, gated);
        const size_t count = (size_t)streams * rows->count * TD_CPU_TILE_ROWS;
        if (gate == TD_GATE_CLAMPED)
            clamp_for_silu((float *)sums, (float *)gated, count);
        j->kernels->gate((float *)sums, (float *)gated, count, gate == TD_GATE_GELU);
    }
    for (uint32_t s = 0; s < streams; s++) {
        const uint32_t col = first_lane(p, tile, s), lanes = lanes_from(p, col);
        for (uint32_t i = 0; i < rows->count; i++) {
            float *out = td_row(j->op->out, rows->outputs[i]) + p->first_col + col;
            if (lanes == TD_CPU_TILE_ROWS)
                memcpy(out, sums[s + i], sizeof(*sums)); /* needs no call */
            else
                memcpy(out, sums[s + i], lanes * sizeof(float));
        }
    }
}

static void multiply_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    const group *g = &j->groups[item / j->items];
    const part *p = j->parts;
    for (item %= j->items; item >= p->items; p++)
        item -= p->items;
    const uint32_t first = item * p->tiles_per_item,
                   end = TD_MIN(first + p->tiles_per_item, p->stride);

    batch rows = {.expert = g->expert, .passes = TD_DIV_UP(g->end - g->begin, TD_CPU_MAX_INPUTS)};
    for (uint32_t at = g->begin; at < g->end; at += rows.count, rows.pass++) {
        rows.count = TD_MIN(g->end - at, TD_CPU_MAX_INPUTS);
        for (uint32_t i = 0; i < rows.count; i++) {
            rows.outputs[i] = j->order ? j->first_row + j->order[at + i] : at + i;
            size_t input = rows.outputs[i] / (j->outputs / j->inputs);
            rows.plain[i] = td_row(j->op->in, input);
            rows.quantised[i] = quantised_row(j, input);
        }
        for (uint32_t tile = first; tile < end; tile++)
            compute_tile(j, p, &rows, tile);
    }
}

static uint32_t window_rows(const op_work *j)
{
    return TD_MIN(j->outputs - j->first_row, WINDOW_ROWS);
}

/* Only lone rows take several, and only if a thread's `share` of bytes leaves each one long. A
 * layout's high bits lie apart from its low ones, so each of its streams is already two. */
static uint32_t streams_for(const op_work *j, const part *p, uint64_t share)
{
    if (window_rows(j) > j->group_count)
        return 1;
    uint32_t most = TD_CPU_MAX_STREAMS / (p->matrix->layout.high_bits ? 2 : 1);
    uint64_t least_bytes = TD_MAX(STREAM_BYTES, STREAM_TILES * p->tile_bytes);
    return (uint32_t)TD_MAX(TD_MIN(share / least_bytes, most), 1);
}

static void run_groups(op_work *j, td_team *team)
{
    const td_matmul_op *matmul = &j->op->matmul;
    const uint32_t listed = matmul->gate ? 1 : matmul->part_count; /* a gate's two go together */
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < listed; i++)
        bytes += j->parts[i].tiles * j->parts[i].tile_bytes * j->group_count;
    const uint64_t share = bytes / td_team_size(team);
    uint64_t item_bytes =
        j->outputs > TD_CPU_MAX_INPUTS * j->group_count ? ITEM_BYTES : SMALL_ITEM_BYTES;
    item_bytes = TD_MIN(item_bytes, share / ITEMS_PER_THREAD);

    j->items = 0;
    for (uint32_t i = 0; i < listed; i++) {
        part *p = &j->parts[i];
        assert(p->tile_bytes > 0);
        const uint32_t streams = streams_for(j, p, share);
        p->stride = TD_DIV_UP(p->tiles, streams);
        p->tiles_per_item = (uint32_t)TD_MAX(item_bytes / (streams * p->tile_bytes), 1);
        p->items = TD_DIV_UP(p->stride, p->tiles_per_item);
        j->items += p->items;
    }
    if (matmul->gate) {
        j->parts[1].stride = j->parts[0].stride;
        j->parts[1].tiles_per_item = j->parts[0].tiles_per_item;
    }
    td_team_run(team, j->items * j->group_count, multiply_item, j);
}

static void run_experts(op_work j, td_team *team)
{
    uint16_t order[WINDOW_ROWS];
    group groups[TD_MAX_EXPERTS];
    j.order = order;
    j.groups = groups;
    for (; j.first_row < j.outputs; j.first_row += WINDOW_ROWS) {
        const uint32_t *map =
            (const uint32_t *)td_span_mapped(j.op->matmul.expert_map) + j.first_row;
        uint32_t rows = window_rows(&j), places[TD_MAX_EXPERTS] = {0};
        for (uint32_t row = 0; row < rows; row++)
            places[map[row]]++;
        j.group_count = 0;
        for (uint32_t expert = 0, at = 0; at < rows; expert++) {
            uint32_t count = places[expert];
            if (count)
                groups[j.group_count++] = (group){expert, at, at + count};
            places[expert] = at;
            at += count;
        }
        for (uint32_t row = 0; row < rows; row++)
            order[places[map[row]]++] = (uint16_t)row;
        run_groups(&j, team);
    }
}

void td_run_matmul(const td_task *task)
{
    if (td_try_panels(task))
        return;
    const td_matmul_op *matmul = &task->op->matmul;
    const group all = {.end = task->rows};
    op_work j = {
        .op = task->op,
        .kernels = td_kernels_for(task->isa),
        .inputs = task->rows * td_matmul_inputs(matmul),
        .outputs = task->rows * td_matmul_outputs(matmul),
        .group_count = 1,
        .groups = &all,
    };
    for (uint32_t i = 0, col = 0; i < matmul->part_count; i++) {
        const td_matrix *m = matmul->parts[i].matrix;
        j.parts[i] = (part){
            .matrix = m,
            .bias = matmul->parts[i].bias.buffer ? td_span_mapped(matmul->parts[i].bias) : NULL,
            .multiply = j.kernels->tile_for(&m->layout),
            .first_col = col,
            .tiles = td_matrix_tiles(m),
            .tile_bytes = td_matrix_tile_bytes(m),
        };
        col += m->rows;
        if (m->layout.kind == TD_LAYOUT_QUANT)
            j.span = TD_MAX(j.span, m->layout.block);
    }

    if (j.span) {
        uint32_t step = TD_DIV_UP(ITEM_FLOATS, matmul->parts[0].matrix->cols);
        td_team_run(task->team, TD_DIV_UP(j.inputs, step), quantise_item, &j);
    }
    if (matmul->expert_map.buffer)
        run_experts(j, task->team);
    else
        run_groups(&j, task->team);
}

/* MATMUL: the inputs are quantised if need be, then runs of tiles go to the threads. */
#include "cpu/task.h"

/* An item's weights stay in the L2 cache while all the input rows pass over them. */
#define ITEM_BYTES (96 * TD_KIB)
#define ITEM_FLOATS 8192U

_Static_assert(sizeof(td_q8_block) == 48, "td_matmul_scratch_bytes() allows for this");

typedef struct part {
    const td_matrix *matrix;
    const float *bias;
    td_tile_fn *multiply;
    uint32_t first_col; /* of the output */
    uint32_t tiles, tiles_per_item, items;
    size_t tile_bytes;
} part;

typedef struct job {
    const td_op *op;
    const td_kernels *kernels;
    uint32_t span; /* of the inputs that share a scale; 0 if no part is quantised */
    part parts[TD_MAX_PARTS];
    uint32_t inputs, outputs; /* rows */
    uint32_t items;           /* that cover all the parts once */
    const uint32_t *expert_map;
} job;

/* Output rows that use the same weights. */
typedef struct batch {
    uint32_t count, expert, outputs[TD_CPU_MAX_INPUTS];
    const void *plain[TD_CPU_MAX_INPUTS], *quantised[TD_CPU_MAX_INPUTS]; /* their inputs */
} batch;

typedef float tile_sums[TD_CPU_MAX_INPUTS][TD_CPU_TILE_ROWS];

static td_q8_block *quantised_row(const job *j, size_t row)
{
    return (td_q8_block *)td_span_mapped(j->op->scratch) + row * (j->parts[0].matrix->cols / 32);
}

static void quantise_item(const void *context, uint32_t item)
{
    const job *j = context;
    uint32_t cols = j->parts[0].matrix->cols, step = TD_DIV_UP(ITEM_FLOATS, cols);
    for (uint32_t row = item * step; row < TD_MIN(j->inputs, (item + 1) * step); row++)
        j->kernels->quantise(td_row(j->op->in, row), cols, j->span, quantised_row(j, row));
}

static void multiply(const part *p, const batch *rows, uint32_t tile, uint32_t lanes,
                     tile_sums sums)
{
    const td_matrix *m = p->matrix;
    p->multiply(&m->layout, td_tile(m, rows->expert * p->tiles + tile, p->tile_bytes), m->cols,
                m->layout.kind == TD_LAYOUT_QUANT ? rows->quantised : rows->plain, rows->count,
                sums);

    for (uint32_t i = 0; p->bias && i < rows->count; i++) {
        for (uint32_t lane = 0; lane < lanes; lane++)
            sums[i][lane] += p->bias[rows->expert * m->rows + tile * TD_CPU_TILE_ROWS + lane];
    }
}

static void compute_tile(const job *j, const part *p, const batch *rows, uint32_t tile)
{
    td_gate gate = j->op->matmul.gate;
    uint32_t col = tile * TD_CPU_TILE_ROWS, lanes = TD_MIN(TD_CPU_TILE_ROWS, p->matrix->rows - col);
    tile_sums sums, gated;
    multiply(p, rows, tile, lanes, sums);
    if (gate) {
        multiply(p + 1, rows, tile, lanes, gated);
        j->kernels->gate((float *)sums, (float *)gated, rows->count * TD_CPU_TILE_ROWS,
                         gate == TD_GATE_GELU);
    }
    for (uint32_t i = 0; i < rows->count; i++) {
        float *out = td_row(j->op->out, rows->outputs[i]) + p->first_col + col;
        if (lanes == TD_CPU_TILE_ROWS)
            memcpy(out, sums[i], sizeof(sums[i])); /* needs no call */
        else
            memcpy(out, sums[i], lanes * sizeof(float));
    }
}

static void compute_tiles(const job *j, const part *p, batch *rows, uint32_t item)
{
    uint32_t end = TD_MIN((item + 1) * p->tiles_per_item, p->tiles);
    for (uint32_t tile = item * p->tiles_per_item; rows->count && tile < end; tile++)
        compute_tile(j, p, rows, tile);
    rows->count = 0;
}

/* Computes an item for the output rows of one expert. Returns the next that has any, or TD_NONE. */
static uint32_t compute_expert(const job *j, const part *p, uint32_t item, uint32_t expert)
{
    batch rows = {.expert = expert};
    uint32_t next = TD_NONE;
    for (uint32_t output = 0; output < j->outputs; output++) {
        uint32_t wanted = j->expert_map ? j->expert_map[output] : 0;
        next = wanted > expert ? TD_MIN(next, wanted) : next;
        if (wanted != expert)
            continue;
        size_t input = output / (j->outputs / j->inputs);
        rows.outputs[rows.count] = output;
        rows.plain[rows.count] = td_row(j->op->in, input);
        rows.quantised[rows.count] = quantised_row(j, input);
        if (++rows.count == TD_CPU_MAX_INPUTS)
            compute_tiles(j, p, &rows, item);
    }
    compute_tiles(j, p, &rows, item);
    return next;
}

/* Expert by expert, so that each one's weights come from memory once. */
static void multiply_item(const void *context, uint32_t item)
{
    const job *j = context;
    const part *p = j->parts;
    for (; item >= p->items; p++)
        item -= p->items;
    for (uint32_t expert = 0; expert != TD_NONE;)
        expert = compute_expert(j, p, item, expert);
}

void td_run_matmul(const td_task *task)
{
    const td_matmul_op *matmul = &task->op->matmul;
    job j = {
        .op = task->op,
        .kernels = td_kernels_for(task->isa),
        .inputs = task->rows * td_matmul_inputs(matmul),
        .outputs = task->rows * td_matmul_outputs(matmul),
        .expert_map = matmul->expert_map.buffer ? td_span_mapped(matmul->expert_map) : NULL,
    };
    for (uint32_t i = 0, col = 0; i < matmul->part_count; i++) {
        const td_matrix *m = matmul->parts[i].matrix;
        uint32_t tiles_per_item = (uint32_t)TD_DIV_UP(ITEM_BYTES, td_matrix_tile_bytes(m));
        j.parts[i] = (part){
            .matrix = m,
            .bias = matmul->parts[i].bias.buffer ? td_span_mapped(matmul->parts[i].bias) : NULL,
            .multiply = j.kernels->tile_for(&m->layout),
            .first_col = col,
            .tiles = td_matrix_tiles(m),
            .tile_bytes = td_matrix_tile_bytes(m),
            .tiles_per_item = tiles_per_item,
            .items = matmul->gate && i ? 0 : TD_DIV_UP(td_matrix_tiles(m), tiles_per_item),
        };
        col += m->rows;
        j.items += j.parts[i].items;
        if (m->layout.kind == TD_LAYOUT_QUANT)
            j.span = TD_MAX(j.span, m->layout.block);
    }

    if (j.span) {
        uint32_t step = TD_DIV_UP(ITEM_FLOATS, matmul->parts[0].matrix->cols);
        td_team_run(task->team, TD_DIV_UP(j.inputs, step), quantise_item, &j);
    }
    td_team_run(task->team, j.items, multiply_item, &j);
}

/* MATMUL of F32 weights and many rows, as in an encoder. Its speed is bound by arithmetic and not
 * by memory, so each thread takes *panels* of a few tiles, and runs the rows through them in
 * blocks. */
#include <assert.h>

#include "cpu/task.h"

/* With fewer rows, the weights' way from memory matters more, and matmul.c sees to that. */
#define LEAST_ROWS 24U

/* Rows are dealt in multiples of this, which every instruction set's block divides. */
#define ROW_STEP 24U
#define ITEMS_PER_THREAD 4U

/* A thread that takes the same rows in every op finds them in its own cache. It then reads all the
 * weights, which this many rows repay. */
#define LEAST_OWN_ROWS 120U

typedef struct op_work {
    const td_task *task;
    uint32_t panels, item_rows;
} op_work;

static uint32_t panels_of(const td_matrix *matrix)
{
    return TD_DIV_UP(td_matrix_tiles(matrix), TD_CPU_PANEL_TILES);
}

static void run_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    const td_op *op = j->task->op;
    const uint32_t first_row = item / j->panels * j->item_rows;
    uint32_t index = item % j->panels, part = 0, first_col = 0;
    for (; index >= panels_of(op->matmul.parts[part].matrix); part++) {
        index -= panels_of(op->matmul.parts[part].matrix);
        first_col += op->matmul.parts[part].matrix->rows;
    }
    const td_matrix *matrix = op->matmul.parts[part].matrix;
    const td_span bias = op->matmul.parts[part].bias;
    const uint32_t tile = index * TD_CPU_PANEL_TILES, col = tile * TD_CPU_TILE_ROWS;
    td_panel panel = {
        .tile_count = TD_MIN(td_matrix_tiles(matrix) - tile, TD_CPU_PANEL_TILES),
        .cols = matrix->cols,
        .count = TD_MIN(j->task->rows - first_row, j->item_rows),
        .bias = bias.buffer ? (const float *)td_span_mapped(bias) + col : NULL,
        .in = td_row(op->in, first_row),
        .out = td_row(op->out, first_row) + first_col + col,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
    };
    for (uint32_t i = 0; i < panel.tile_count; i++)
        panel.tiles[i] = td_tile(matrix, tile + i, td_matrix_tile_bytes(matrix));
    td_kernels_for(j->task->isa)->panel(&panel);
}

bool td_try_panels(const td_task *task)
{
    const td_matmul_op *matmul = &task->op->matmul;
    if (task->rows < LEAST_ROWS || matmul->gate || matmul->expert_map.buffer ||
        !td_kernels_for(task->isa)->panel)
        return false;
    op_work j = {.task = task};
    for (uint32_t i = 0; i < matmul->part_count; i++) {
        const td_matrix *matrix = matmul->parts[i].matrix;
        if (matrix->layout.kind != TD_LAYOUT_F32 || matrix->rows % TD_CPU_TILE_ROWS)
            return false;
        j.panels += panels_of(matrix);
    }
    assert(j.panels > 0);
    const uint32_t threads = td_team_size(task->team);
    const uint32_t row_parts = TD_MAX(TD_DIV_UP(ITEMS_PER_THREAD * threads, j.panels),
                                      TD_MIN(threads, task->rows / LEAST_OWN_ROWS));
    j.item_rows = TD_ROUND_UP(TD_DIV_UP(task->rows, row_parts), ROW_STEP);
    td_team_run(task->team, j.panels * TD_DIV_UP(task->rows, j.item_rows), run_item, &j);
    return true;
}

/* Sorting a mixture's picks into batches for the GEMM kernels (kernels/gpu/sort_picks.h).
 *
 * The lists are at the end of the op's scratch, clear of the inputs at its start. So the down
 * projection finds those that were made for the gate, and a layer sorts once. */
#include "gpu/lower.h"

static bool is_sorted_already(const td_lowering *l, uint32_t batch_rows)
{
    const td_op *op = l->op, *before = l->picks.op;
    return before && (before == op || before + 1 == op) && td_lists_alike(before, op) &&
           l->picks.batch_rows == batch_rows && before->matmul.picks == op->matmul.picks &&
           before->matmul.parts[0].matrix->experts == op->matmul.parts[0].matrix->experts &&
           td_spans_start_alike(before->matmul.expert_map, op->matmul.expert_map) &&
           td_spans_start_alike(before->scratch, op->scratch) &&
           before->scratch.size == op->scratch.size;
}

/* There are most batches when each expert's last has a single row. */
static uint32_t most_batches(uint32_t picks, uint32_t experts, uint32_t batch_rows)
{
    uint32_t used = TD_MIN(picks, experts);
    return used + (picks - used) / batch_rows;
}

tandem_status td_lower_sorted_picks(td_lowering *l, uint32_t batch_rows)
{
    const td_op *op = l->op;
    bool is_done = is_sorted_already(l, batch_rows);
    l->picks.op = op;
    if (is_done)
        return TANDEM_OK;

    uint32_t picks = op->max_rows * op->matmul.picks, experts = op->matmul.parts[0].matrix->experts;
    uint32_t batches = most_batches(picks, experts, batch_rows);
    uint64_t bytes = ((uint64_t)batches * TD_BATCH_WORDS + picks) * sizeof(uint32_t);
    uint64_t at = (op->scratch.size - bytes) / TD_SPAN_ALIGN * TD_SPAN_ALIGN;
    l->picks.sorted = (td_span){op->scratch.buffer, op->scratch.offset + at, bytes};
    l->picks.batch_rows = batch_rows;
    l->picks.batches = batches;

    td_dispatch sort = {
        .form = {.kernel = TD_KERNEL_SORT_PICKS},
        .args.sort =
            {
                .list = op->list,
                .picks = op->matmul.picks,
                .experts = experts,
                .batch_rows = batch_rows,
                .batches = batches,
            },
        .buffers.sort_picks =
            {
                .table = op->table,
                .expert_map = op->matmul.expert_map,
                .sorted = l->picks.sorted,
            },
        .grid = {1, 1, 1},
    };
    return td_lower_emit(l, sort);
}

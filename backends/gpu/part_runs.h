/* How a MATMUL's parts are shared out among dispatches of the tuned kernels. See pairs.c. */
#ifndef TD_GPU_PART_RUNS_H
#define TD_GPU_PART_RUNS_H

#include "gpu/lower.h"

#define TD_PAIR_ROWS (2 * TD_GPU_TILE_ROWS)

/* The parts that one dispatch takes, and the spans that cover their weights and their biases. */
typedef struct td_part_run {
    uint32_t first, count, slice;
    td_span weights, bias;
} td_part_run;

typedef tandem_status td_run_emitter(td_lowering *l, const td_part_run *run, td_variant variant);

/* gemv.c. The variant may be another, which leaves it a part in f32. */
td_run_emitter td_emit_gemv;

/* Calls `emit` for each run of the op being lowered. A variant that rounds its factors leaves any
 * part in f32 to GEMV or the portable kernel. */
tandem_status td_lower_part_runs(td_lowering *l, td_variant variant, td_run_emitter *emit);

/* The form, arguments and buffers that the tuned kernels' dispatches have in common. */
td_dispatch td_pairs_dispatch(const td_op *op, td_kernel kernel, const td_part_run *run);

#endif

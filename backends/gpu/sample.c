/* Lowering SAMPLE: two stages (kernels/gpu/draw.h), after any masks and edits. */
#include "gpu/lower.h"

static tandem_status lower_steering(td_lowering *l, const td_op *op, struct td_sample_args args)
{
    args.slices = TD_DIV_UP(args.choices, TD_STEER_SLICE);
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_SAMPLE_STEER},
        .args.sample = args,
        .buffers.sample_steer = {.table = op->table, .logits = op->in.span},
        .grid = {args.slices, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

tandem_status td_lower_sample(td_lowering *l, const td_op *op)
{
    struct td_sample_args args = {
        .list = op->list,
        .in_stride = op->in.stride,
        .choices = op->sample.vocab,
        .slices = TD_DIV_UP(op->sample.vocab, TD_SAMPLE_SLICE),
    };
    if (op->sample.is_steered)
        TD_TRY(lower_steering(l, op, args));

    td_dispatch slices = {
        .form = {.kernel = TD_KERNEL_SAMPLE_SLICES},
        .args.sample = args,
        .buffers.sample_slices = {.table = op->table,
                                  .inputs = op->in.span,
                                  .summaries = op->scratch},
        .grid = {args.slices, op->max_rows, 1},
    };
    TD_TRY(td_lower_emit(l, slices));

    td_dispatch draw = {
        .form = {.kernel = TD_KERNEL_SAMPLE},
        .args.sample = args,
        .buffers.sample =
            {
                .table = op->table,
                .inputs = op->in.span,
                .summaries = op->scratch,
                .slots = op->sample.slots,
                .tokens = op->sample.tokens,
            },
        .grid = {1, op->max_rows, 1},
    };
    return td_lower_emit(l, draw);
}

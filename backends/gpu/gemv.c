/* Lowering a MATMUL of few rows to GEMV (kernels/gpu/gemv.h), with a grid that fills the card.
 *
 * A work-group for each pair of tiles leaves compute units idle where a matrix has few rows: 4,096
 * make 128 work-groups, and a router makes 4. Splitting along the columns would take a second
 * dispatch to add up the parts, which costs as much as a small product. So these come first:
 *
 *   1. Pairs are cut into pieces, each of which has more lanes along the columns.
 *   2. A work-group takes fewer input rows, and the weights come from the cache for the others.
 *
 * Only a router is split, since ROUTE can add up its parts. Nothing is spread further once each
 * invocation has a single load to make, as the whole matrix is then on its way at once. */
#include <string.h>

#include "gpu/folds.h"
#include "gpu/part_runs.h"

/* A matrix of fewer weights is read too soon for a wider grid to repay reading it again. */
#define LEAST_REREAD_WEIGHTS (1U << 18)

/* A router's weights are few, so even a small GPU is better off with all their loads under way. */
#define LEAST_ROUTER_GROUPS 64U

#define NARROW_INPUTS 4U

typedef struct shape {
    uint32_t inputs, cuts, splits;
    uint32_t grid[3];
} shape;

bool td_gemv_fits(const td_lowering *l)
{
    const td_kernel_limits *limits = &l->gpu->base.info.limits;
    return l->op->matmul.parts[0].matrix->cols % 32 == 0 && limits->has_int8 &&
           td_kernel_traits_of(TD_KERNEL_GEMV)->shared_bytes <= limits->shared_bytes &&
           td_fits_bindings(l, TD_KERNEL_GEMV);
}

bool td_gemv_suits_f32(const td_lowering *l, const td_matrix *m)
{
    return m->rows <= TD_SMALL_F32_ROWS && l->op->max_rows <= TD_SMALL_F32_GEMV_INPUTS &&
           m->experts == 1 && td_lower_may_use(l, TD_VARIANT_GEMV) && td_gemv_fits(l);
}

static uint64_t group_count(const shape *s)
{
    return (uint64_t)s->grid[0] * s->grid[1] * s->grid[2];
}

static uint32_t wanted_groups(const td_lowering *l, uint32_t most_splits)
{
    uint32_t least = most_splits > 1 ? LEAST_ROUTER_GROUPS : 1;
    return TD_MAX(l->gpu->base.info.limits.compute_units, least);
}

/* How often a lane loads weights, without splits: for 32 quantised columns, or for 8 plain ones. */
static uint32_t loads_per_lane(const td_dispatch *gemv, uint32_t pick_bits, uint32_t cuts)
{
    uint32_t lanes = TD_GROUP_SIZE >> pick_bits >> (TD_GEMV_MAX_CUTS(1) - cuts);
    uint32_t cols_per_load = gemv->form.constants.kind == TD_LAYOUT_QUANT ? 32 : 8;
    return TD_DIV_UP(gemv->args.gemv.cols, lanes * cols_per_load);
}

static shape shape_for(const td_lowering *l, const td_dispatch *gemv, uint32_t inputs,
                       uint32_t most_splits)
{
    const struct td_gemv_args *args = &gemv->args.gemv;
    const bool combines = args->folds & TD_FOLD_COMBINE;
    const uint32_t picks = combines ? TD_MAX(args->outputs_per_row, 1) : 1;
    const uint32_t pick_bits = TD_GEMV_PICK_BITS(picks);
    const uint32_t rows = l->op->max_rows * (combines ? 1 : args->outputs_per_row);
    const uint32_t wanted = wanted_groups(l, most_splits);
    const uint64_t uncut = (uint64_t)args->pairs * TD_DIV_UP(rows, inputs);

    /* A team needs an invocation for each of a piece's rows, and a gate a quad of each tile. */
    uint32_t cuts = TD_SUB_OR_ZERO(pick_bits, 2), most_cuts = TD_GEMV_MAX_CUTS(inputs);
    if (args->is_gated)
        most_cuts = TD_MIN(most_cuts, 2);
    if (most_splits > 1)
        most_cuts = TD_MIN(most_cuts, 1);

    /* The first cut leaves loads whole, so it is also made for a second work-group on each unit. */
    while (cuts < most_cuts && loads_per_lane(gemv, pick_bits, cuts) > 1 &&
           uncut << cuts < (cuts == 0 ? 2 : 1) * wanted)
        cuts++;

    uint32_t splits = (uint32_t)TD_DIV_UP(wanted, uncut << cuts);
    splits = TD_MIN(TD_MIN(splits, most_splits), loads_per_lane(gemv, pick_bits, cuts));
    return (shape){inputs, cuts, splits, {args->pairs << cuts, TD_DIV_UP(rows, inputs), splits}};
}

static uint32_t most_inputs(const td_lowering *l, const struct td_gemv_args *args)
{
    uint32_t rows = l->op->max_rows;
    if (rows == 1 || args->has_map) /* each row has an expert of its own */
        return 1;
    if (rows <= NARROW_INPUTS || TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup))
        return NARROW_INPUTS;
    return TD_GPU_MAX_INPUTS;
}

void td_gemv_shape(const td_lowering *l, td_dispatch *gemv, uint32_t most_splits)
{
    static const uint32_t fewer_inputs[] = {NARROW_INPUTS, 1};
    const struct td_gemv_args *args = &gemv->args.gemv;
    bool may_reread = (uint64_t)args->pairs * TD_PAIR_ROWS * args->cols >= LEAST_REREAD_WEIGHTS;
    shape best = shape_for(l, gemv, most_inputs(l, args), most_splits);
    for (size_t i = 0; may_reread && i < TD_COUNT(fewer_inputs); i++) {
        if (group_count(&best) < wanted_groups(l, most_splits) && fewer_inputs[i] < best.inputs)
            best = shape_for(l, gemv, fewer_inputs[i], most_splits);
    }
    gemv->form.constants.inputs = best.inputs;
    gemv->args.gemv.cuts = best.cuts;
    gemv->args.gemv.splits = best.splits;
    memcpy(gemv->grid, best.grid, sizeof(best.grid));
}

tandem_status td_emit_gemv(td_lowering *l, const td_part_run *run, td_variant variant)
{
    td_dispatch gemv = td_pairs_dispatch(l->op, TD_KERNEL_GEMV, run);
    gemv.form.constants.subgroup = l->gpu->base.info.limits.subgroup;
    gemv.args.gemv.folds = 0;
    gemv.args.gemv.epsilon = 0;
    gemv.buffers.gemv.inputs = l->op->in.span;
    if (variant == TD_VARIANT_GEMV) /* the others want their inputs from the NORM's own kernel */
        td_fold_norm(l, &gemv);
    td_gemv_shape(l, &gemv, 1);
    return td_lower_emit(l, gemv);
}

tandem_status td_lower_gemv(td_lowering *l)
{
    return td_lower_part_runs(l, TD_VARIANT_GEMV, td_emit_gemv);
}

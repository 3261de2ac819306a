/* Lowering CONV and DELTA_RULE, the ops that touch recurrent states. */
#include <math.h>

#include "gpu/lower.h"

/* A record's rows are dealt to work-groups of at least so many. Decodes beside a prompt leave all
 * but their first idle, so there are no more than it takes to fill a card. */
#define CONV_SHARE_ROWS 32U
#define CONV_MAX_SHARES 8U

/* Of a chunk's rolled loops, and of the loop over chunks, at the largest heads. */
#define DELTA_ROUNDS_PER_CHUNK 16U

_Static_assert(TD_MAX_TAPS == 4 && TD_CONV_STEP >= TD_MAX_TAPS, "gpu/conv.h has a window of four");
_Static_assert(TD_MAX_DELTA_DIM == 2 * TD_GROUP_SIZE,
               "gpu/delta_rule.h stages two dimensions each");

tandem_status td_lower_conv(td_lowering *l, const td_op *op)
{
    const td_conv_op *conv = &op->conv;
    uint32_t shares = TD_MIN(TD_DIV_UP(op->max_rows, CONV_SHARE_ROWS), CONV_MAX_SHARES);
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_CONV},
        .args.conv =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .channels = conv->channels,
                .taps = conv->taps,
                .has_silu = conv->has_silu,
                .shares = shares,
                .states_per_bank = conv->states.pool.pages_per_bank,
                .state_floats = conv->states.floats,
                .state_first = conv->states.first,
            },
        .buffers.conv =
            {
                .table = op->table,
                .inputs = op->in.span,
                .tap_weights = conv->weights,
                .outputs = op->out.span,
                .bank0 = td_bank(&conv->states.pool, 0),
                .bank1 = td_bank(&conv->states.pool, 1),
                .bank2 = td_bank(&conv->states.pool, 2),
                .bank3 = td_bank(&conv->states.pool, 3),
            },
        .grid = {TD_DIV_UP(conv->channels, TD_GROUP_SIZE), shares, conv->max_records},
    };
    return td_lower_emit(l, dispatch);
}

static td_dispatch delta_rule_dispatch(const td_op *op, uint32_t from_bank, uint32_t to_bank)
{
    const td_delta_rule_op *rule = &op->delta_rule;
    td_delta_heads heads = rule->heads;
    uint32_t parts = 1;
    while (parts * TD_DELTA_PART_DIMS < heads.key_dim)
        parts *= 2;
    return (td_dispatch){
        .form = {.kernel = TD_KERNEL_DELTA_RULE},
        .args.delta_rule =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .gates_stride = rule->gates.stride,
                .betas_first = rule->betas_first,
                .key_heads = heads.key_count,
                .value_heads = heads.value_count,
                .key_dim = heads.key_dim,
                .value_dim = heads.value_dim,
                .is_tiled = heads.is_tiled,
                .parts = parts,
                .from_bank = from_bank,
                .to_bank = to_bank,
                .epsilon = TD_DELTA_EPSILON,
                .query_scale = 1 / sqrtf((float)heads.key_dim),
                .states_per_bank = rule->states.pool.pages_per_bank,
                .state_floats = rule->states.floats,
                .state_first = rule->states.first,
            },
        .buffers.delta_rule =
            {
                .table = op->table,
                .inputs = op->in.span,
                .gates = rule->gates.span,
                .rates = rule->rates,
                .biases = rule->biases,
                .outputs = op->out.span,
                .from_states = rule->states.pool.banks[from_bank],
                .to_states = rule->states.pool.banks[to_bank],
            },
        .grid = {TD_DIV_UP(heads.value_dim, TD_GROUP_SIZE / parts), heads.value_count,
                 rule->max_records},
    };
}

/* The kernel has bindings left for only two banks, so each pair of them gets a dispatch, which
 * takes the records that go from the one to the other. A layer's states seldom need a second. */
tandem_status td_lower_delta_rule(td_lowering *l, const td_op *op)
{
    uint32_t most_rows = l->gpu->limits.max_loop_rounds / DELTA_ROUNDS_PER_CHUNK * TD_DELTA_CHUNK;
    if (most_rows && op->max_rows > most_rows)
        return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                       "this driver cuts long loops short, so a step can have at most %u rows",
                       most_rows);

    const td_span *banks = op->delta_rule.states.pool.banks;
    for (uint32_t from = 0; from < TD_MAX_BANKS; from++) {
        for (uint32_t to = 0; to < TD_MAX_BANKS; to++) {
            if (banks[from].buffer && banks[to].buffer)
                TD_TRY(td_lower_emit(l, delta_rule_dispatch(op, from, to)));
        }
    }
    return TANDEM_OK;
}

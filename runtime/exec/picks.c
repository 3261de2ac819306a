#include "exec/picks.h"

#include <assert.h>

#include "layout/experts.h"

/* An EXPERTS segment's nodes are ROUTE, two MATMULs, and then COMBINE and whatever follows it. */
#define FIRST_MATMUL_NODE 1U
#define COMBINE_NODE 3U

static uint32_t picks_of(const td_exec_memory *memory, const td_segment *segment)
{
    return memory->spec->layers[segment->layer].ffn.experts.picks;
}

void td_add_route(td_op_list *list, const td_exec_memory *memory, const td_segment *segment)
{
    list->table = memory->experts.tables[TD_TIER_HOST];
    td_add_nodes(list, segment, 0, FIRST_MATMUL_NODE);
}

/* EXPERT_OUT is free until all the results are in, so the inputs are gathered there. */
void td_add_picks(td_op_list *list, const td_exec_memory *memory, const td_segment *segment,
                  td_tier tier)
{
    const td_activations *usual = list->at;
    td_rows gathered = usual->rows[TD_ACT_EXPERT_OUT];
    td_activations at = *usual;
    at.rows[TD_ACT_NORMED] = gathered;
    at.rows[TD_ACT_EXPERT_OUT].span = tier == TD_TIER_DEVICE
                                          ? memory->experts.results.span
                                          : memory->sites[TD_CACHE_SITE].missed_up.on[TD_TIER_HOST];
    list->at = &at;
    list->table = memory->experts.tables[tier];
    list->max_rows *= picks_of(memory, segment);
    list->rows_are_picks = true;
    td_add_op(list, td_move_rows_op(usual->rows[TD_ACT_NORMED], gathered, gathered.stride,
                                    TD_LIST_GATHER));
    td_add_nodes(list, segment, FIRST_MATMUL_NODE, COMBINE_NODE);
    list->at = usual;
}

void td_add_combine(td_op_list *list, const td_exec_memory *memory, const td_segment *segment)
{
    assert(segment->nodes[COMBINE_NODE].op == TD_OP_COMBINE);
    td_span table = list->table;
    uint32_t rows = list->max_rows;
    td_rows results = memory->experts.results;
    list->table = memory->experts.tables[TD_TIER_DEVICE];
    list->max_rows = rows * picks_of(memory, segment);
    td_add_op(list, td_move_rows_op(results, list->at->rows[TD_ACT_EXPERT_OUT], results.stride,
                                    TD_LIST_RESULTS));
    list->table = table;
    list->max_rows = rows;
    td_add_nodes(list, segment, COMBINE_NODE, segment->node_count);
}

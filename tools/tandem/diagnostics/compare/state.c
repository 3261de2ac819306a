#include "diagnostics/compare/state.h"

#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "common/cli.h"
#include "reference/fixture.h"

_Static_assert(COMPARE_PIECES <= 64, "a set of pieces is too narrow");

compare_piece *compare_piece_make(const void *words, size_t bytes)
{
    compare_piece *piece = cli_realloc(NULL, sizeof(*piece) + bytes);
    piece->holders = 0;
    piece->count = bytes / sizeof(uint32_t);
    memcpy(piece->words, words, bytes);
    return piece;
}

void compare_piece_set_to(compare_piece **place, compare_piece *piece)
{
    if (piece)
        piece->holders++;
    if (*place && --(*place)->holders == 0)
        free(*place);
    *place = piece;
}

void compare_state_take(compare_state *to, const compare_state *from, compare_piece_set pieces)
{
    for (uint32_t i = 0; i < COMPARE_PIECES; i++) {
        if (pieces & compare_piece_bit(i))
            compare_piece_set_to(&to->pieces[i], from->pieces[i]);
    }
}

compare_state compare_state_copy(const compare_state *state)
{
    compare_state copy = {0};
    compare_state_take(&copy, state, UINT64_MAX);
    return copy;
}

void compare_state_clear(compare_state *state)
{
    compare_state_take(state, &(compare_state){0}, UINT64_MAX);
}

compare_piece_set compare_writes(const compare_step *step, const compare_op *op)
{
    const td_node *node = op->node;
    compare_piece_set out = compare_piece_bit(node->out);
    switch (op->kind) {
    case TD_OP_NORM:
        return node->second_in ? out | compare_piece_bit(node->in) : out;
    case TD_OP_ATTENTION:
        return step->is_split ? compare_piece_bit(COMPARE_SPARE) : out;
    case TD_OP_ROPE_KV:
    case TD_OP_CONV:
    case TD_OP_DELTA_RULE:
        return out | compare_piece_bit(COMPARE_POOL);
    case TD_OP_ROUTE:
        return compare_piece_bit(COMPARE_EXPERT_MAP) | compare_piece_bit(COMPARE_EXPERT_WEIGHTS);
    case TD_OP_SAMPLE:
        return compare_piece_bit(COMPARE_TOKENS) | compare_piece_bit(COMPARE_SLOTS) |
               (step->is_steered ? compare_piece_bit(node->in) : 0);
    default:
        return out;
    }
}

compare_piece_set compare_uses(const compare_step *step, const compare_op *op)
{
    compare_piece_set uses = compare_writes(step, op) | compare_piece_bit(op->node->in) |
                             compare_piece_bit(op->node->second_in);
    if (op->kind == TD_OP_EMBED)
        uses |= compare_piece_bit(COMPARE_SLOTS);
    if (op->kind == TD_OP_ATTENTION)
        uses |= compare_piece_bit(COMPARE_POOL);
    if (op->kind == TD_OP_MERGE)
        uses |= compare_piece_bit(COMPARE_SPARE);
    if (op->segment->kind == TD_SEGMENT_EXPERTS)
        uses |= compare_piece_bit(COMPARE_EXPERT_MAP) | compare_piece_bit(COMPARE_EXPERT_WEIGHTS);
    return uses;
}

/* Only the words that either device changed count. A number against one that is not counts as
 * wholly wrong. */
static double piece_error(const compare_piece *before, const compare_piece *got,
                          const compare_piece *want, bool has_floats)
{
    double differences = 0, sizes = 0, changed = 0, unlike = 0;
    for (size_t i = 0; i < want->count; i++) {
        uint32_t old = before ? before->words[i] : TD_POISON;
        if (got->words[i] == old && want->words[i] == old)
            continue;
        double a = td_f32_from_bits(got->words[i]), b = td_f32_from_bits(want->words[i]);
        changed++;
        if (!has_floats) {
            unlike += got->words[i] != want->words[i];
        } else if (isfinite(a) && isfinite(b)) {
            differences += (a - b) * (a - b);
            sizes += b * b;
        } else if (isfinite(a) || isfinite(b)) {
            return 1;
        }
    }
    if (!has_floats)
        return unlike / fmax(changed, 1);
    return differences > 0 ? sqrt(differences / (sizes > 0 ? sizes : differences)) : 0;
}

double compare_error(const compare_state *before, const compare_state *got,
                     const compare_state *want, compare_piece_set written)
{
    double error = 0;
    for (uint32_t i = 0; i <= COMPARE_TOKENS; i++) {
        if (written & compare_piece_bit(i))
            error = fmax(error, piece_error(before->pieces[i], got->pieces[i], want->pieces[i],
                                            i < COMPARE_EXPERT_MAP));
    }
    return error;
}

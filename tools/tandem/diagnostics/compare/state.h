/* A *state* is a copy on the host of all that ops pass to each other, between two ops of a step.
 * It is made of *pieces*, which never change, so that states share most of theirs. */
#ifndef TD_DIAGNOSTICS_COMPARE_STATE_H
#define TD_DIAGNOSTICS_COMPARE_STATE_H

#include "diagnostics/compare/script.h"

/* The first pieces are the rows of each td_activation. */
enum {
    COMPARE_SPARE = TD_ACTIVATIONS, /* partials, on their way to a MERGE */
    COMPARE_EXPERT_WEIGHTS,
    COMPARE_EXPERT_MAP, /* it and the rest are not floats */
    COMPARE_TOKENS,
    COMPARE_SLOTS,
    COMPARE_POOL, /* the layer's pages or recurrent states */
    COMPARE_PIECES,
};

typedef uint64_t compare_piece_set;

static inline compare_piece_set compare_piece_bit(uint32_t piece)
{
    return piece == TD_ACT_NONE ? 0 : (compare_piece_set)1 << piece;
}

typedef struct compare_piece {
    size_t holders, count;
    uint32_t words[];
} compare_piece;

/* A piece is NULL until an op writes it, and then stands for TD_POISON. Zero is the first state. */
typedef struct compare_state {
    compare_piece *pieces[COMPARE_PIECES];
} compare_state;

/* It has no holder yet. */
compare_piece *compare_piece_make(const void *words, size_t bytes);

/* Has `place` hold `piece`, and let go of what it held. Either may be NULL. */
void compare_piece_set_to(compare_piece **place, compare_piece *piece);

/* Has `to` share those pieces of `from`. */
void compare_state_take(compare_state *to, const compare_state *from, compare_piece_set pieces);
compare_state compare_state_copy(const compare_state *state);
void compare_state_clear(compare_state *state);

/* The pieces that an op writes, and all that it names. */
compare_piece_set compare_writes(const compare_step *step, const compare_op *op);
compare_piece_set compare_uses(const compare_step *step, const compare_op *op);

/* How far `got` is from `want`, which both follow `before` by an op that writes those pieces: the
 * root mean square of the differences over that of `want`. Experts and tokens give the share that
 * differ. Pools are left out: the next op that reads one shows its differences. */
double compare_error(const compare_state *before, const compare_state *got,
                     const compare_state *want, compare_piece_set written);

#endif

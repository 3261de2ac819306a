/* Applies the masks and the edits of SAMPLE's records to the logits. Grid: `slices` of
 * TD_STEER_SLICE tokens, rows. A mask changes only the tokens that it rules out, and an edit only
 * one that is allowed, so no logit is written twice. */
#include "abi/edit.h"

FUNCTION bool is_allowed(ENV, uint mask_at, uint token)
{
    return mask_at == 0U || (table[mask_at + token / 32U] >> token % 32U & 1U) != 0U;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_SAMPLE_WORDS), row_at = GROUP_Y * args.in_stride;
    if (table[record + TD_SAMPLE_SLOT] == TD_NONE)
        return;
    uint mask_at = table[record + TD_SAMPLE_MASK_AT], first = GROUP_X * TD_STEER_SLICE;
    uint end = mask_at == 0U ? 0U : min(first + TD_STEER_SLICE, args.choices);
    for (uint token = first + THREAD; token < end; token += TD_GROUP_SIZE) {
        if (!is_allowed(env, mask_at, token) && is_finite(logits[row_at + token]))
            logits[row_at + token] = TD_MASKED_LOGIT;
    }

    uint edits_at = table[record + TD_SAMPLE_EDITS_AT], edits = table[record + TD_SAMPLE_EDITS];
    for (uint i = GROUP_X * TD_GROUP_SIZE + THREAD; i < edits; i += args.slices * TD_GROUP_SIZE) {
        uint edit = edits_at + i * TD_EDIT_WORDS, token = table[edit + TD_EDIT_TOKEN];
        if (is_allowed(env, mask_at, token) && is_finite(logits[row_at + token]))
            logits[row_at + token] =
                td_edited(logits[row_at + token], BITS_TO_FLOAT(table[edit + TD_EDIT_PENALTY]),
                          BITS_TO_FLOAT(table[edit + TD_EDIT_OFFSET]));
    }
}

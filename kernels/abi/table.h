/* The step table: everything that changes between steps, as 32-bit words in one buffer.
 *
 * It starts with a directory. List i has its first record at word [2i] and its length at word
 * [2i + 1]. An op names one list and handles that many rows; lists may share their records.
 * Positions inside the table (`_AT`) are word indexes. Included by host and device code. */
#ifndef TD_ABI_TABLE_H
#define TD_ABI_TABLE_H

#define TD_NONE 0xffffffffU

#define TD_LIST_AT(list) (2U * (list))
#define TD_LIST_COUNT(list) (2U * (list) + 1U)

/* EMBED. */
#define TD_EMBED_TOKEN 0U /* TD_NONE: the token that SAMPLE last left in the slot */
#define TD_EMBED_SLOT 1U
#define TD_EMBED_WORDS 2U

/* ROPE_KV and ATTENTION. The pages are those that this pool holds of the request, oldest first;
 * BEGIN and END count tokens along them, and so express both the causal mask and a window.
 *
 * ATTENTION cuts its sums at fixed places along the list, which repeat every TD_KV_LIST_ALIGN
 * pages. So that rounding does not depend on when a window's pages were given back, a list may open
 * with unused entries that stand for the last few of them. No entry before BEGIN's is read. */
#define TD_KV_LIST_ALIGN 16U

#define TD_KV_ROW 0U       /* of the op's input and output */
#define TD_KV_ANGLES_AT 1U /* a cosine and a sine, as floats, for each rotated pair */
#define TD_KV_APPEND 2U    /* page * TD_PAGE_TOKENS + place; TD_NONE: another pool takes it */
#define TD_KV_PAGES_AT 3U
#define TD_KV_BEGIN 4U
#define TD_KV_END 5U
#define TD_KV_WORDS 6U

/* CONV and DELTA_RULE. A record is one request's consecutive rows, with the state that they start
 * from and the state that they leave. The two may be the same; if they differ, FROM stays as it is,
 * which is how a snapshot is taken without a copy. No record reads or writes another's TO. */
#define TD_STATE_ROW 0U   /* the first, of the op's input and output */
#define TD_STATE_COUNT 1U /* at least 1 */
#define TD_STATE_FROM 2U  /* TD_NONE: a state of zeros */
#define TD_STATE_TO 3U
#define TD_STATE_WORDS 4U

/* MERGE. */
#define TD_MERGE_FROM 0U
#define TD_MERGE_TO 1U
#define TD_MERGE_KEEP 2U /* 0: the output row holds no partial yet */
#define TD_MERGE_WORDS 3U

/* MOVE_ROWS. A list whose records are "at" word 0 has none, and moves each row i to row i. */
#define TD_MOVE_FROM 0U
#define TD_MOVE_TO 1U
#define TD_MOVE_WORDS 2U

/* SAMPLE. A filter that is 0 is off. Only an op that `is_steered` reads the last three words. */
#define TD_SAMPLE_SLOT 0U        /* TD_NONE: nothing is drawn from this row, or written for it */
#define TD_SAMPLE_TEMPERATURE 1U /* a float */
#define TD_SAMPLE_KEY_LOW 2U     /* for td_gumbel() */
#define TD_SAMPLE_KEY_HIGH 3U
#define TD_SAMPLE_TOP_K 4U
#define TD_SAMPLE_TOP_P 5U /* a float below 1 */
#define TD_SAMPLE_MIN_P 6U /* a float */
#define TD_SAMPLE_MASK_AT \
    7U /* a bit for each token, set if it is allowed, the first lowest; or 0 */
#define TD_SAMPLE_EDITS_AT 8U
#define TD_SAMPLE_EDITS 9U /* how many; each is of another token */
#define TD_SAMPLE_WORDS 10U

/* An edit of one logit (abi/edit.h). The last two are finite floats. */
#define TD_EDIT_TOKEN 0U
#define TD_EDIT_PENALTY 1U /* divides a positive logit, and multiplies any other */
#define TD_EDIT_OFFSET 2U  /* is then added */
#define TD_EDIT_WORDS 3U

/* A GPU summarises a row of logits in slices, in this many 128-bit words (gpu/draw.h). */
#define TD_SAMPLE_SLICE 4096U
#define TD_SAMPLE_SUMMARIES(slices) ((slices) + ((slices) + 3U) / 4U * 128U)

#define TD_SAMPLE_MAX_TOP_K 128U /* one for each invocation of a work-group */

#endif

/* SAMPLE's second stage (gpu/draw.h). Grid: 1, rows. An invocation's *column* is its cell of every
 * slice. */
#include "gpu/draw.h"

/* Of the whole row. No token under `least` passes min-p. */
RECORD(row_summary)
{
    float largest, least, total;
    uint luckiest; /* TD_NONE: a logit is not finite */
};

/* A walk through the column's tokens whose logits reach a bar. Each mask has those still to come.
 */
RECORD(column_scan)
{
    float bar;
    uint end_slice, cells; /* of the 32 slices before that one */
    uint slice, tokens;    /* of that cell */
    candidate found;       /* with its logit; none at the end */
};

FUNCTION float logit_of(ENV, uint token)
{
    return element_of(quad_with(env, token), token % 4U);
}

FUNCTION uint reaching(float4 x, float bar)
{
    return (x.x >= bar ? 1U : 0U) | (x.y >= bar ? 2U : 0U) | (x.z >= bar ? 4U : 0U) |
           (x.w >= bar ? 8U : 0U);
}

FUNCTION uint lowest_bit(uint mask)
{
    return (FLOAT_TO_BITS(TO_FLOAT(mask & (0U - mask))) >> 23) - 127U;
}

/* The largest logits of the column's cells in four slices. Past the last slice they are anything.
 */
FUNCTION float4 cell_maxima(ENV, uint first_slice)
{
    return floats_of(summaries[cells_at(env, min(first_slice, args.slices - 1U))]);
}

/* The eight loads of each of these two are in flight together. */
FUNCTION uint cells_reaching(ENV, uint first_slice, float bar)
{
    uint mask = 0U;
    UNROLL
    for (uint i = 0U; i < 32U; i += 4U)
        mask |= reaching(cell_maxima(env, first_slice + i), bar) << i;
    return mask & TD_NONE >> (32U - min(args.slices - first_slice, 32U));
}

FUNCTION uint tokens_reaching(ENV, uint slice, float bar)
{
    uint mask = 0U;
    UNROLL
    for (uint nth = 0U; nth < 4U * CELL_QUADS; nth += 4U) {
        uint first = token_in_cell(env, slice, nth);
        uint count = min(args.choices - min(first, args.choices), 4U);
        mask |= (reaching(quad_with(env, first), bar) & ((1U << count) - 1U)) << nth;
    }
    return mask;
}

FUNCTION column_scan scan_from(float bar)
{
    column_scan scan;
    scan.bar = bar;
    scan.end_slice = scan.cells = scan.slice = scan.tokens = 0U;
    scan.found = candidate_of(0.0F, TD_NONE);
    return scan;
}

FUNCTION column_scan advanced(ENV, column_scan scan)
{
    while (scan.tokens == 0U && (scan.cells != 0U || scan.end_slice < args.slices)) {
        if (scan.cells == 0U) {
            scan.cells = cells_reaching(env, scan.end_slice, scan.bar);
            scan.end_slice += 32U;
        } else {
            scan.slice = scan.end_slice - 32U + lowest_bit(scan.cells);
            scan.cells &= scan.cells - 1U;
            scan.tokens = tokens_reaching(env, scan.slice, scan.bar);
        }
    }
    scan.found.token = TD_NONE;
    if (scan.tokens != 0U) {
        uint token = token_in_cell(env, scan.slice, lowest_bit(scan.tokens));
        scan.found = candidate_of(logit_of(env, token), token);
        scan.tokens &= scan.tokens - 1U;
    }
    return scan;
}

FUNCTION float largest_in_column(ENV)
{
    float largest = NO_FLOOR;
    for (uint first = 0U; first < args.slices; first += 4U) {
        float4 maxima = cell_maxima(env, first);
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            largest = fmaxf(largest, first + i < args.slices ? element_of(maxima, i) : NO_FLOOR);
    }
    return largest;
}

/* The column's best token that reaches the bar, and comes after `last` if that is one. */
FUNCTION candidate next_in_column(ENV, candidate last, float bar)
{
    candidate best = candidate_of(0.0F, TD_NONE);
    column_scan scan = scan_from(bar);
    do {
        scan = advanced(env, scan);
        if (last.token == TD_NONE || is_before(last, scan.found))
            best = better(best, scan.found.value, scan.found.token);
    } while (scan.found.token != TD_NONE);
    return best;
}

/* The first TD_GROUP_SIZE places have the ranking, and the others the columns' offers. */
FUNCTION candidate listed(ENV, uint place)
{
    return candidate_of(listed_logits[place], listed_tokens[place]);
}

FUNCTION void put_in_list(ENV, uint place, candidate c)
{
    listed_logits[place] = c.value;
    listed_tokens[place] = c.token;
}

/* Merges the offers into the ranking of `count` places. False if there were none. */
FUNCTION bool merge_offers(ENV, candidate offer, uint count)
{
    put_in_list(env, TD_GROUP_SIZE + THREAD, offer);
    BARRIER();
    candidate held = listed(env, THREAD);
    uint held_place = THREAD, offer_place = 0U;
    bool has_offers = false;
    for (uint i = 0U; i < TD_GROUP_SIZE; i++) {
        candidate other = listed(env, TD_GROUP_SIZE + i);
        if (other.token != TD_NONE) {
            has_offers = true;
            held_place += is_before(other, held) ? 1U : 0U;
            offer_place += is_before(other, offer) ? 1U : 0U;
        }
    }
    for (uint i = 0U; offer.token != TD_NONE && i < count && is_before(listed(env, i), offer); i++)
        offer_place++;
    BARRIER();
    if (held.token != TD_NONE && held_place < count)
        put_in_list(env, held_place, held);
    if (offer.token != TD_NONE && offer_place < count)
        put_in_list(env, offer_place, offer);
    BARRIER();
    return has_offers;
}

/* In each round every column offers its next token, if that beats the ranking's last. So there are
 * as many rounds as one column has tokens in the ranking, and one more. */
FUNCTION void rank_top(ENV, uint count)
{
    candidate offer = candidate_of(0.0F, TD_NONE), last = offer;
    put_in_list(env, THREAD, offer);
    float bar = largest_in_column(env);
    bool is_spent = false, has_offers = true;
    while (has_offers) {
        if (!is_spent)
            offer = next_in_column(env, offer, bar);
        is_spent = !is_before(offer, last);
        if (is_spent)
            offer.token = TD_NONE;
        has_offers = merge_offers(env, offer, count);
        last = listed(env, count - 1U);
        bar = last.token == TD_NONE ? NO_FLOOR : last.value;
    }
}

FUNCTION uint draw_from_top(ENV, draw d, row_summary row)
{
    uint count = min(d.top_k, args.choices);
    rank_top(env, count);
    candidate own = listed(env, min(THREAD, count - 1U));
    reduce_f[THREAD] = weight_of(d, own.value, row.largest);
    BARRIER();
    float before = 0.0F, total = 0.0F;
    for (uint place = 0U; place < count; place++) {
        if (place == THREAD)
            before = total;
        total += reduce_f[place];
    }
    bool passes = own.value >= row.least && (d.top_p == 0.0F || before < d.top_p * total);
    bool is_kept = THREAD == 0U || (THREAD < count && passes);
    return group_argmax(env, with_noise(d, own.value, own.token), is_kept ? own.token : TD_NONE);
}

/* As in kernels/cpu/draw.c: while the drawn token is dropped, draws among those before it. */
FUNCTION uint draw_by_rejection(ENV, draw d, row_summary row)
{
    uint drawn = row.luckiest;
    for (bool is_dropped = true; is_dropped;) {
        candidate tried = candidate_of(logit_of(env, drawn), drawn);
        candidate best = candidate_of(0.0F, TD_NONE);
        column_scan scan = scan_from(fmaxf(row.least, tried.value));
        float before = 0.0F;
        do {
            scan = advanced(env, scan);
            candidate c = scan.found;
            if (is_before(c, tried)) {
                before += weight_of(d, c.value, row.largest);
                best = better(best, with_noise(d, c.value, c.token), c.token);
            }
        } while (scan.found.token != TD_NONE);
        before = group_sum(env, before);
        uint rival = group_argmax(env, best.value, best.token);
        is_dropped = rival != TD_NONE &&
                     (tried.value < row.least || (d.top_p > 0.0F && before >= d.top_p * row.total));
        drawn = is_dropped ? rival : drawn;
    }
    return drawn;
}

FUNCTION row_summary join_slices(ENV, draw d)
{
    float faults = 0.0F, largest = NO_FLOOR, total = 0.0F;
    candidate best = candidate_of(0.0F, TD_NONE);
    for (uint slice = THREAD; slice < args.slices; slice += TD_GROUP_SIZE) {
        uint4 summary = summaries[summary_at(env, slice)];
        if (summary.w == TD_NONE)
            faults = 1.0F;
        largest = fmaxf(largest, BITS_TO_FLOAT(summary.x));
        best = better(best, BITS_TO_FLOAT(summary.z), summary.w);
    }
    row_summary row;
    row.luckiest = group_argmax(env, best.value, best.token);
    if (group_max(env, faults) > 0.0F)
        row.luckiest = TD_NONE;
    row.largest = group_max(env, largest);
    row.least = NO_FLOOR;
    if (d.min_p > 0.0F)
        row.least = row.largest + d.temperature * fminf(logf(d.min_p), 0.0F);
    for (uint slice = THREAD; d.top_p > 0.0F && slice < args.slices; slice += TD_GROUP_SIZE) {
        float4 summary = floats_of(summaries[summary_at(env, slice)]);
        total += summary.y * weight_of(d, summary.x, row.largest);
    }
    row.total = group_sum(env, total);
    return row;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    draw d = draw_of_row(env);
    if (d.slot == TD_NONE)
        return;
    row_summary row = join_slices(env, d);
    uint drawn = row.luckiest;
    bool is_filtered = drawn != TD_NONE && d.temperature > 0.0F;
    if (is_filtered && d.top_k > 0U)
        drawn = draw_from_top(env, d, row);
    else if (is_filtered && (d.top_p > 0.0F || d.min_p > 0.0F))
        drawn = draw_by_rejection(env, d, row);
    if (THREAD == 0U) {
        slots[d.slot] = drawn;
        tokens[GROUP_Y] = drawn;
    }
    END_OF_KERNEL();
}

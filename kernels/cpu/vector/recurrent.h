/* The kernels of cpu/recurrent.h.
 *
 * A row of the delta rule first needs what the state *recalls* for its key, k S, and only then can
 * update the state. So one *sweep* over the state makes a row's update and its output, and sums
 * what the next row recalls. That is four vector operations for each load and store.
 *
 * What the first row recalls is summed beforehand, in the order of memory, which brings the head
 * into the L2 cache. Then a *strip* of its columns at a time goes through all the rows. Between
 * sweeps the strip is packed, since rows 512 bytes apart would crowd a few sets of the L1 cache.
 * A decode thus reads its state from memory once, and writes it once.
 *
 * Every sum runs down a column in one order, whichever loop makes it. The chunked matrix form of
 * the rule would need a quarter fewer operations, but its rounding depends on where a prompt
 * is cut. */
#ifndef TD_CPU_VECTOR_RECURRENT_H
#define TD_CPU_VECTOR_RECURRENT_H

/* Each takes three registers. A strip of 128 rows fills at most half of a 32 KiB cache. */
#define STRIP_VECTORS (LANES == 4 ? 4U : 2U)
#define LINE_FLOATS 16U

static void convolve(const float *const *weights, const float *const *rows, size_t taps,
                     size_t first, size_t end, float *restrict out)
{
    size_t c = first;
    for (; c + LANES <= end; c += LANES) {
        floats sum = {0};
        for (size_t j = 0; j < taps; j++)
            sum = fma_floats(load_floats(weights[j] + c), load_floats(rows[j] + c), sum);
        store_floats(out + c, sum);
    }
    td_convolve(weights, rows, taps, c, end, out);
}

/* Four rows of the matrix at a time, so that the sums are seldom stored. */
static void recall(const td_delta_state *state, const float *key, float *restrict recalled)
{
    const size_t pitch = state->pitch, columns = state->columns;
    memset(recalled, 0, columns * sizeof(float));
    for (size_t i = 0; i < state->key_dim; i += 4) {
        const float *from = state->from + i * pitch;
        for (size_t c = 0; c < columns; c += LANES) {
            floats sum = load_floats(recalled + c);
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                sum = fma_floats(splat(key[i + j]), load_floats(from + j * pitch + c), sum);
            store_floats(recalled + c, sum);
        }
    }
}

typedef struct strip {
    size_t key_dim, column;
    const float *from;
    float *to;
    size_t from_pitch, to_pitch;
    const float *ahead; /* as many floats as the strip has, for the last sweep to prefetch */
} strip;

/* `recalled` comes as this row's, and leaves as the next one's. */
SPECIALISED void sweep(strip at, const td_delta_row *row, floats *recalled, size_t vectors,
                       bool is_last)
{
    const floats decay = splat(row->decay);
    floats correction[STRIP_VECTORS], out[STRIP_VECTORS];
    UNROLLED
    for (size_t v = 0; v < vectors; v++) {
        floats value = load_floats(row->value + at.column + v * LANES);
        correction[v] = row->strength * (value - decay * recalled[v]);
        recalled[v] = out[v] = splat(0);
    }
    for (size_t i = 0; i < at.key_dim; i++, at.from += at.from_pitch, at.to += at.to_pitch) {
        const floats key = splat(row->key[i]), query = splat(row->query[i]);
        const floats next_key = is_last ? key : splat(row[1].key[i]);
        UNROLLED
        for (size_t v = 0; v < vectors; v++) {
            floats s = fma_floats(key, correction[v], decay * load_floats(at.from + v * LANES));
            store_floats(at.to + v * LANES, s);
            out[v] = fma_floats(query, s, out[v]);
            if (!is_last)
                recalled[v] = fma_floats(next_key, s, recalled[v]);
            else if (v * LANES % LINE_FLOATS == 0)
                __builtin_prefetch(at.ahead + (i * vectors + v) * LANES);
        }
    }
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        store_floats(row->out + at.column + v * LANES, out[v]);
}

/* The head after this one in memory is most likely the thread's next. */
SPECIALISED void run_strip(const td_delta_state *state, const td_delta_row *rows, size_t count,
                           const float *first_recalled, size_t column, size_t vectors)
{
    _Alignas(64) float packed[TD_DELTA_DIM * STRIP_VECTORS * LANES];
    floats recalled[STRIP_VECTORS];
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        recalled[v] = load_floats(first_recalled + column + v * LANES);
    strip at = {
        .key_dim = state->key_dim,
        .column = column,
        .from = state->from + column,
        .from_pitch = state->pitch,
        .to = packed,
        .to_pitch = vectors * LANES,
        .ahead = state->from + (state->pitch + column) * state->key_dim,
    };
    for (size_t t = 0; t + 1 < count; t++) {
        sweep(at, &rows[t], recalled, vectors, false);
        at.from = packed;
        at.from_pitch = vectors * LANES;
    }
    at.to = state->to + column;
    at.to_pitch = state->pitch;
    sweep(at, &rows[count - 1], recalled, vectors, true);
}

static void delta_rule(const td_delta_state *state, const td_delta_row *rows, size_t count)
{
    if (state->columns % LANES) {
        NARROWER_KERNELS.delta_rule(state, rows, count);
        return;
    }
    _Alignas(64) float recalled[TD_DELTA_DIM];
    recall(state, rows[0].key, recalled);
    size_t column = 0;
    for (; column + STRIP_VECTORS * LANES <= state->columns; column += STRIP_VECTORS * LANES)
        run_strip(state, rows, count, recalled, column, STRIP_VECTORS);
    for (; column < state->columns; column += LANES)
        run_strip(state, rows, count, recalled, column, 1);
}

#endif

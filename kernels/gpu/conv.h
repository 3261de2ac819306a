/* CONV. Grid: channels / TD_GROUP_SIZE, shares of a record's rows, records.
 *
 * An invocation takes one channel, and slides a window down its share. Shares are whole steps, so
 * only the first reaches back into the state. That one also writes the new state, which may
 * therefore be the old one. A window has the newest row in w, and zeros beyond the taps.
 *
 * A decode's time is that of its trips to memory, so all its loads come before the first use of
 * any. They are clamped, and not skipped, since a compiler would wait for each in its branch. */
#include "gpu/bank_stores.h"
#include "gpu/gate.h"
#include "gpu/states.h"

/* The three rows before the record's row `t`. Its first stands in for any before that. */
FUNCTION float4 load_rows_before(ENV, state_run run, uint channel, uint t)
{
    uint at = run.row * args.in_stride + channel;
    return FLOAT4(0.0F, inputs[at + (max(t, 3U) - 3U) * args.in_stride],
                  inputs[at + (max(t, 2U) - 2U) * args.in_stride],
                  inputs[at + (max(t, 1U) - 1U) * args.in_stride]);
}

/* The place of the row `back` rows before the newest, among `count` that have the oldest first. */
FUNCTION uint place_of(uint count, uint back)
{
    return max(count, back + 1U) - (back + 1U);
}

#define STATE_WINDOW(bank)                                             \
    UINT4(0U, bank[at + place_of(args.taps - 1U, 2U) * args.channels], \
          bank[at + place_of(args.taps - 1U, 1U) * args.channels],     \
          bank[at + place_of(args.taps - 1U, 0U) * args.channels])

FUNCTION uint4 load_state(ENV, state_run run, uint channel)
{
    uint at = run.from_at + channel;
    if (run.from_bank == 0U)
        return STATE_WINDOW(bank0);
    if (run.from_bank == 1U)
        return STATE_WINDOW(bank1);
    if (run.from_bank == 2U)
        return STATE_WINDOW(bank2);
    return STATE_WINDOW(bank3);
}

/* The window after a record of so many `rows`, of which `newest` has the last. */
FUNCTION float4 window_after(float4 before, float4 newest, uint rows)
{
    if (rows == 1U)
        return FLOAT4(0.0F, before.z, before.w, newest.w);
    return rows == 2U ? FLOAT4(0.0F, before.w, newest.z, newest.w) : newest;
}

FUNCTION void keep(ENV, state_run run, uint channel, uint back, float x)
{
    if (back < args.taps)
        store_word(env, run.to_bank, run.to_at + (args.taps - 1U - back) * args.channels + channel,
                   FLOAT_TO_BITS(x));
}

FUNCTION float4 load_weights(ENV, uint channel)
{
    uint at = channel * args.taps;
    return FLOAT4(
        tap_weights[at + place_of(args.taps, 3U)], tap_weights[at + place_of(args.taps, 2U)],
        tap_weights[at + place_of(args.taps, 1U)], tap_weights[at + place_of(args.taps, 0U)]);
}

FUNCTION float4 within_taps(ENV, float4 x)
{
    return FLOAT4(args.taps > 3U ? x.x : 0.0F, args.taps > 2U ? x.y : 0.0F, x.z, x.w);
}

/* What leaves the taps is dropped, since a weight of 0 would keep NaN. */
FUNCTION float4 slide(ENV, float4 window, float x)
{
    return within_taps(env, FLOAT4(window.y, window.z, window.w, x));
}

RECORD(conv_step)
{
    float of[TD_CONV_STEP];
};

/* The row before `end` stands in for any after it. */
FUNCTION conv_step load_step(ENV, state_run run, uint channel, uint t, uint end)
{
    conv_step rows;
    UNROLL
    for (uint i = 0U; i < TD_CONV_STEP; i++)
        rows.of[i] = inputs[(run.row + min(t + i, end - 1U)) * args.in_stride + channel];
    return rows;
}

FUNCTION void run_kernel(ENV)
{
    uint channel = GROUP_X * TD_GROUP_SIZE + THREAD;
    if (GROUP_Z >= list_count(env) || channel >= args.channels)
        return;
    state_run run = find_state_run(env);
    uint steps = (run.rows + args.shares * TD_CONV_STEP - 1U) / (args.shares * TD_CONV_STEP);
    uint begin = GROUP_Y * steps * TD_CONV_STEP, end = min(begin + steps * TD_CONV_STEP, run.rows);
    if (begin >= end)
        return;

    float4 weights = load_weights(env, channel);
    float4 rows = load_rows_before(env, run, channel, GROUP_Y == 0U ? run.rows : begin);
    conv_step next = load_step(env, run, channel, begin, end);
    float4 state = four_times(0.0F);
    if (GROUP_Y == 0U && !run.is_fresh)
        state = floats_of(load_state(env, run, channel));

    if (GROUP_Y == 0U) {
        float4 last = window_after(state, rows, run.rows);
        keep(env, run, channel, 3U, last.y);
        keep(env, run, channel, 2U, last.z);
        keep(env, run, channel, 1U, last.w);
    }
    weights = within_taps(env, weights);
    float4 window = GROUP_Y == 0U ? state : rows;
    ROLLED
    for (uint t = begin; t < end; t += TD_CONV_STEP) {
        conv_step loaded = next;
        if (t + TD_CONV_STEP < end)
            next = load_step(env, run, channel, t + TD_CONV_STEP, end);
        UNROLL
        for (uint i = 0U; i < TD_CONV_STEP; i++) {
            window = slide(env, window, loaded.of[i]);
            float sum = dot(weights, window);
            if (t + i < end)
                outputs[(run.row + t + i) * args.out_stride + channel] =
                    args.has_silu != 0U ? gate(TD_STORE_SILU, sum) : sum;
        }
    }
}

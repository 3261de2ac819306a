/* CONV. Grid: channels / TD_GROUP_SIZE, shares of a record's rows, records.
 *
 * An invocation takes one channel, and slides a window down its share. Shares are whole steps, so
 * only the first reaches back into the state. That one also writes the new state, which may
 * therefore be the old one. A window has the newest row in w, and zeros beyond the taps. */
#include "gpu/bank_loads.h"
#include "gpu/bank_stores.h"
#include "gpu/gate.h"
#include "gpu/states.h"

/* The input `back` rows before the record's row `t`; 0 if the taps do not reach that far. */
FUNCTION float earlier(ENV, state_run run, uint channel, uint t, uint back)
{
    if (back >= args.taps || (t < back && run.is_fresh))
        return 0.0F;
    if (t >= back)
        return inputs[(run.row + t - back) * args.in_stride + channel];
    uint place = args.taps - 1U + t - back;
    return BITS_TO_FLOAT(
        load_word(env, run.from_bank, run.from_at + place * args.channels + channel));
}

FUNCTION float4 window_before(ENV, state_run run, uint channel, uint t)
{
    return FLOAT4(0.0F, earlier(env, run, channel, t, 3U), earlier(env, run, channel, t, 2U),
                  earlier(env, run, channel, t, 1U));
}

FUNCTION void keep(ENV, state_run run, uint channel, uint back, float x)
{
    if (back < args.taps)
        store_word(env, run.to_bank, run.to_at + (args.taps - 1U - back) * args.channels + channel,
                   FLOAT_TO_BITS(x));
}

FUNCTION float weight_of(ENV, uint channel, uint back)
{
    return back < args.taps ? tap_weights[(channel + 1U) * args.taps - 1U - back] : 0.0F;
}

/* What leaves the taps is dropped, since a weight of 0 would keep NaN. */
FUNCTION float4 slide(ENV, float4 window, float x)
{
    return FLOAT4(args.taps > 3U ? window.y : 0.0F, args.taps > 2U ? window.z : 0.0F, window.w, x);
}

FUNCTION void run_kernel(ENV)
{
    uint channel = GROUP_X * TD_GROUP_SIZE + THREAD;
    if (GROUP_Z >= list_count(env) || channel >= args.channels)
        return;
    state_run run = find_state_run(env);
    uint steps = (run.rows + args.shares * TD_CONV_STEP - 1U) / (args.shares * TD_CONV_STEP);
    uint begin = GROUP_Y * steps * TD_CONV_STEP, end = min(begin + steps * TD_CONV_STEP, run.rows);
    if (GROUP_Y > 0U && begin >= end)
        return;

    float4 weights = FLOAT4(weight_of(env, channel, 3U), weight_of(env, channel, 2U),
                            weight_of(env, channel, 1U), weight_of(env, channel, 0U));
    float4 window = window_before(env, run, channel, begin);
    float4 last = GROUP_Y == 0U ? window_before(env, run, channel, run.rows) : four_times(0.0F);

    ROLLED
    for (uint t = begin; t < end; t += TD_CONV_STEP) {
        float loaded[TD_CONV_STEP];
        UNROLL
        for (uint i = 0U; i < TD_CONV_STEP; i++)
            loaded[i] = t + i < end ? inputs[(run.row + t + i) * args.in_stride + channel] : 0.0F;
        UNROLL
        for (uint i = 0U; i < TD_CONV_STEP; i++) {
            window = slide(env, window, loaded[i]);
            float sum = dot(weights, window);
            if (t + i < end)
                outputs[(run.row + t + i) * args.out_stride + channel] =
                    args.has_silu != 0U ? gate(TD_STORE_SILU, sum) : sum;
        }
    }

    /* The stores come last, or the rows' loads would wait behind them for the state's. */
    if (GROUP_Y == 0U) {
        keep(env, run, channel, 3U, last.y);
        keep(env, run, channel, 2U, last.z);
        keep(env, run, channel, 1U, last.w);
    }
}

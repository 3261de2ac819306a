/* ROPE_KV and all of ATTENTION, for decodes. Grid: KV heads, records, splits.
 *
 * No record sees what another appends, and a page lies in one chunk, so only one work-group reads
 * the new token: that one appends it. Each work-group rotates the queries of its KV head for
 * itself.
 *
 * The splits of a record and a KV head count themselves in `arrivals` once their partials are
 * written. The last to arrive folds them all, and clears the count. Nobody waits, so this needs no
 * work-groups to run at the same time. Unless it `folds`, that is left to ATTENTION_SUM.
 *
 * Sixteen invocations prepare a head. A query's goes into `queries`, and the key and the value go
 * into the two halves of `scores`. */
#include "gpu/grouped.h"

#include "gpu/fold.h"
#include "gpu/rotation.h"

#define VALUE_AT (TD_MAX_HEAD_DIM / 4U)

FUNCTION float element(ENV, bool is_value, uint d)
{
    float4 four = scores[(is_value ? VALUE_AT : 0U) + d / 4U];
    return BITS_TO_FLOAT(word_of(bits_of(four), d % 4U));
}

FUNCTION void store_word(ENV, uint bank, uint at, uint word)
{
    if (bank == 0U)
        WORD_IN(bank0, at) = word;
    else if (bank == 1U)
        WORD_IN(bank1, at) = word;
    else if (bank == 2U)
        WORD_IN(bank2, at) = word;
    else
        WORD_IN(bank3, at) = word;
}

#include "gpu/append.h"

/* What sixteen invocations prepare. */
RECORD(head_job)
{
    uint from, to; /* in `inputs`, and in its shared array */
    bool is_query, is_value, is_used;
};

FUNCTION head_job job_of(ENV, uint kv_head, bool is_query)
{
    uint slot = THREAD / 16U, row_at = field_of(env, GROUP_Y, TD_KV_ROW) * args.qkv_stride;
    head_job job;
    job.is_query = is_query;
    job.is_value = !is_query && slot == 1U;
    if (is_query) {
        job.from = row_at + (kv_head * args.band + slot % args.band) * args.dim;
        job.to = slot * QUERY_PITCH;
        job.is_used = slot < INPUTS;
    } else {
        job.from = row_at + (args.heads + kv_head) * args.dim + slot * args.values_after;
        job.to = slot * VALUE_AT;
        job.is_used = slot < 2U;
    }
    return job;
}

FUNCTION float4 kept(ENV, head_job job, uint i)
{
    return job.is_query ? queries[job.to + i] : scores[job.to + i];
}

FUNCTION void keep(ENV, head_job job, uint i, float4 four)
{
    if (job.is_query)
        queries[job.to + i] = four;
    else
        scores[job.to + i] = four;
}

/* Keeps the head rotated, and returns the factor that it still lacks. */
FUNCTION float rotate_head(ENV, head_job job)
{
    uint angles = field_of(env, GROUP_Y, TD_KV_ANGLES_AT),
         weights_at = job.is_query ? 0U : args.dim;
    float squares = 0.0F;
    for (uint i = THREAD % 16U; job.is_used && i < args.dim / 4U; i += 16U) {
        float x[4];
        UNROLL
        for (uint e = 0U; e < 4U; e++) {
            x[e] = inputs[job.from + 4U * i + e];
            squares += x[e] * x[e];
            if (!job.is_value)
                x[e] = rotated(env, job.from, weights_at, angles, 4U * i + e);
        }
        keep(env, job, i, FLOAT4(x[0], x[1], x[2], x[3]));
    }
    lanes[THREAD] = squares;
    BARRIER();

    float factor = 1.0F;
    if ((job.is_value ? args.normalises_values : args.has_norm) != 0U) {
        squares = 0.0F;
        for (uint i = 0U; i < 16U; i++)
            squares += lanes[THREAD / 16U * 16U + i];
        factor = inverse_rms(squares, args.dim, args.epsilon);
    }
    if (job.is_query && args.scales_queries != 0U)
        factor *= BITS_TO_FLOAT(table[angles + args.rotated_dim]);
    return factor;
}

/* Four dimensions of the kept head's Walsh-Hadamard transform, which has runs of 32 here. */
FUNCTION float4 transformed(ENV, head_job job, uint i)
{
    float4 s = four_times(0.0F);
    for (uint other = 0U; other < 8U; other++)
        s = s + kept(env, job, i - i % 8U + other) * (is_negative_at(i % 8U, other) ? -1.0F : 1.0F);
    float4 t = FLOAT4(s.x + s.y, s.x - s.y, s.z + s.w, s.z - s.w);
    return FLOAT4(t.x + t.z, t.y + t.w, t.x - t.z, t.y - t.w) * rsqrtf(32.0F);
}

/* If it is `wanted_at` a place, a query also goes there in ROPE_KV's output. */
FUNCTION void prepare_head(ENV, head_job job, uint wanted_at)
{
    float factor = rotate_head(env, job);
    for (uint first = 0U; first < args.dim / 4U; first += 16U) {
        uint i = first + THREAD % 16U;
        bool has_work = job.is_used && i < args.dim / 4U;
        float4 four = four_times(0.0F);
        if (has_work && KV_TYPE == TD_KV_Q8_0 && !job.is_value)
            four = transformed(env, job, i) * factor;
        else if (has_work)
            four = kept(env, job, i) * factor;
        if (KV_TYPE == TD_KV_Q8_0)
            BARRIER();
        if (has_work)
            keep(env, job, i, job.is_query ? four * args.scale : four);
        if (has_work && job.is_query && wanted_at != TD_NONE)
            rotated_queries[wanted_at + i] = four;
    }
    BARRIER();
}

/* True for the last of `count` work-groups, which then sees what all of them have written. */
FUNCTION bool arrives_last(ENV, uint count)
{
    uint counter = GROUP_Y * args.kv_heads + GROUP_X;
    DEVICE_FENCE();
    BARRIER();
    if (THREAD == 0U) {
        page_bank[0] = ATOMIC_ADD(arrivals[counter], 1U) + 1U;
        if (page_bank[0] >= count)
            arrivals[counter] = 0U;
    }
    BARRIER();
    DEVICE_FENCE();
    return page_bank[0] >= count;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;

    /* The first split has work even if the record has no tokens. */
    record_splits splits = splits_of(env, GROUP_Y);
    record_run run = find_run(env, args.band);
    bool is_first = GROUP_Z == splits.first, has_tokens = run.records > 0U;
    if (!has_tokens && !is_first)
        return;
    run.records = 1U;
    q_row_task task = task_of(env, run, THREAD / 16U);

    uint place = field_of(env, GROUP_Y, TD_KV_APPEND);
    bool appends = args.appends != 0U && place != TD_NONE &&
                   (run.end - 1U) / TD_SPLIT_TOKENS % args.splits == GROUP_Z;
    uint wanted_at = is_first && THREAD / 16U < args.band ? task.query_at : TD_NONE;
    ROLLED
    for (uint turn = 0U; turn < (appends ? 2U : 1U); turn++)
        prepare_head(env, job_of(env, run.kv_head, turn == 0U), wanted_at);
    if (appends)
        append_token(env, place, run.kv_head);
    GLOBAL_BARRIER();

    if (!has_tokens)
        run.end = 0U; /* so that it has no chunk */
    attend_to_split(env, run, task);
    if (args.folds == 0U || !arrives_last(env, splits.used))
        return;
    for (uint col = 2U * THREAD; col < args.band * args.dim; col += 2U * TD_GROUP_SIZE)
        fold_pair(env, GROUP_Y, run.kv_head * args.band * args.dim + col);
    END_OF_KERNEL();
}

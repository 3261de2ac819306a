/* DELTA_RULE. Grid: bands of a state's columns, value heads, records.
 *
 * The columns of a state S do not meet, so a head is dealt to several work-groups. In each, an
 * invocation holds a *part* of one column, TD_DELTA_PART_DIMS of its rows, in registers for the
 * whole record. The state is thus read once and written once, by neighbours side by side, be the
 * record a decode or a prompt.
 *
 * Taken token by token, k S and q S would each need a sum across invocations before the next could
 * start. So tokens come in *chunks* of four, in the matrix (WY) form. A float4 has one value for
 * each of a chunk's tokens.
 *
 *   1. K and Q are staged, as they are. The next chunk's loads start, and have this one's time.
 *   2. The work-group finds the chunk's *products*, K K^T and Q K^T, which hold the norms too.
 *   3. It finds K S and Q S, for the state that the chunk starts from.
 *   4. Each invocation runs the rule on those eight numbers of its column. Where the rule adds k
 * w^T to S, they gain w times a column of the products. This gives each token's o and w.
 *   5. S = fade S + K^T w, once for the chunk.
 *
 * That is 3.25 multiply-adds for each token and element of S, all in f32, and three barriers for
 * four tokens. Longer chunks would save only barriers, and would not fit 16 KiB of shared memory.
 */
#include "gpu/formula.h"
#include "gpu/states.h"

/* `products` is in fours, with one for each token j: K_i.K_j for each i, Q_i.K_j likewise, and then
 * Q_j.Q_j. The decays and the betas follow, for each side. */
#define QUERY_KEYS_AT 16U
#define QUERY_SQUARES_AT 32U
#define DECAYS_AT 36U
#define BETAS_AT 44U

RECORD(state_part)
{
    float of[TD_DELTA_PART_DIMS];
};

RECORD(delta_task)
{
    state_run run;
    uint part, columns, column; /* `columns` are the work-group's; `column` is the head's */
    uint query_col, key_col, value_col;
};

/* An invocation's loads for a chunk: dimension THREAD of Q and K, its column of V, and the gates of
 * token THREAD. */
RECORD(chunk_loads)
{
    float4 query, key, value;
    float beta, alpha;
};

/* What step 4 keeps up to date, and what it leaves for step 5. */
RECORD(chunk_sums)
{
    float4 by_keys, by_queries, writes;
    float fade;
};

/* A choice between plain variables does not become a branch. With hundreds of branches,
 * SwiftShader takes minutes over the kernel. */
FUNCTION float either(bool is_first, float first, float second)
{
    return is_first ? first : second;
}

FUNCTION float of_token(float4 x, uint j)
{
    bool is_even = (j & 1U) == 0U;
    return either(j < 2U, either(is_even, x.x, x.y), either(is_even, x.z, x.w));
}

/* Heads of up to 128 leave room to stage chunks on two *sides* in turn, which saves a barrier. */
FUNCTION bool has_two_sides(ENV)
{
    return args.key_dim <= TD_GROUP_SIZE;
}

FUNCTION uint side_of(ENV, uint t)
{
    return has_two_sides(env) ? t / TD_DELTA_CHUNK % 2U : 0U;
}

/* Where `keys` and `queries` have dimension `d` of the chunk that starts at the record's row `t`.
 */
FUNCTION uint staged_at(ENV, uint t, uint d)
{
    return side_of(env, t) * TD_GROUP_SIZE + d;
}

FUNCTION delta_task find_task(ENV)
{
    uint key_head = args.is_tiled != 0U ? GROUP_Y % args.key_heads
                                        : GROUP_Y / (args.value_heads / args.key_heads);
    uint keys_width = args.key_heads * args.key_dim;
    delta_task task;
    task.run = find_state_run(env);
    task.columns = TD_GROUP_SIZE / args.parts;
    task.part = THREAD / task.columns;
    task.column = GROUP_X * task.columns + THREAD % task.columns;
    task.query_col = key_head * args.key_dim;
    task.key_col = keys_width + task.query_col;
    task.value_col = 2U * keys_width + GROUP_Y * args.value_dim + task.column;
    return task;
}

/* How many of the part's elements the state has. */
FUNCTION uint dims_in_part(ENV, delta_task task)
{
    uint first = min(task.part * TD_DELTA_PART_DIMS, args.key_dim);
    return task.column < args.value_dim ? args.key_dim - first : 0U;
}

FUNCTION uint part_at(ENV, delta_task task)
{
    return (GROUP_Y * args.key_dim + task.part * TD_DELTA_PART_DIMS) * args.value_dim + task.column;
}

/* A key dimension is a multiple of 4, so a part has all or none of each four. */
FUNCTION state_part load_part(ENV, delta_task task)
{
    uint at = task.run.from_at + part_at(env, task);
    uint dims = task.run.is_fresh ? 0U : dims_in_part(env, task);
    state_part state;
    UNROLL
    for (uint i = 0U; i < TD_DELTA_PART_DIMS; i += 4U) {
        state.of[i] = state.of[i + 1U] = state.of[i + 2U] = state.of[i + 3U] = 0.0F;
        if (i < dims) {
            UNROLL
            for (uint j = 0U; j < 4U; j++)
                state.of[i + j] = from_states[at + (i + j) * args.value_dim];
        }
    }
    return state;
}

FUNCTION void store_part(ENV, delta_task task, state_part state)
{
    uint at = task.run.to_at + part_at(env, task), dims = dims_in_part(env, task);
    UNROLL
    for (uint i = 0U; i < TD_DELTA_PART_DIMS; i += 4U) {
        if (i < dims) {
            UNROLL
            for (uint j = 0U; j < 4U; j++)
                to_states[at + (i + j) * args.value_dim] = state.of[i + j];
        }
    }
}

/* One column of the chunk that starts at the record's row `t`, if it `exists`. The record's last
 * row stands in for any past it. */
FUNCTION float4 load_tokens(ENV, state_run run, uint t, uint col, bool exists)
{
    if (!exists || t >= run.rows)
        return four_times(0.0F);
    uint at = run.row * args.in_stride + col, last = run.rows - 1U;
    return FLOAT4(inputs[at + min(t, last) * args.in_stride],
                  inputs[at + min(t + 1U, last) * args.in_stride],
                  inputs[at + min(t + 2U, last) * args.in_stride],
                  inputs[at + min(t + 3U, last) * args.in_stride]);
}

FUNCTION chunk_loads load_chunk(ENV, delta_task task, uint t)
{
    chunk_loads loads;
    loads.query = load_tokens(env, task.run, t, task.query_col + THREAD, THREAD < args.key_dim);
    loads.key = load_tokens(env, task.run, t, task.key_col + THREAD, THREAD < args.key_dim);
    loads.value = load_tokens(env, task.run, t, task.value_col, task.column < args.value_dim);
    loads.beta = loads.alpha = 0.0F;
    if (THREAD < TD_DELTA_CHUNK && t + THREAD < task.run.rows) {
        uint at = (task.run.row + t + THREAD) * args.gates_stride + args.betas_first + GROUP_Y;
        loads.beta = gates[at];
        loads.alpha = gates[at + args.value_heads];
    }
    return loads;
}

/* exp(rate * softplus(x)). A GPU's log() has only an absolute accuracy near 1, which the rate would
 * multiply, so log(1 + e) is the series of 2 atanh(e / (2 + e)). */
FUNCTION float decay_of(float rate, float x)
{
    if (is_nan(x))
        return x;
    float e = expf(-fabsf(x)), z = e / (2.0F + e), series = 0.0F;
    UNROLL
    for (uint i = 0U; i < 7U; i++)
        series = series * (z * z) + 2.0F / TO_FLOAT(13U - 2U * i);
    return expf(rate * (fmaxf(x, 0.0F) + z * series));
}

/* Step 1. A token past the record's end neither fades the state nor writes to it. */
FUNCTION void stage_chunk(ENV, delta_task task, uint t, chunk_loads loads, float rate, float bias)
{
    queries[staged_at(env, t, THREAD)] = loads.query;
    keys[staged_at(env, t, THREAD)] = loads.key;
    if (!has_two_sides(env)) {
        uint d = TD_GROUP_SIZE + THREAD;
        queries[d] = load_tokens(env, task.run, t, task.query_col + d, d < args.key_dim);
        keys[d] = load_tokens(env, task.run, t, task.key_col + d, d < args.key_dim);
    }
    if (THREAD < TD_DELTA_CHUNK) {
        bool exists = t + THREAD < task.run.rows;
        uint slot = side_of(env, t) * TD_DELTA_CHUNK + THREAD;
        products[DECAYS_AT + slot] = exists ? decay_of(rate, loads.alpha + bias) : 1.0F;
        products[BETAS_AT + slot] = exists ? sigmoid(loads.beta) : 0.0F;
    }
}

/* Step 2. An invocation takes one token's products over a share of the dimensions. */
FUNCTION void share_products(ENV, uint t)
{
    if (THREAD >= TD_DELTA_CHUNK * TD_DELTA_SHARES)
        return;
    uint j = THREAD % TD_DELTA_CHUNK, share = THREAD / TD_DELTA_CHUNK;
    float4 with_keys = four_times(0.0F), with_queries = with_keys;
    float squares = 0.0F;
    ROLLED
    for (uint first = 0U; first < args.key_dim; first += 4U * TD_DELTA_SHARES) {
        UNROLL
        for (uint i = 0U; i < 4U; i++) {
            uint at = staged_at(env, t, first + share) + i * TD_DELTA_SHARES;
            float4 key = keys[at], query = queries[at];
            with_keys = with_keys + key * of_token(key, j);
            with_queries = with_queries + query * of_token(key, j);
            squares += of_token(query, j) * of_token(query, j);
        }
    }
    UNROLL
    for (uint i = 0U; i < TD_DELTA_CHUNK; i++) {
        shares[i * TD_DELTA_SHARES_PITCH + THREAD] = of_token(with_keys, i);
        shares[(QUERY_KEYS_AT / 4U + i) * TD_DELTA_SHARES_PITCH + THREAD] =
            of_token(with_queries, i);
    }
    shares[QUERY_SQUARES_AT / 4U * TD_DELTA_SHARES_PITCH + THREAD] = squares;
}

FUNCTION void sum_products(ENV)
{
    if (THREAD >= DECAYS_AT)
        return;
    uint at = THREAD / TD_DELTA_CHUNK * TD_DELTA_SHARES_PITCH + THREAD % TD_DELTA_CHUNK;
    float sum = 0.0F;
    UNROLL
    for (uint share = 0U; share < TD_DELTA_SHARES; share++)
        sum += shares[at + share * TD_DELTA_CHUNK];
    products[THREAD] = sum;
}

/* Step 3, over the invocation's part. */
FUNCTION void recall(ENV, delta_task task, uint t, state_part state)
{
    uint at = staged_at(env, t, task.part * TD_DELTA_PART_DIMS);
    float4 by_keys = four_times(0.0F), by_queries = by_keys;
    UNROLL
    for (uint i = 0U; i < TD_DELTA_PART_DIMS; i++) {
        by_keys = by_keys + keys[at + i] * state.of[i];
        by_queries = by_queries + queries[at + i] * state.of[i];
    }
    recalled[THREAD] = by_keys;
    recalled[TD_GROUP_SIZE + THREAD] = by_queries;
}

FUNCTION chunk_sums sum_parts(ENV, delta_task task)
{
    chunk_sums sums;
    sums.by_keys = sums.by_queries = sums.writes = four_times(0.0F);
    sums.fade = 1.0F;
    ROLLED
    for (uint at = THREAD & (task.columns - 1U); at < TD_GROUP_SIZE; at += task.columns) {
        sums.by_keys = sums.by_keys + recalled[at];
        sums.by_queries = sums.by_queries + recalled[TD_GROUP_SIZE + at];
    }
    return sums;
}

FUNCTION float4 products_with(ENV, uint at)
{
    return FLOAT4(products[at], products[at + 4U], products[at + 8U], products[at + 12U]);
}

FUNCTION float inverse_length(ENV, uint squares_at)
{
    return inverse_rms(products[squares_at], 1U, args.epsilon);
}

/* Step 4, for the chunk's token j. Its w is scaled to go with K as that is staged. */
FUNCTION chunk_sums take_token(ENV, chunk_sums sums, uint t, uint j, float value)
{
    uint slot = side_of(env, t) * TD_DELTA_CHUNK + j;
    float decay = products[DECAYS_AT + slot], key_scale = inverse_length(env, 4U * j + j);
    float expected = of_token(sums.by_keys, j) * decay * key_scale;
    float w = products[BETAS_AT + slot] * (value - expected) * key_scale;

    sums.by_keys = sums.by_keys * decay + products_with(env, j) * w;
    sums.by_queries = sums.by_queries * decay + products_with(env, QUERY_KEYS_AT + j) * w;
    sums.writes = sums.writes * decay + FLOAT4(j == 0U ? w : 0.0F, j == 1U ? w : 0.0F,
                                               j == 2U ? w : 0.0F, j == 3U ? w : 0.0F);
    sums.fade *= decay;
    return sums;
}

/* Steps 4 and 5. */
FUNCTION state_part advance(ENV, delta_task task, uint t, float4 values, state_part state)
{
    chunk_sums sums = sum_parts(env, task);
    bool gives_outputs = task.part == 0U && task.column < args.value_dim;
    uint out_at = (task.run.row + t) * args.out_stride + GROUP_Y * args.value_dim + task.column;
    UNROLL
    for (uint j = 0U; j < TD_DELTA_CHUNK; j++) {
        sums = take_token(env, sums, t, j, of_token(values, j));
        if (gives_outputs && t + j < task.run.rows)
            outputs[out_at + j * args.out_stride] = of_token(sums.by_queries, j) *
                                                    inverse_length(env, QUERY_SQUARES_AT + j) *
                                                    args.query_scale;
    }

    /* This is task.part. Knowing that, Intel's compiler would keep step 3's addresses, and spill.
     */
    uint part = THREAD * args.parts / TD_GROUP_SIZE;
    uint at = staged_at(env, t, part * TD_DELTA_PART_DIMS);
    UNROLL
    for (uint i = 0U; i < TD_DELTA_PART_DIMS; i++)
        state.of[i] = state.of[i] * sums.fade + dot(keys[at + i], sums.writes);
    return state;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Z >= list_count(env))
        return;
    delta_task task = find_task(env);
    if (task.run.from_bank != args.from_bank || task.run.to_bank != args.to_bank)
        return;

    chunk_loads next = load_chunk(env, task, 0U);
    float rate = rates[GROUP_Y], bias = biases[GROUP_Y];
    state_part state = load_part(env, task);

    ROLLED
    for (uint t = 0U; t < task.run.rows; t += TD_DELTA_CHUNK) {
        float4 values = next.value;
        stage_chunk(env, task, t, next, rate, bias);
        next = load_chunk(env, task, t + TD_DELTA_CHUNK);
        BARRIER();
        share_products(env, t);
        BARRIER();
        sum_products(env);
        recall(env, task, t, state);
        BARRIER();
        state = advance(env, task, t, values, state);
        if (!has_two_sides(env))
            BARRIER();
    }
    store_part(env, task, state);
    END_OF_KERNEL();
}

/* Sorts a mixture's output rows by expert, and cuts each expert's rows into batches for the GEMM
 * kernels (gpu/gather.h). Grid: one work-group.
 *
 * It is a counting sort. `sorted` gets a record for every batch that the GEMM's grid has, with a
 * count of 0 for those that are not needed, and then the rows. The order of an expert's rows is
 * left to chance, and no result depends on it. */

#define PICKS_AT_ONCE 8U /* loads that an invocation has under way */
#define OWN_EXPERTS (TD_GPU_MAX_EXPERTS / TD_GROUP_SIZE)

/* Counts each pick in `places`. If `is_placing`, the count before it is its place in `sorted`. */
FUNCTION void visit_picks(ENV, bool is_placing)
{
    uint count = list_count(env) * args.picks;
    for (uint first = THREAD; first < count; first += PICKS_AT_ONCE * TD_GROUP_SIZE) {
        uint experts[PICKS_AT_ONCE];
        UNROLL
        for (uint i = 0U; i < PICKS_AT_ONCE; i++)
            experts[i] = expert_map[min(first + i * TD_GROUP_SIZE, count - 1U)];
        UNROLL
        for (uint i = 0U; i < PICKS_AT_ONCE; i++) {
            uint row = first + i * TD_GROUP_SIZE;
            if (row >= count || experts[i] >= args.experts)
                continue;
            uint place = SHARED_ADD(places, experts[i], 1U);
            if (is_placing)
                sorted[place] = row;
        }
    }
}

FUNCTION void put_batch(ENV, uint batch, uint expert, uint first, uint count)
{
    sorted[batch * TD_BATCH_WORDS + TD_BATCH_EXPERT] = expert;
    sorted[batch * TD_BATCH_WORDS + TD_BATCH_FIRST] = first;
    sorted[batch * TD_BATCH_WORDS + TD_BATCH_COUNT] = count;
}

/* Invocation i lays out the experts i, i + TD_GROUP_SIZE and so on, after those of the invocations
 * before it. Each expert's count in `places` becomes the place of its first row. */
FUNCTION void lay_out_batches(ENV)
{
    uint rows = 0U, batches = 0U;
    for (uint expert = THREAD; expert < args.experts; expert += TD_GROUP_SIZE) {
        rows += places[expert];
        batches += (places[expert] + args.batch_rows - 1U) / args.batch_rows;
    }
    own_rows[THREAD] = rows;
    own_batches[THREAD] = batches;
    BARRIER();

    uint place = args.batches * TD_BATCH_WORDS, batch = 0U, needed = 0U;
    for (uint other = 0U; other < TD_GROUP_SIZE; other++) {
        place += other < THREAD ? own_rows[other] : 0U;
        batch += other < THREAD ? own_batches[other] : 0U;
        needed += own_batches[other];
    }
    for (uint expert = THREAD; expert < args.experts; expert += TD_GROUP_SIZE) {
        uint end = place + places[expert];
        places[expert] = place;
        for (; place < end; place = min(place + args.batch_rows, end))
            put_batch(env, batch++, expert, place, min(end - place, args.batch_rows));
    }
    for (batch = needed + THREAD; batch < args.batches; batch += TD_GROUP_SIZE)
        put_batch(env, batch, 0U, 0U, 0U);
}

FUNCTION void run_kernel(ENV)
{
    UNROLL
    for (uint i = 0U; i < OWN_EXPERTS; i++)
        places[i * TD_GROUP_SIZE + THREAD] = 0U;
    BARRIER();
    visit_picks(env, false);
    BARRIER();
    lay_out_batches(env);
    BARRIER();
    visit_picks(env, true);
    END_OF_KERNEL();
}

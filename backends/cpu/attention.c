/* ATTENTION. A row's tokens are cut into chunks at fixed boundaries, and the chunks' partials are
 * folded from left to right. So the result is the same bit for bit whichever way the work is dealt:
 *
 *   - Neighbouring rows of one prompt go through their pages together, as a *tile*.
 *   - Any other row goes to one thread whole, for each KV head.
 *   - The chunks of a row that is long beside all the rest are split over the team. A decode's
 *     drafts go through each chunk with it, so that the chunk is read once. */
#include "cpu/task.h"

_Static_assert(TD_KV_LIST_ALIGN % TD_CHUNK_PAGES == 0, "chunks must start at fixed positions");

/* No item is more than one in this many of a thread's share. */
#define ITEMS_PER_THREAD 6U

/* Partials in scratch. The first carry sums from one wave to the next, two for each row. */
#define CARRIES 16U
#define MOST_LONG_ROWS (CARRIES / 2)
#define MOST_WAVE_PARTIALS 256U

/* Chunks [first, end) of some neighbouring rows. In its wave the first of those is number `index`,
 * and their partials lie in scratch from `partial` on, chunk by chunk. */
typedef struct stretch {
    const uint32_t *record;
    uint32_t rows, first, end, index, partial;
} stretch;

typedef struct op_work {
    const td_task *task;
    td_heads heads;
    td_attend_fn *attend;
    uint32_t bundles, tile_rows;
    uint32_t most_chunks; /* of a row that is not split */

    /* As many chunks of the long rows as scratch holds at once. */
    struct {
        stretch stretches[MOST_WAVE_PARTIALS];
        uint8_t stretch_of[MOST_WAVE_PARTIALS];
        uint32_t count, chunks, partials, carry;
    } wave;
} op_work;

/* Query heads that share a KV head, and are few enough for one kernel call. */
typedef struct bundle {
    size_t kv_head, first, count;
} bundle;

typedef struct place {
    bundle heads;
    uint32_t chunk;
} place;

/* Sums stay here until they are final: the output may be upload memory, which is slow to read. */
typedef struct sums {
    _Alignas(64) float out[TD_CHUNK_QUERIES * TD_MAX_HEAD_DIM];
    float lse[TD_CHUNK_QUERIES];
} sums;

static bundle bundle_at(const op_work *j, size_t index)
{
    size_t group = j->heads.count / j->heads.kv_count, per_group = j->bundles / j->heads.kv_count;
    size_t kv_head = index / per_group, skipped = index % per_group * TD_CHUNK_QUERIES;
    return (bundle){kv_head, kv_head * group + skipped, TD_MIN(TD_CHUNK_QUERIES, group - skipped)};
}

static const uint32_t *record_at(const op_work *j, size_t row)
{
    return j->task->records + row * TD_KV_WORDS;
}

static uint32_t first_chunk(const uint32_t *record)
{
    return record[TD_KV_BEGIN] / TD_CHUNK_TOKENS;
}

static uint32_t end_chunk(const uint32_t *record)
{
    return record[TD_KV_END] > record[TD_KV_BEGIN] ? TD_DIV_UP(record[TD_KV_END], TD_CHUNK_TOKENS)
                                                   : first_chunk(record);
}

static bool is_long(const op_work *j, const uint32_t *record)
{
    return end_chunk(record) - first_chunk(record) > j->most_chunks;
}

static const uint32_t *page_at(const op_work *j, const uint32_t *record, bundle heads,
                               uint32_t token)
{
    uint32_t page = j->task->table[record[TD_KV_PAGES_AT] + token / TD_PAGE_TOKENS];
    return td_page_head(&j->task->op->attention.pages, j->heads, page, heads.kv_head);
}

/* Each of the `rows` records from `record` on has tokens in the chunk. `next` is what the thread
 * should read after it, among the last record's tokens. */
static void attend_chunk(const op_work *j, const uint32_t *record, size_t rows, place here,
                         place next, float *out, float *lse)
{
    const bundle heads = here.heads;
    const uint32_t base = here.chunk * TD_CHUNK_TOKENS, *last = record + (rows - 1) * TD_KV_WORDS;
    td_chunk chunk = {
        .dim = j->heads.dim, .scale = j->task->op->attention.scale, .kv_type = j->heads.kv_type};
    for (const uint32_t *row = record; row <= last; row += TD_KV_WORDS) {
        const float *q = td_row(j->task->op->in, row[TD_KV_ROW]) + heads.first * chunk.dim;
        for (size_t h = 0; h < heads.count; h++)
            chunk.queries[chunk.count++] =
                (td_query){q + h * chunk.dim, TD_SUB_OR_ZERO(row[TD_KV_BEGIN], base),
                           TD_MIN(row[TD_KV_END] - base, TD_CHUNK_TOKENS)};
    }
    for (uint32_t i = (uint32_t)chunk.queries[0].begin / TD_PAGE_TOKENS;
         i * TD_PAGE_TOKENS < chunk.queries[chunk.count - 1].end; i++)
        chunk.pages[i] = page_at(j, record, heads, base + i * TD_PAGE_TOKENS);
    for (uint32_t i = 0, token = TD_MAX(next.chunk * TD_CHUNK_TOKENS, last[TD_KV_BEGIN]);
         i < TD_PAGES_AHEAD && token < last[TD_KV_END]; i++, token += TD_PAGE_TOKENS)
        chunk.next_pages[i] = page_at(j, last, next.heads, token);
    j->attend(&chunk, out, lse);
}

static void clear(sums *total, size_t queries, size_t dim)
{
    memset(total->out, 0, queries * dim * sizeof(float));
    for (size_t i = 0; i < queries; i++)
        total->lse[i] = TD_EMPTY_LSE;
}

static void fold(sums *total, size_t at, const float *out, const float *lse, size_t queries,
                 size_t dim)
{
    for (size_t i = 0; i < queries; i++)
        td_merge_partial(total->out + (at + i) * dim, total->lse + at + i, out + i * dim, lse[i],
                         dim);
}

/* Where a bundle's outputs and log-sum-exps are in a partial. */
static float *outputs_in(const op_work *j, float *partial, bundle heads)
{
    return partial + heads.first * j->heads.dim;
}

static float *lses_in(const op_work *j, float *partial, bundle heads)
{
    return partial + (size_t)j->heads.count * j->heads.dim + heads.first;
}

static void store(const op_work *j, const sums *total, size_t at, bundle heads, float *partial)
{
    memcpy(outputs_in(j, partial, heads), total->out + at * j->heads.dim,
           heads.count * j->heads.dim * sizeof(float));
    memcpy(lses_in(j, partial, heads), total->lse + at, heads.count * sizeof(float));
}

/* Whether the record after `a` is for a later row of the same request. */
static bool is_continued(const uint32_t *a)
{
    const uint32_t *b = a + TD_KV_WORDS;
    return a[TD_KV_PAGES_AT] == b[TD_KV_PAGES_AT] && a[TD_KV_BEGIN] <= b[TD_KV_BEGIN] &&
           b[TD_KV_BEGIN] < a[TD_KV_END] && a[TD_KV_END] <= b[TD_KV_END];
}

static bool joins_previous(const op_work *j, size_t row)
{
    if (row % j->tile_rows == 0)
        return false;
    const uint32_t *a = record_at(j, row - 1), *b = record_at(j, row);
    return is_continued(a) && !is_long(j, a) && !is_long(j, b);
}

static void attend_chunks(const op_work *j, size_t row, size_t rows, bundle heads, sums *total)
{
    sums partial;
    clear(total, rows * heads.count, j->heads.dim);
    uint32_t end = end_chunk(record_at(j, row + rows - 1));
    for (uint32_t chunk = first_chunk(record_at(j, row)), from = 0, to = 0; chunk < end; chunk++) {
        while (end_chunk(record_at(j, row + from)) <= chunk)
            from++;
        while (to < rows && first_chunk(record_at(j, row + to)) <= chunk)
            to++;
        attend_chunk(j, record_at(j, row + from), to - from, (place){heads, chunk},
                     (place){heads, chunk + 1}, partial.out, partial.lse);
        fold(total, from * heads.count, partial.out, partial.lse, (to - from) * heads.count,
             j->heads.dim);
    }
}

static void attend_tile(const op_work *j, size_t row, size_t rows, bundle heads)
{
    sums total;
    const uint32_t chunk = first_chunk(record_at(j, row));
    if (end_chunk(record_at(j, row + rows - 1)) == chunk + 1) /* there is nothing to fold */
        attend_chunk(j, record_at(j, row), rows, (place){heads, chunk}, (place){heads, chunk + 1},
                     total.out, total.lse);
    else
        attend_chunks(j, row, rows, heads, &total);
    for (size_t i = 0; i < rows; i++)
        store(j, &total, i * heads.count, heads,
              td_row(j->task->op->out, record_at(j, row + i)[TD_KV_ROW]));
}

/* Rows vary fastest: those of one prompt read the same pages, which then stay in the cache. */
static void tile_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    size_t row = item % j->task->rows, rows = 1;
    if (is_long(j, record_at(j, row)) || joins_previous(j, row))
        return;
    while (row + rows < j->task->rows && joins_previous(j, row + rows))
        rows++;
    attend_tile(j, row, rows, bundle_at(j, item / j->task->rows));
}

/* A page from the middle stands for them all. */
static const void *tile_memory(const void *context, uint32_t item)
{
    const op_work *j = context;
    const uint32_t *record = record_at(j, item % j->task->rows);
    uint32_t begin = record[TD_KV_BEGIN], end = record[TD_KV_END];
    return begin < end ? page_at(j, record, (bundle){0}, begin + (end - begin) / 2) : NULL;
}

static float *scratch_partial(const op_work *j, size_t index)
{
    return (float *)td_span_mapped(j->task->op->scratch) + index * td_partial_floats(j->heads);
}

/* Heads vary fastest: a page has them side by side, and the hardware's prefetch runs on into the
 * next. */
static void chunk_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    uint32_t index = item / j->bundles;
    const stretch *s = &j->wave.stretches[j->wave.stretch_of[index]];
    bundle heads = bundle_at(j, item % j->bundles);
    place here = {heads, s->first + index - s->index};
    place next = {bundle_at(j, (item + 1) % j->bundles),
                  here.chunk + (item + 1) / j->bundles - index};
    sums partial;
    attend_chunk(j, s->record, s->rows, here, next, partial.out, partial.lse);
    size_t first = CARRIES + s->partial + (index - s->index) * s->rows;
    for (size_t row = 0; row < s->rows; row++)
        store(j, &partial, row * heads.count, heads, scratch_partial(j, first + row));
}

static const void *chunk_memory(const void *context, uint32_t item)
{
    const op_work *j = context;
    uint32_t index = item / j->bundles;
    const stretch *s = &j->wave.stretches[j->wave.stretch_of[index]];
    uint32_t token = (s->first + index - s->index) * TD_CHUNK_TOKENS;
    return page_at(j, s->record, (bundle){0}, TD_MAX(token, s->record[TD_KV_BEGIN]));
}

static void fold_row(const op_work *j, const stretch *s, size_t row, bundle heads)
{
    const uint32_t *record = s->record + row * TD_KV_WORDS;
    sums total;
    clear(&total, heads.count, j->heads.dim);
    if (s->first > first_chunk(record)) {
        float *carried = scratch_partial(j, 2 * row + j->wave.carry);
        memcpy(total.out, outputs_in(j, carried, heads),
               heads.count * j->heads.dim * sizeof(float));
        memcpy(total.lse, lses_in(j, carried, heads), heads.count * sizeof(float));
    }
    for (size_t i = 0; i < s->end - s->first; i++) {
        float *partial = scratch_partial(j, CARRIES + s->partial + i * s->rows + row);
        fold(&total, 0, outputs_in(j, partial, heads), lses_in(j, partial, heads), heads.count,
             j->heads.dim);
    }
    store(j, &total, 0, heads,
          s->end < end_chunk(record) ? scratch_partial(j, 2 * row + !j->wave.carry)
                                     : td_row(j->task->op->out, record[TD_KV_ROW]));
}

static void fold_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    const stretch *s = &j->wave.stretches[item / j->bundles];
    for (size_t row = 0; row < s->rows; row++)
        fold_row(j, s, row, bundle_at(j, item % j->bundles));
}

static void run_wave(op_work *j)
{
    td_team_run_near(j->task->team, j->wave.chunks * j->bundles, chunk_item, chunk_memory, j);
    td_team_run(j->task->team, j->wave.count * j->bundles, fold_item, j);
    j->wave.count = j->wave.chunks = j->wave.partials = 0;
    j->wave.carry = !j->wave.carry;
}

/* How many rows from this one on are of one request, and have tokens in just the same chunks. */
static uint32_t rows_alike(const op_work *j, size_t row)
{
    uint32_t group = j->heads.count / j->heads.kv_count, rows = 1;
    uint32_t most = TD_MIN(TD_CHUNK_QUERIES / group, MOST_LONG_ROWS);
    for (; rows < most && row + rows < j->task->rows; rows++) {
        const uint32_t *a = record_at(j, row + rows - 1), *b = record_at(j, row + rows);
        if (!is_continued(a) || first_chunk(a) != first_chunk(b) || end_chunk(a) != end_chunk(b))
            break;
    }
    return rows;
}

static void split_rows(op_work *j, const uint32_t *record, uint32_t rows, uint32_t most_partials)
{
    for (uint32_t chunk = first_chunk(record); chunk < end_chunk(record);) {
        if (j->wave.partials + rows > most_partials)
            run_wave(j);
        uint32_t count =
            TD_MIN(end_chunk(record) - chunk, (most_partials - j->wave.partials) / rows);
        memset(j->wave.stretch_of + j->wave.chunks, (int)j->wave.count, count);
        j->wave.stretches[j->wave.count++] =
            (stretch){record, rows, chunk, chunk + count, j->wave.chunks, j->wave.partials};
        j->wave.chunks += count;
        j->wave.partials += count * rows;
        chunk += count;
    }
}

static void split_long_rows(op_work *j)
{
    uint64_t room =
        j->task->op->scratch.size / (td_partial_floats(j->heads) * sizeof(float)) - CARRIES;
    for (size_t row = 0; row < j->task->rows;) {
        uint32_t rows = rows_alike(j, row);
        if (is_long(j, record_at(j, row)))
            split_rows(j, record_at(j, row), rows, (uint32_t)TD_MIN(room, MOST_WAVE_PARTIALS));
        row += rows;
    }
    run_wave(j);
}

void td_run_attention(const td_task *task)
{
    const td_heads heads = task->op->attention.heads;
    const uint32_t group = heads.count / heads.kv_count, threads = td_team_size(task->team);
    op_work j = {
        .task = task,
        .heads = heads,
        .attend = td_kernels_for(task->isa)->attend_for(heads.dim),
        .bundles = heads.kv_count * TD_DIV_UP(group, TD_CHUNK_QUERIES),
    };
    uint64_t chunks = 0, longest = 1;
    uint32_t shortest = UINT32_MAX;
    for (size_t row = 0; row < task->rows; row++) {
        uint32_t count = end_chunk(record_at(&j, row)) - first_chunk(record_at(&j, row));
        chunks += count;
        longest = TD_MAX(longest, count);
        shortest = TD_MIN(shortest, count);
    }
    uint64_t fair = threads > 1 ? chunks * j.bundles / (threads * ITEMS_PER_THREAD) : UINT32_MAX;
    j.most_chunks = (uint32_t)TD_MAX(TD_MIN(fair, longest), 1);
    j.tile_rows = (uint32_t)TD_MAX(TD_MIN(TD_CHUNK_QUERIES / group, fair / j.most_chunks), 1);

    if (shortest <= j.most_chunks)
        td_team_run_near(task->team, task->rows * j.bundles, tile_item, tile_memory, &j);
    if (longest > j.most_chunks)
        split_long_rows(&j);
}

/* ATTENTION. A row's tokens are cut into chunks at fixed boundaries, and the chunks' parts are
 * folded from left to right. So the result is the same bit for bit whether one thread takes a
 * whole row or, when rows are few, the chunks are spread over the team. */
#include "cpu/task.h"

/* With this many items a thread, ragged rows balance well enough without spreading chunks. */
#define ITEMS_PER_THREAD 8U

typedef struct job {
    const td_task *task;
    td_attend_fn *attend;
    const uint32_t *record;          /* when spreading: the row, */
    uint32_t first_chunk, end_chunk; /* and its chunks */
} job;

/* The query heads that one kernel call serves; they share a KV head. */
typedef struct bundle {
    size_t kv_head, first, count;
} bundle;

static uint32_t bundle_count(td_heads heads)
{
    return heads.kv_count * TD_DIV_UP(heads.count / heads.kv_count, TD_CHUNK_MAX_HEADS);
}

static bundle bundle_at(td_heads heads, size_t index)
{
    size_t group = heads.count / heads.kv_count, per_group = bundle_count(heads) / heads.kv_count;
    size_t kv_head = index / per_group, skipped = index % per_group * TD_CHUNK_MAX_HEADS;
    return (bundle){kv_head, kv_head * group + skipped,
                    TD_MIN(TD_CHUNK_MAX_HEADS, group - skipped)};
}

static uint32_t first_chunk(const uint32_t *record)
{
    return record[TD_KV_BEGIN] / TD_CHUNK_TOKENS;
}

static uint32_t end_chunk(const uint32_t *record)
{
    return record[TD_KV_END] > record[TD_KV_BEGIN] ? TD_DIV_UP(record[TD_KV_END], TD_CHUNK_TOKENS)
                                                   : 0;
}

static void attend_chunk(const job *j, const uint32_t *record, bundle heads, uint32_t index,
                         float *out, float *lse)
{
    const td_attention_op *attention = &j->task->op->attention;
    uint32_t base = index * TD_CHUNK_TOKENS;
    td_chunk chunk = {
        .q = td_row(j->task->op->in, record[TD_KV_ROW]) + heads.first * attention->heads.dim,
        .heads = heads.count,
        .dim = attention->heads.dim,
        .scale = attention->scale,
        .kv_type = attention->heads.kv_type,
        .begin = TD_SUB_OR_ZERO(record[TD_KV_BEGIN], base),
        .end = TD_MIN(record[TD_KV_END] - base, TD_CHUNK_TOKENS),
    };
    const uint32_t *pages = j->task->table + record[TD_KV_PAGES_AT] + base / TD_PAGE_TOKENS;
    for (size_t i = chunk.begin / TD_PAGE_TOKENS; i * TD_PAGE_TOKENS < chunk.end; i++)
        chunk.pages[i] = td_page_head(&attention->pages, attention->heads, pages[i], heads.kv_head);
    j->attend(&chunk, out, lse);
}

/* Sums stay here until they are final: the output may be upload memory, which is slow to read. */
typedef struct sums {
    float out[TD_CHUNK_MAX_HEADS * TD_MAX_HEAD_DIM], lse[TD_CHUNK_MAX_HEADS];
} sums;

static void clear(sums *total, size_t heads, size_t dim)
{
    memset(total->out, 0, heads * dim * sizeof(float));
    for (size_t h = 0; h < heads; h++)
        total->lse[h] = TD_EMPTY_LSE;
}

static void fold(sums *total, const float *out, const float *lse, size_t heads, size_t dim)
{
    for (size_t h = 0; h < heads; h++)
        td_merge_part(total->out + h * dim, total->lse + h, out + h * dim, lse[h], dim);
}

static void store(const td_op *op, const uint32_t *record, bundle heads, const sums *total)
{
    size_t dim = op->attention.heads.dim;
    float *row = td_row(op->out, record[TD_KV_ROW]);
    memcpy(row + heads.first * dim, total->out, heads.count * dim * sizeof(float));
    memcpy(row + op->attention.heads.count * dim + heads.first, total->lse,
           heads.count * sizeof(float));
}

static void whole_row_item(const void *context, uint32_t item)
{
    const job *j = context;
    td_heads all = j->task->op->attention.heads;
    /* Rows vary fastest: those of one prompt read the same pages, which then stay in the cache. */
    const uint32_t *record = j->task->records + (size_t)(item % j->task->rows) * TD_KV_WORDS;
    bundle heads = bundle_at(all, item / j->task->rows);

    sums total, part;
    clear(&total, heads.count, all.dim);
    for (uint32_t chunk = first_chunk(record); chunk < end_chunk(record); chunk++) {
        attend_chunk(j, record, heads, chunk, part.out, part.lse);
        fold(&total, part.out, part.lse, heads.count, all.dim);
    }
    store(j->task->op, record, heads, &total);
}

/* Where a bundle's outputs for a chunk lie in scratch; its log-sum-exps follow them. */
static float *scratch_part(const job *j, uint32_t chunk, bundle heads)
{
    td_heads all = j->task->op->attention.heads;
    float *scratch = td_span_mapped(j->task->op->scratch);
    return scratch + (size_t)(chunk - j->first_chunk) * td_part_floats(all) +
           heads.first * (all.dim + 1);
}

static void chunk_item(const void *context, uint32_t item)
{
    const job *j = context;
    td_heads all = j->task->op->attention.heads;
    uint32_t chunk = j->first_chunk + item / bundle_count(all);
    bundle heads = bundle_at(all, item % bundle_count(all));
    float *out = scratch_part(j, chunk, heads);
    attend_chunk(j, j->record, heads, chunk, out, out + heads.count * all.dim);
}

static void fold_item(const void *context, uint32_t item)
{
    const job *j = context;
    td_heads all = j->task->op->attention.heads;
    bundle heads = bundle_at(all, item);
    sums total;
    clear(&total, heads.count, all.dim);
    for (uint32_t chunk = j->first_chunk; chunk < j->end_chunk; chunk++) {
        const float *out = scratch_part(j, chunk, heads);
        fold(&total, out, out + heads.count * all.dim, heads.count, all.dim);
    }
    store(j->task->op, j->record, heads, &total);
}

static bool is_worth_spreading(const td_task *task)
{
    td_heads heads = task->op->attention.heads;
    uint64_t capacity = task->op->scratch.size / (td_part_floats(heads) * sizeof(float));
    if (task->rows * bundle_count(heads) >= ITEMS_PER_THREAD * td_team_size(task->team))
        return false;

    uint32_t longest = 0;
    for (size_t i = 0; i < task->rows; i++) {
        const uint32_t *record = task->records + i * TD_KV_WORDS;
        longest = TD_MAX(longest, TD_SUB_OR_ZERO(end_chunk(record), first_chunk(record)));
    }
    return longest > 1 && longest <= capacity;
}

void td_run_attention(const td_task *task)
{
    td_heads heads = task->op->attention.heads;
    job j = {.task = task, .attend = td_attend_kernel_for(task->isa, heads.dim)};
    if (!is_worth_spreading(task)) {
        td_team_run(task->team, task->rows * bundle_count(heads), whole_row_item, &j);
        return;
    }
    for (size_t i = 0; i < task->rows; i++) {
        j.record = task->records + i * TD_KV_WORDS;
        j.first_chunk = first_chunk(j.record);
        j.end_chunk = TD_MAX(j.first_chunk, end_chunk(j.record));
        td_team_run(task->team, (j.end_chunk - j.first_chunk) * bundle_count(heads), chunk_item,
                    &j);
        td_team_run(task->team, bundle_count(heads), fold_item, &j);
    }
}

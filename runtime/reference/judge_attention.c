/* The references of ATTENTION and MERGE. */
#include <math.h>

#include "reference/judge.h"
#include "reference/pool.h"

/* An f32 score is off by this share of its size, and exp() turns that into a share of
 * its weight. */
#define F32_SCORES 1e-6

/* A KV head's token, decoded once. */
typedef struct token {
    float largest_value;
    float halves[]; /* the key, then the value */
} token;

typedef struct context {
    const td_judge *judge;
    const td_attention_op *op;
    token **tokens; /* by place and KV head; NULL until needed */
    size_t places;
    double *scores, *errors;
    bool rounds_to_f16, rounds_to_int8;
} context;

static const token *token_at(const context *c, const uint32_t *record, size_t index, size_t head)
{
    td_heads heads = c->op->heads;
    size_t place = (size_t)c->judge->table[record[TD_KV_PAGES_AT] + index / 16] * 16 + index % 16;
    token **found = &c->tokens[place * heads.kv_count + head];
    if (*found)
        return *found;
    token *t = *found =
        td_fixture_alloc(c->judge->fixture, 1, sizeof(*t) + sizeof(float) * 2 * heads.dim);
    td_kv_place kv_place = td_kv_place_at(&c->op->pages, heads, place, head);
    const uint32_t *words = td_fixture_image(c->judge->fixture, kv_place.head);
    for (size_t d = 0; d < heads.dim; d++) {
        t->halves[d] = td_kv_place_read(&kv_place, words, TD_HALF_KEY, d);
        t->halves[heads.dim + d] = td_kv_place_read(&kv_place, words, TD_HALF_VALUE, d);
        t->largest_value = fmaxf(t->largest_value, fabsf(t->halves[heads.dim + d]));
    }
    return t;
}

/* Fills the scores, and in `errors` what rounding the factors may do to each weight, as a share.
 * Gives the largest size of a score or its terms. */
static double score(const context *c, const uint32_t *record, const float *q, size_t kv_head)
{
    size_t dim = c->op->heads.dim;
    double reach = 0, variances[TD_MAX_HEAD_DIM / 32];
    for (size_t d = 0; d < dim; d += 32)
        variances[d / 32] = c->rounds_to_int8 ? td_int8_variance(q + d, TD_MIN(32, dim - d)) : 0;
    for (size_t t = record[TD_KV_BEGIN], i = 0; t < record[TD_KV_END]; t++, i++) {
        const float *key = token_at(c, record, t, kv_head)->halves;
        double sum = 0, squares = 0, variance = 0;
        for (size_t d = 0; d < dim; d++) {
            double term = (double)q[d] * key[d];
            sum += term;
            squares += term * term;
        }
        for (size_t d = 0; c->rounds_to_int8 && d < dim; d++)
            variance += variances[d / 32] * key[d] * key[d];
        double spread = c->op->scale * sqrt(squares);
        c->scores[i] = c->op->scale * sum;
        c->errors[i] = (c->rounds_to_f16 ? 4 * TD_F16_ROUNDING * (1 + spread) : 0) +
                       TD_DEVIATIONS * c->op->scale * sqrt(variance);
        reach = TD_MAX(reach, TD_MAX(spread, fabs(c->scores[i])));
    }
    return reach;
}

static void expect_head(const context *c, const td_written *out, const uint32_t *record,
                        size_t head)
{
    td_heads heads = c->op->heads;
    size_t row = record[TD_KV_ROW], kv_head = head / (heads.count / heads.kv_count);
    size_t count = TD_SUB_OR_ZERO(record[TD_KV_END], record[TD_KV_BEGIN]);
    const float *q = td_judge_input(c->judge, c->judge->op->in, row) + head * heads.dim;
    double reach = score(c, record, q, kv_head), top = -INFINITY;
    for (size_t i = 0; i < count; i++)
        top = TD_MAX(top, c->scores[i]);

    double sums[TD_MAX_HEAD_DIM] = {0}, total = 0, squares = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        const token *t = token_at(c, record, record[TD_KV_BEGIN] + i, kv_head);
        double weight = exp(c->scores[i] - top);
        total += weight;
        squares += weight * c->errors[i] * weight * c->errors[i];
        largest = TD_MAX(largest, t->largest_value);
        for (size_t d = 0; d < heads.dim; d++)
            sums[d] += weight * t->halves[heads.dim + d];
    }
    total = count ? total : 1;

    /* Tokens' errors are independent, unless a list repeats its pages. */
    double repeats = ceil((double)count / (double)c->places);
    double share =
        F32_SCORES * (1 + reach) + 0x1p-24 * sqrt((double)count) + sqrt(squares * repeats) / total;
    for (size_t d = 0; d < heads.dim; d++)
        td_expect(out, row, head * heads.dim + d, sums[d] / total, share * largest);
    double lse = count ? top + log(total) : TD_EMPTY_LSE;
    size_t lse_at = (size_t)heads.count * heads.dim + head;
    if (isnan(lse))
        td_expect_anything(out, row, lse_at);
    else
        td_expect(out, row, lse_at, lse, share + F32_SCORES * fabs(lse));
}

void td_judge_attention(const td_judge *judge)
{
    const td_attention_op *op = &judge->op->attention;
    const td_device_info *info = &judge->fixture->dev->info;
    context c = {judge, op};
    for (size_t bank = 0; bank < TD_MAX_BANKS; bank++)
        c.places += op->pages.banks[bank].size / td_page_bytes(op->heads) * 16;
    c.tokens = td_fixture_alloc(judge->fixture, c.places * op->heads.kv_count, sizeof(token *));
    c.scores = td_fixture_alloc(judge->fixture, op->max_tokens, sizeof(double));
    c.errors = td_fixture_alloc(judge->fixture, op->max_tokens, sizeof(double));
    c.rounds_to_f16 = td_may_round(info, TD_OP_ATTENTION, TD_PRECISION_F16);
    c.rounds_to_int8 =
        op->heads.kv_type == TD_KV_Q8_0 && td_may_round(info, TD_OP_ATTENTION, TD_PRECISION_INT8);

    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t i = 0; i < judge->count; i++) {
        for (size_t head = 0; head < op->heads.count; head++)
            expect_head(&c, &out, judge->records + i * TD_KV_WORDS, head);
    }
}

void td_judge_merge(const td_judge *judge)
{
    td_heads heads = judge->op->merge.heads;
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t i = 0; i < judge->count; i++) {
        const uint32_t *record = judge->records + i * TD_MERGE_WORDS;
        size_t row = record[TD_MERGE_TO];
        const float *a = td_judge_input(judge, judge->op->in, record[TD_MERGE_FROM]);
        const float *b = record[TD_MERGE_KEEP] ? td_judge_input(judge, judge->op->out, row) : a;
        for (size_t head = 0; head < heads.count; head++) {
            size_t lse = (size_t)heads.count * heads.dim + head;
            double top = fmaxf(a[lse], b[lse]), x = exp(a[lse] - top);
            double y = record[TD_MERGE_KEEP] ? exp(b[lse] - top) : 0;
            for (size_t d = head * heads.dim; d < (head + 1) * heads.dim; d++)
                td_expect(&out, row, d, (a[d] * x + b[d] * y) / (x + y),
                          TD_FEW_ROUNDINGS * fmaxf(fabsf(a[d]), fabsf(b[d])));
            td_expect(&out, row, lse, top + log(x + y), TD_FEW_ROUNDINGS * (1 + fabs(top)));
        }
    }
}

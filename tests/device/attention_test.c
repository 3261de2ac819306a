/* ROPE_KV, ATTENTION and MERGE against f64, on shuffled pages with NaN in every unused place. */
/* Devices: scalar cpu vulkan. */
#include "base/half.h"
#include "support/rig.h"

/* f32 scores of size up to about 10 go through exp(), and then into sums of weights below 1. */
#define ATTENTION_TOLERANCE 2e-5

typedef struct pool {
    td_heads heads;
    uint32_t page_count;
    td_f16 *data;
    td_pages pages;
} pool;

/* Spelled out here, so that the test does not share the layout's macros with the kernels. */
static td_f16 *element(const pool *p, size_t place, size_t head, size_t d, bool is_value)
{
    size_t dim = p->heads.dim, token = place % 16;
    td_f16 *start = p->data + (place / 16 * p->heads.kv_count + head) * 32 * dim;
    return is_value ? start + 16 * dim + token * dim + d : start + d / 2 * 32 + token * 2 + d % 2;
}

static pool make_pool(td_heads heads, uint32_t page_count)
{
    pool p = {heads, page_count, test_alloc(page_count, td_page_bytes(heads)), {0}};
    for (size_t i = 0; i < page_count * td_page_bytes(heads) / 4; i++)
        memcpy(p.data + 2 * i, &(uint32_t){RIG_POISON}, 4);
    return p;
}

static void upload_pool(pool *p, uint32_t banks)
{
    size_t page_bytes = td_page_bytes(p->heads), each = TD_DIV_UP(p->page_count, banks);
    p->pages.pages_per_bank = (uint32_t)each;
    for (size_t bank = 0; bank * each < p->page_count; bank++)
        p->pages.banks[bank] = rig_span((char *)p->data + bank * each * page_bytes,
                                        TD_MIN(each, p->page_count - bank * each) * page_bytes);
}

/* One head's part for tokens [begin, end) of a page list. Returns the log-sum-exp. */
static double attend(const pool *p, const uint32_t *list, uint32_t begin, uint32_t end,
                     const float *q, size_t head, double scale, double *out)
{
    size_t kv_head = head / (p->heads.count / p->heads.kv_count);
    double total = 0;
    for (uint32_t t = begin; t < end; t++) {
        size_t place = (size_t)list[t / 16] * 16 + t % 16;
        double score = 0;
        for (size_t d = 0; d < p->heads.dim; d++)
            score += (double)q[d] * td_f32_from_f16(*element(p, place, kv_head, d, false));
        double weight = exp(score * scale);
        total += weight;
        for (size_t d = 0; d < p->heads.dim; d++)
            out[d] += weight * td_f32_from_f16(*element(p, place, kv_head, d, true));
    }
    for (size_t d = 0; begin < end && d < p->heads.dim; d++)
        out[d] /= total;
    return begin < end ? log(total) : TD_EMPTY_LSE;
}

typedef struct attention_case {
    const char *name;
    td_heads heads;
    uint32_t max_rows, banks, count;
    uint32_t spans[6][2];
    uint32_t pool_pages; /* 0: a page for each that is listed; else the lists repeat pages */
} attention_case;

static uint32_t *fill_context(pool *p, const uint32_t span[2], const uint32_t *order,
                              uint32_t *taken)
{
    uint32_t pages = TD_DIV_UP(span[1], 16), *list = test_alloc(pages, 4);
    for (uint32_t i = 0; i < pages; i++)
        list[i] = order[(*taken)++ % p->page_count];
    for (uint32_t t = span[0]; t < TD_MIN(span[1], span[0] + 16 * p->page_count); t++) {
        for (size_t i = 0; i < 2 * (size_t)p->heads.kv_count * p->heads.dim; i++)
            *element(p, (size_t)list[t / 16] * 16 + t % 16, i / 2 / p->heads.dim,
                     i / 2 % p->heads.dim, i % 2) = td_f16_from_f32(test_uniform(-2, 2));
    }
    return list;
}

static void run_attention(const attention_case *c)
{
    td_heads heads = c->heads;
    uint32_t listed = 2, longest = 1, taken = 0, q_width = heads.count * heads.dim,
             width = q_width + heads.count;
    for (size_t i = 0; i < c->count; i++) {
        listed += TD_DIV_UP(c->spans[i][1], 16);
        longest = TD_MAX(longest, c->spans[i][1]);
    }
    pool p = make_pool(heads, c->pool_pages ? c->pool_pages : listed);
    uint32_t *order = test_alloc(p.page_count, 4), rows[7];
    test_shuffle(order, p.page_count);
    test_shuffle(rows, 7);

    float *q = test_floats(7 * (size_t)q_width, 3), scale = 1 / sqrtf((float)heads.dim);
    double *want = test_alloc(7 * (size_t)width, sizeof(double));
    for (size_t i = c->count * (size_t)width; i < 7 * (size_t)width; i++)
        want[(size_t)rows[i / width] * width + i % width] = NAN;
    rig_table_begin(c->count, NULL, TD_KV_WORDS);
    for (uint32_t i = 0; i < c->count; i++) {
        const uint32_t *span = c->spans[i], *list = fill_context(&p, span, order, &taken);
        uint32_t record[TD_KV_WORDS] = {[TD_KV_ROW] = rows[i],
                                        [TD_KV_PAGES_AT] =
                                            rig_table_add(list, TD_DIV_UP(span[1], 16)),
                                        [TD_KV_BEGIN] = span[0],
                                        [TD_KV_END] = span[1]};
        memcpy(rig_table_record(i, TD_KV_WORDS), record, sizeof(record));
        double *out = want + (size_t)rows[i] * width;
        for (size_t h = 0; h < heads.count; h++)
            out[q_width + h] =
                attend(&p, list, span[0], span[1], q + (size_t)rows[i] * q_width + h * heads.dim, h,
                       scale, out + h * heads.dim);
    }
    upload_pool(&p, c->banks);
    td_op op = {TD_OP_ATTENTION,
                .max_rows = c->max_rows,
                .in = rig_rows(q, 7, q_width),
                .out = rig_rows(NULL, 7, width),
                .scratch = rig_span(NULL, td_attention_scratch_bytes(c->max_rows, heads)),
                .attention = {heads, p.pages, scale, longest}};
    rig_run(op);
    rig_expect(c->name, op.out, want, 7, width, ATTENTION_TOLERANCE);
    rig_reset(NULL);
}

static void test_attention(void **state)
{
    (void)state;
    static const attention_case cases[] = {
        {"one token", {1, 1, 64, 0}, 1, 1, 1, {{0, 1}}, 0},
        {"page edges",
         {8, 4, 8, 0},
         8,
         1,
         6,
         {{0, 15}, {0, 16}, {0, 17}, {0, 8}, {0, 9}, {0, 32}},
         0},
        {"groups of three", {9, 3, 64, 0}, 4, 2, 3, {{0, 255}, {0, 256}, {0, 257}}, 0},
        {"groups of seven, four banks", {14, 2, 128, 0}, 2, 4, 2, {{0, 700}, {0, 129}}, 0},
        {"windows",
         {4, 1, 72, 0},
         8,
         3,
         5,
         {{3, 4}, {15, 17}, {250, 600}, {512, 513}, {9, 140}},
         0},
        {"no tokens", {2, 2, 16, 0}, 4, 1, 3, {{0, 0}, {0, 5}, {300, 300}}, 0},
        {"an odd number of pairs", {3, 3, 6, 0}, 2, 1, 2, {{0, 150}, {1, 33}}, 0},
        {"the smallest head", {2, 1, 2, 0}, 1, 1, 1, {{0, 300}}, 0},
        {"a head of two bands", {2, 1, 300, 0}, 1, 1, 1, {{0, 140}}, 0},
        {"the largest head", {4, 1, 512, 0}, 2, 2, 2, {{0, 270}, {0, 3}}, 0},
        {"many rows for the threads",
         {10, 5, 32, 0},
         6,
         1,
         6,
         {{0, 600}, {0, 20}, {0, 530}, {0, 1}, {0, 257}, {0, 90}},
         0},
        {"131,072 tokens in a full batch", {1, 1, 128, 0}, 512, 1, 1, {{0, 131072}}, 37},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++)
        run_attention(&cases[i]);
}

typedef struct rope_case {
    const char *name;
    td_heads heads;
    uint32_t rotated_dim;
    bool split_halves, has_norm;
    float magnitude;
} rope_case;

static void rotate(const rope_case *c, const float *in, const float *weights, const float *angles,
                   double *out)
{
    double squares = 0;
    for (size_t d = 0; d < c->heads.dim; d++)
        squares += (double)in[d] * in[d];
    for (size_t d = 0; d < c->heads.dim; d++)
        out[d] =
            c->has_norm ? (double)in[d] * weights[d] / sqrt(squares / c->heads.dim + 0.01) : in[d];
    for (size_t i = 0; i < c->rotated_dim / 2; i++) {
        size_t a = c->split_halves ? i : 2 * i,
               b = c->split_halves ? i + c->rotated_dim / 2 : 2 * i + 1;
        double x = out[a], y = out[b];
        out[a] = x * angles[2 * i] - y * angles[2 * i + 1];
        out[b] = x * angles[2 * i + 1] + y * angles[2 * i];
    }
}

/* f16 keeps 11 bits, so rounding to nearest is within 2^-11; truncation is not. Each stored value
 * is then replaced by the poison that was there. */
static void expect_stored(const rope_case *c, td_f16 *stored, double want, bool is_odd)
{
    want = fmax(-65504, fmin(65504, want));
    CHECK(fabs(td_f32_from_f16(*stored) - want) <= 0x1p-11 * fabs(want) + 1e-6 * c->magnitude,
          "%s: stored %g, not %g", c->name, td_f32_from_f16(*stored), want);
    *stored = (td_f16)(RIG_POISON >> (is_odd ? 16 : 0));
}

static void run_rope(const rope_case *c)
{
    static const uint32_t rows[] = {2, 0, 4, 3},
                          places[] = {16 * 3 + 15, 16 * 6, TD_NONE, 16 * 6 + 1};
    size_t dim = c->heads.dim, q_width = c->heads.count * dim,
           width = q_width + 2 * dim * c->heads.kv_count;
    float *in = test_floats(5 * width, c->magnitude), *weights = test_floats(2 * dim, 2),
          *angles = test_floats(4 * dim, 1);
    rig_table_begin(4, NULL, TD_KV_WORDS);
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t record[TD_KV_WORDS] = {[TD_KV_ROW] = rows[i],
                                        [TD_KV_ANGLES_AT] =
                                            rig_table_add(angles + i * dim, c->rotated_dim),
                                        [TD_KV_APPEND] = places[i]};
        memcpy(rig_table_record(i, TD_KV_WORDS), record, sizeof(record));
    }
    pool p = make_pool(c->heads, 7);
    upload_pool(&p, 4);
    td_op op = {TD_OP_ROPE_KV, .max_rows = 8, .in = rig_rows(in, 5, (uint32_t)width),
                .out = rig_rows(NULL, 5, (uint32_t)q_width),
                .rope_kv = {c->heads, p.pages, c->rotated_dim, c->split_halves,
                            c->has_norm ? rig_span(weights, 8 * dim) : (td_span){0}, 0.01F}};
    rig_run(op);
    for (size_t bank = 0; bank < 4; bank++)
        memcpy((char *)p.data + bank * 2 * td_page_bytes(c->heads), rig_read(p.pages.banks[bank]),
               p.pages.banks[bank].size);

    double *want = test_alloc(5 * q_width, sizeof(double)), key[TD_MAX_HEAD_DIM] = {0};
    for (size_t i = 0; i < q_width; i++)
        want[q_width + i] = NAN;
    for (size_t i = 0; i < 4; i++) {
        const float *q = in + rows[i] * width, *k = q + q_width, *v = k + c->heads.kv_count * dim;
        for (size_t h = 0; h < c->heads.count; h++)
            rotate(c, q + h * dim, weights, angles + i * dim, want + rows[i] * q_width + h * dim);
        for (size_t h = 0; places[i] != TD_NONE && h < c->heads.kv_count; h++) {
            rotate(c, k + h * dim, weights + dim, angles + i * dim, key);
            for (size_t d = 0; d < dim; d++) {
                expect_stored(c, element(&p, places[i], h, d, false), key[d], d % 2);
                expect_stored(c, element(&p, places[i], h, d, true), v[h * dim + d], d % 2);
            }
        }
    }
    rig_expect(c->name, op.out, want, 5, (uint32_t)q_width, 1e-6 * c->magnitude);
    CHECK(memcmp(p.data, make_pool(c->heads, 7).data, 7 * td_page_bytes(c->heads)) == 0,
          "%s: another place was written", c->name);
    rig_reset(NULL);
}

static void test_rope_kv(void **state)
{
    (void)state;
    static const rope_case cases[] = {
        {"neighbouring pairs", {4, 2, 8, 0}, 8, false, false, 2},
        {"split halves", {9, 3, 64, 0}, 64, true, false, 2},
        {"partly rotated, with norms", {2, 1, 300, 0}, 102, true, true, 2},
        {"partly rotated pairs", {1, 1, 6, 0}, 2, false, true, 2},
        {"values beyond f16 stay finite", {2, 2, 16, 0}, 16, true, false, 90000},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++)
        run_rope(&cases[i]);
}

static void test_merge(void **state)
{
    (void)state;
    enum {
        HEADS = 3,
        DIM = 130,
        VALUES = HEADS * DIM,
        WIDTH = VALUES + HEADS
    };
    const uint32_t records[][TD_MERGE_WORDS] = {{2, 0, 1}, {0, 1, 0}, {1, 2, 1}};
    float *from = test_floats((size_t)3 * WIDTH, 4), *to = test_floats((size_t)3 * WIDTH, 4);
    for (size_t i = 0; i < WIDTH; i++)
        to[WIDTH + i] = NAN;
    from[WIDTH + VALUES] = 300; /* far apart, and each side empty in turn */
    from[WIDTH + VALUES + 1] = to[2 * WIDTH + VALUES + 2] = TD_EMPTY_LSE;

    double want[3][WIDTH];
    for (size_t r = 0; r < 3; r++) {
        const float *a = from + (size_t)records[r][TD_MERGE_FROM] * WIDTH, *b = to + r * WIDTH;
        for (size_t i = 0; i < WIDTH; i++) {
            size_t lse = i < VALUES ? VALUES + i / DIM : i;
            double x = exp((double)a[lse]), y = exp((double)b[lse]);
            want[r][i] = !records[r][TD_MERGE_KEEP] ? a[i]
                         : i < VALUES               ? (a[i] * x + b[i] * y) / (x + y)
                                                    : log(x + y);
        }
    }
    td_op op = {TD_OP_MERGE, .max_rows = 4, .in = rig_rows(from, 3, WIDTH),
                .out = rig_rows(to, 3, WIDTH), .merge = {{HEADS, 1, DIM, 0}}};
    rig_table_begin(3, records[0], TD_MERGE_WORDS);
    rig_run(op);
    rig_expect("merge", op.out, want[0], 3, WIDTH, 5e-6);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_attention, rig_reset),
        cmocka_unit_test_teardown(test_rope_kv, rig_reset),
        cmocka_unit_test_teardown(test_merge, rig_reset),
    };
    return rig_main(argc, argv, tests, TD_COUNT(tests));
}

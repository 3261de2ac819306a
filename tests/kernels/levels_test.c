/* Every level of CPU kernels against the scalar ones; and that, within a level, a result is the
 * same bit for bit alone and beside others. It needs only the C library, so that tools/check-isa
 * can build it for other CPUs.
 *
 *   levels_test               the levels that this CPU has
 *   levels_test NAME          only its best level, which must have that name
 *   levels_test NAME emulated that level, which was built to run on any CPU */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi/table.h"
#include "base/arith.h"
#include "cpu/kernels.h"
#include "quant/repack.h"

#define ROWS TD_CPU_TILE_ROWS
#define INPUTS TD_CPU_MAX_INPUTS
#define PANEL_INPUTS 13U /* which no block of a kernel divides */
#define PANEL_ROOM TD_ROUND_UP(PANEL_INPUTS, TD_CPU_PANEL_STEP)
#define MOST_COLS 1280U
#define MOST_DIM 256U
#define LONG_ROW 5003U

/* Sums of f32 in another order, relative to the sum of the terms' magnitudes. */
#define SUM_TOLERANCE 2e-6

#define EXPECT(condition, ...)                             \
    do {                                                   \
        if (!(condition)) {                                \
            printf("line %d: %s: ", __LINE__, #condition); \
            printf(__VA_ARGS__);                           \
            puts("");                                      \
            exit(1);                                       \
        }                                                  \
    } while (0)

static const td_kernels *const scalar = &td_kernels_scalar;
static uint64_t seed = 1;

static uint32_t below(uint32_t bound)
{
    return (uint32_t)(td_mix_u64(seed++) % bound);
}

static void fill(float *x, size_t count, float magnitude)
{
    for (size_t i = 0; i < count; i++)
        x[i] = magnitude * ((float)below(1U << 24) * 0x1p-23F - 1);
}

static bool same_bits(const void *a, const void *b, size_t bytes)
{
    return memcmp(a, b, bytes) == 0;
}

/* Random bits, but for blocks that are not finite or are huge. Rows 0 to 3 repeat one byte in most
 * places, which gives the extreme levels. */
static void fill_weights(const td_format *format, size_t cols, uint8_t *file)
{
    static const uint8_t extremes[] = {0x00, 0xff, 0x80, 0x7f};
    for (size_t at = 0; at < ROWS * cols;
         at += format->file_block, file += format->file_block_bytes) {
        bool is_usable = false;
        for (uint32_t tries = 0; !is_usable; tries++) {
            for (size_t i = 0; i < format->file_block_bytes; i++)
                file[i] = at / cols < 4 && below(100) >= 3 + tries ? extremes[at / cols]
                                                                   : (uint8_t)below(256);
            float values[TD_MAX_BLOCK];
            td_format_decode(format, file, format->file_block, values);
            is_usable = true;
            for (size_t i = 0; i < format->file_block; i++)
                is_usable &= fabsf(values[i]) < 1e9F;
        }
    }
}

/* A product as the backend uses it: the kernels, and inputs in the form that they take. */
typedef struct product {
    const td_format *format;
    uint32_t cols;
    td_product kernels;
    const void *inputs[PANEL_ROOM];
    const void *reference_inputs[PANEL_ROOM]; /* the same values, for the scalar kernel */
} product;

/* To the nearer of the two neighbours, and from a tie to the even one. */
static float nearest_bf16(float x)
{
    int exponent;
    frexpf(x, &exponent);
    return ldexpf(rintf(ldexpf(x, 8 - exponent)), exponent - 8);
}

static product make_product(td_isa isa, const td_format *format, uint32_t cols)
{
    static float x[PANEL_ROOM][MOST_COLS];
    static td_q8_block blocks[PANEL_ROOM][MOST_COLS / 32];
    static uint16_t halves[PANEL_ROOM][MOST_COLS];
    const td_bf16_kernels *bf16 =
        format->layout.kind == TD_LAYOUT_BF16 ? td_bf16_kernels_for(isa) : NULL;
    product p = {format, cols,
                 .kernels =
                     bf16 ? bf16->product : td_kernels_for(isa)->product_for(&format->layout)};
    memset(halves, 0xff, sizeof(halves));
    for (size_t i = 0; i < PANEL_ROOM; i++) {
        fill(x[i], cols, 1);
        for (size_t col = 0; i < 2 && col < cols; col++)
            x[i][col] = i ? 1 : -1; /* the sums nearest to overflow */
        p.inputs[i] = p.reference_inputs[i] = format->unpack ? (void *)blocks[i] : x[i];
        if (format->unpack)
            scalar->quantise(x[i], cols, format->layout.block, blocks[i]);
        if (!bf16)
            continue;
        bf16->round(x[i], cols, halves[i]);
        p.inputs[i] = halves[i];
        for (size_t col = 0; col < cols; col++)
            x[i][col] = nearest_bf16(x[i][col]);
    }
    return p;
}

typedef uint8_t tile_room[ROWS * MOST_COLS * 4];

static void fill_tile(const product *p, uint8_t *tile)
{
    static tile_room file;
    fill_weights(p->format, p->cols, file);
    td_repack(p->format, file, ROWS, p->cols, ROWS, tile);
}

static void multiply(const product *p, const uint8_t *tile, size_t first, uint32_t count,
                     td_tile_sums *out)
{
    p->kernels.tile(&p->format->layout, td_streamed_tile(tile, p->cols), p->inputs + first, count,
                    out);
}

static void check_tile(const product *p, const uint8_t *tile)
{
    static float weights[MOST_COLS];
    const td_layout *layout = &p->format->layout;
    td_tile_fn *reference = scalar->product_for(layout).tile;
    td_tile_sums want[INPUTS], all[INPUTS], some[INPUTS];
    EXPECT(p->kernels.tile != reference, "%s has no kernel", p->format->name);
    reference(layout, td_streamed_tile(tile, p->cols), p->reference_inputs, INPUTS, want);
    multiply(p, tile, 0, INPUTS, all);
    for (uint32_t row = 0; row < ROWS; row++) {
        double size = 1e-30;
        td_tile_decode_row(layout, tile, p->cols, row, weights);
        for (size_t col = 0; col < p->cols; col++)
            size += fabsf(weights[col]);
        for (size_t i = 0; i < INPUTS; i++)
            EXPECT(fabsf(all[i][row] - want[i][row]) <= SUM_TOLERANCE * size,
                   "%s, row %u, input %zu: %g, not %g", p->format->name, row, i, all[i][row],
                   want[i][row]);
    }
    for (uint32_t count = 1; count < INPUTS; count++) {
        multiply(p, tile, 1, count, some);
        EXPECT(same_bits(some, all + 1, count * sizeof(*some)), "%s, %u inputs", p->format->name,
               count);
    }
}

/* Tiles of different weights give together what they give alone. */
static void check_streams(const product *p, tile_room *tiles)
{
    td_tile_sums alone[TD_CPU_MAX_STREAMS], together[TD_CPU_MAX_STREAMS];
    td_cpu_tile all = td_streamed_tile(NULL, p->cols);
    for (uint32_t s = 0; s < TD_CPU_MAX_STREAMS; s++) {
        multiply(p, tiles[s], 2, 1, alone + s);
        all.weights[s] = tiles[s];
        all.streams = s + 1;
        p->kernels.tile(&p->format->layout, all, p->inputs + 2, 1, together);
        EXPECT(same_bits(together, alone, all.streams * sizeof(*alone)), "%s, %u streams",
               p->format->name, all.streams);
    }
}

static void check_panel(const product *p, tile_room *tiles)
{
    td_panel panel = {.cols = p->cols, .count = PANEL_INPUTS, .inputs = p->inputs};
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++)
        panel.tiles[t] = tiles[t];
    td_panel_sums got[PANEL_ROOM];
    memset(got, 0xff, sizeof(got));
    p->kernels.panel(&p->format->layout, &panel, got);
    for (size_t i = 0; i < PANEL_INPUTS; i++) {
        for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++) {
            td_tile_sums want;
            multiply(p, tiles[t], i, 1, &want);
            EXPECT(same_bits(got[i] + t * ROWS, want, sizeof(want)), "%s, input %zu, tile %zu",
                   p->format->name, i, t);
        }
    }
}

static void check_product(td_isa isa, const td_format *format, uint32_t cols)
{
    _Static_assert(TD_CPU_MAX_STREAMS < TD_CPU_PANEL_TILES + 1, "the streams use a panel's tiles");
    static _Alignas(64) tile_room tiles[TD_CPU_PANEL_TILES];
    const product p = make_product(isa, format, cols);
    for (size_t t = 0; t < TD_COUNT(tiles); t++)
        fill_tile(&p, tiles[t]);
    if (isa)
        check_tile(&p, tiles[0]);
    check_streams(&p, tiles);
    if (p.kernels.panel)
        check_panel(&p, tiles);
}

/* Sizes from below f16's subnormals to beyond its range. */
static void check_page_store(const td_kernels *k, float magnitude)
{
    enum {
        DIM = 48
    };
    uint32_t got[TD_HEAD_WORDS(TD_KV_F16, DIM)] = {0}, want[TD_COUNT(got)] = {0};
    for (size_t place = 0; place < TD_PAGE_TOKENS; place++) {
        float key[DIM], value[DIM];
        fill(key, DIM, magnitude);
        fill(value, DIM, magnitude);
        if (place == 3)
            value[below(DIM)] = NAN;
        k->page_store(TD_KV_F16, got, place, key, value, DIM);
        scalar->page_store(TD_KV_F16, want, place, key, value, DIM);
    }
    EXPECT(same_bits(got, want, sizeof(got)), "values of up to %g", magnitude);
}

static void check_quantise(const td_kernels *k, size_t span)
{
    static const float sizes[] = {1, 0, 1e-35F, 68706, 1e30F},
                       spoilt[] = {NAN, INFINITY, -INFINITY};
    float x[MOST_COLS];
    td_q8_block got[MOST_COLS / 32], want[MOST_COLS / 32];
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
        fill(x, MOST_COLS, sizes[i]);
        k->quantise(x, MOST_COLS, span, got);
        scalar->quantise(x, MOST_COLS, span, want);
        EXPECT(same_bits(got, want, sizeof(got)), "inputs of %g", sizes[i]);
    }
    for (size_t i = 0; i < TD_COUNT(spoilt); i++) {
        fill(x, MOST_COLS, 1);
        x[below((uint32_t)span)] = spoilt[i];
        k->quantise(x, MOST_COLS, span, got);
        EXPECT(isnan(got[0].scale) && isfinite(got[span / 32].scale), "an input of %g", spoilt[i]);
    }
}

/* The queries' ranges slide along the chunk, and all other places hold NaN. */
static void check_attention(const td_kernels *k, uint32_t type, size_t dim, size_t count)
{
    static uint32_t pages[TD_CHUNK_PAGES][TD_HEAD_WORDS(TD_KV_F16, MOST_DIM)];
    static float q[TD_CHUNK_QUERIES * MOST_DIM], got[TD_COUNT(q)], want[TD_COUNT(q)];
    td_chunk chunk = {.count = count, .dim = dim, .scale = 1 / sqrtf((float)dim), .kv_type = type};
    size_t begin = below(40), end = begin + 1 + below(count % 2 ? 180 : 20);
    for (size_t i = 0; i < count; i++, begin += below(2), end += 1 + below(2))
        chunk.queries[i] = (td_query){q + i * dim, begin, end};
    fill(q, count * dim, 3);
    memset(pages, 0xff, sizeof(pages));
    for (size_t t = chunk.queries[0].begin; t < chunk.queries[count - 1].end; t++) {
        float token[2 * MOST_DIM];
        fill(token, 2 * dim, 2);
        chunk.pages[t / TD_PAGE_TOKENS] = pages[t / TD_PAGE_TOKENS];
        td_page_store(type, pages[t / TD_PAGE_TOKENS], t % TD_PAGE_TOKENS, token, token + dim, dim);
    }

    float got_lse[TD_CHUNK_QUERIES], want_lse[TD_CHUNK_QUERIES], lse;
    k->attend_for(dim)(&chunk, got, got_lse);
    scalar->attend_for(dim)(&chunk, want, want_lse);
    for (size_t i = 0; i < count * dim; i++)
        EXPECT(fabsf(got[i] - want[i]) + fabsf(got_lse[i / dim] - want_lse[i / dim]) < 2e-5F,
               "type %u, %zu queries of %zu: output %zu", type, count, dim, i);
    for (size_t i = 0; i < count; i++) {
        td_chunk alone = chunk;
        alone.queries[0] = chunk.queries[i];
        alone.count = 1;
        k->attend_for(dim)(&alone, want, &lse);
        EXPECT(same_bits(want, got + i * dim, dim * sizeof(float)) && lse == got_lse[i],
               "type %u, %zu queries of %zu: number %zu alone", type, count, dim, i);
    }
}

static void expect_near(const char *what, const float *got, const float *want, size_t count)
{
    for (size_t i = 0; i < count; i++)
        EXPECT(fabsf(got[i] - want[i]) <= 2e-6F * (1 + fabsf(want[i])), "%s: %g, not %g", what,
               got[i], want[i]);
}

static void check_rows(const td_kernels *k, float magnitude)
{
    float x[MOST_COLS], y[MOST_COLS], got[MOST_COLS], want[MOST_COLS];
    fill(x, MOST_COLS, magnitude);
    fill(y, MOST_COLS, 1);
    for (size_t width = MOST_COLS - 2; width <= MOST_COLS; width += 2) {
        k->norm(x, y, width, 1e-5F, got);
        scalar->norm(x, y, width, 1e-5F, want);
        expect_near("norm", got, want, width);
        k->layer_norm(x, y, y, y, width, 1e-5F, got);
        scalar->layer_norm(x, y, y, y, width, 1e-5F, want);
        expect_near("layer norm", got, want, width);
    }
    for (int is_gelu = 0; is_gelu < 2; is_gelu++) {
        k->gate(memcpy(got, x, sizeof(x)), y, MOST_COLS, is_gelu);
        scalar->gate(memcpy(want, x, sizeof(x)), y, MOST_COLS, is_gelu);
        expect_near("gate", got, want, MOST_COLS);
    }
    k->norm(x, NULL, MOST_COLS, 1e-5F, got);
    scalar->norm(x, NULL, MOST_COLS, 1e-5F, want);
    expect_near("norm without weights", got, want, MOST_COLS);
    for (td_unary unary = TD_UNARY_SIGMOID; unary <= TD_UNARY_TANH; unary++) {
        k->unary(unary, x, MOST_COLS - 1, got);
        scalar->unary(unary, x, MOST_COLS - 1, want);
        expect_near("unary", got, want, MOST_COLS - 1);
        y[0] = unary == TD_UNARY_TANH ? INFINITY : NAN;
        k->unary(unary, y, MOST_COLS, got);
        EXPECT(isnan(got[0]) && isfinite(got[1]), "unary %d of %g", (int)unary, y[0]);
    }
}

static void check_convolution(const td_kernels *k)
{
    float x[8][MOST_COLS], got[MOST_COLS], want[MOST_COLS];
    const float *weights[] = {x[0], x[1], x[2], x[3]}, *rows[] = {x[4], x[5], x[6], x[7]};
    for (size_t i = 0; i < TD_COUNT(x); i++)
        fill(x[i], MOST_COLS, 1);
    for (size_t taps = 2; taps <= TD_COUNT(rows); taps++) {
        k->convolve(weights, rows, taps, 0, MOST_COLS - taps, got);
        scalar->convolve(weights, rows, taps, 0, MOST_COLS - taps, want);
        expect_near("convolution", got, want, MOST_COLS - taps);
    }
}

#define RUN_ROWS 5U

typedef struct delta_result {
    float state[TD_DELTA_DIM * TD_DELTA_DIM], out[RUN_ROWS][TD_DELTA_DIM];
} delta_result;

static void run_delta_rule(const td_kernels *k, td_delta_state state, td_delta_row *rows,
                           size_t rows_each, delta_result *result)
{
    memset(result, 0, sizeof(*result));
    state.to = result->state;
    for (size_t t = 0; t < RUN_ROWS; t++)
        rows[t].out = result->out[t];
    for (size_t t = 0; t < RUN_ROWS; t += rows_each, state.from = state.to)
        k->delta_rule(&state, rows + t, TD_MIN(rows_each, RUN_ROWS - t));
}

static void check_delta_rule(const td_kernels *k, size_t key_dim, size_t columns, size_t pitch)
{
    static float from[TD_DELTA_DIM * TD_DELTA_DIM];
    static delta_result want, whole, cut;
    td_delta_row rows[RUN_ROWS];
    fill(from, key_dim * pitch, 1);
    for (td_delta_row *row = rows; row < rows + RUN_ROWS; row++) {
        fill(row->query, key_dim, 1 / sqrtf((float)key_dim));
        fill(row->key, key_dim, 1.5F / sqrtf((float)key_dim));
        fill(row->value, columns, 1);
        row->decay = 1 - (float)below(100) / 300;
        row->strength = 1 - (float)below(100) / 200;
    }
    const td_delta_state state = {from, NULL, key_dim, columns, pitch};
    run_delta_rule(scalar, state, rows, RUN_ROWS, &want);
    run_delta_rule(k, state, rows, RUN_ROWS, &whole);
    expect_near("a state", whole.state, want.state, TD_COUNT(want.state));
    for (size_t t = 0; t < RUN_ROWS; t++)
        expect_near("the delta rule", whole.out[t], want.out[t], TD_DELTA_DIM);
    for (size_t rows_each = 1; rows_each <= 2; rows_each++) {
        run_delta_rule(k, state, rows, rows_each, &cut);
        EXPECT(same_bits(&cut, &whole, sizeof(cut)), "%zu by %zu, %zu rows at a time", key_dim,
               columns, rows_each);
    }
}

static void check_sampling(const td_kernels *k, uint32_t count)
{
    static const float temperatures[] = {0, 0.01F, 1, 1, 1, 5},
                       spoilt[] = {NAN, INFINITY, -INFINITY};
    static float x[LONG_ROW];
    fill(x, count, 6);
    float largest = scalar->largest(x, count);
    x[below(count)] = largest; /* a tie */
    EXPECT(k->largest(x, count) == largest, "of %u", count);
    EXPECT(fabs(k->exp_sum(x, count, largest, 0.7F) / scalar->exp_sum(x, count, largest, 0.7F) -
                1) < 1e-6,
           "of %u", count);
    for (size_t from = 0; from <= count; from += 1 + count / 20)
        EXPECT(k->find(x, from, count, largest) == scalar->find(x, from, count, largest), "of %u",
               count);
    for (uint32_t i = 0; i < 4 * TD_COUNT(temperatures); i++) {
        float temperature = temperatures[i / 4];
        uint32_t low = below(UINT32_MAX), high = below(UINT32_MAX);
        EXPECT(k->sample(x, count, temperature, low, high) ==
                   scalar->sample(x, count, temperature, low, high),
               "of %u, at %g", count, temperature);
    }
    for (size_t i = 0; i < 2 * TD_COUNT(spoilt); i++) {
        fill(x, count, 6);
        x[below(count)] = spoilt[i / 2];
        EXPECT(k->sample(x, count, (float)(i % 2), 1, 2) == TD_NONE, "of %u, with %g", count,
               spoilt[i / 2]);
    }
}

static void check_level(td_isa isa)
{
    static const size_t dims[] = {8, 12, 24, 64, 80, 96, 128, MOST_DIM};
    const td_kernels *k = td_kernels_for(isa);
    for (size_t i = 0; td_format_at(i); i++) {
        const td_format *format = td_format_at(i);
        const uint32_t block = format->file_block;
        check_product(isa, format, block > 1 ? 256 + block : MOST_COLS - 29); /* over a slice */
        check_product(isa, format, block > 1 ? block : 35);
    }
    check_page_store(k, 1e-6F);
    check_page_store(k, 3);
    check_page_store(k, 66000);
    check_quantise(k, 32);
    check_quantise(k, 256);
    for (size_t i = 0; i < 2 * TD_COUNT(dims); i++) {
        for (size_t count = 1; count <= TD_CHUNK_QUERIES; count += count < 9 ? 1 : 7)
            check_attention(k, i % 2 ? TD_KV_Q8_0 : TD_KV_F16, dims[i / 2], count);
    }
    check_rows(k, 6);
    check_rows(k, 200);
    check_rows(k, 1e25F);
    check_convolution(k);
    check_delta_rule(k, 128, 128, 128);
    check_delta_rule(k, 256, 32, 256);
    for (size_t columns = 4; columns <= 56; columns += 4)
        check_delta_rule(k, 12, columns, columns);
    check_sampling(k, 1);
    check_sampling(k, 37);
    check_sampling(k, LONG_ROW);
    printf("%s: passed\n", td_isa_name(isa));
}

int main(int argc, char **argv)
{
    const char *text = getenv("TANDEM_TEST_SEED");
    seed = text ? strtoull(text, NULL, 10) : 1;
    printf("TANDEM_TEST_SEED=%llu\n", (unsigned long long)seed);
    seed = td_mix_u64(seed);

    const td_isa supported = argc > 2 ? UINT32_MAX : td_isa_detect();
    EXPECT(argc != 2 || strcmp(td_isa_name(supported), argv[1]) == 0, "this CPU's best level is %s",
           td_isa_name(supported));
    size_t checked = 0;
    td_isa isa;
    for (size_t i = 0; td_isa_level(supported, i, &isa); i++) {
        if (argc > 1 && strcmp(td_isa_name(isa), argv[1]) != 0)
            continue;
        check_level(isa);
        checked++;
    }
    return checked == 0;
}

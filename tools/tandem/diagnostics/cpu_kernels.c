/* `tandem cpu-kernels`: each kernel alone on all the workers, on data that no cache holds. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "common/cli.h"
#include "common/result.h"
#include "cpu/kernels.h"
#include "cpu/team.h"
#include "diagnostics/read_rate.h"
#include "os/pages.h"
#include "quant/format.h"

#define DATA_BYTES TD_GIB
#define FILLER 0x2c /* any number made of these is finite and normal */
#define COLS 2048U
#define PANEL_ROWS (TD_CPU_PANEL_TILES * TD_CPU_TILE_ROWS)
#define MANY_ROWS (6 * TD_CPU_PANEL_STEP)
#define HEAD_DIM 64U
#define DELTA_DIM 128U
#define DELTA_ROWS 16U
#define VOCAB 150000U
#define PASSES 5U
#define PASS_NS 30e6

typedef struct options {
    uint32_t threads;
    const char *filter;
    bool only_ceilings, json;
} options;

typedef struct bench {
    _Alignas(64) float inputs[TD_CPU_MAX_INPUTS][COLS];
    td_q8_block blocks[TD_CPU_MAX_INPUTS][COLS / 32];
    uint16_t halves[TD_CPU_MAX_INPUTS][COLS]; /* in BF16 */
    td_delta_row delta_rows[DELTA_ROWS];      /* without their outputs */
    const td_kernels *kernels;
    const td_bf16_kernels *bf16;
    td_team *team;
    uint8_t *data;
    json_t *rows;
    const char *filter;

    /* The work in hand. Item i reads `item_bytes` from item `first` + i of the data. */
    const td_format *format;
    uint32_t count, kv_type;
    size_t first, item_bytes;
} bench;

static uint8_t *data_of(const bench *b, uint32_t item)
{
    return b->data + (b->first + item) % (DATA_BYTES / b->item_bytes - 1) * b->item_bytes;
}

/* A panel's worth of tiles, in whichever way the backend would take that many rows. */
static void multiply(const void *context, uint32_t item)
{
    const bench *b = context;
    const td_layout *layout = &b->format->layout;
    const bool takes_bf16 = b->bf16 && layout->kind == TD_LAYOUT_BF16;
    const td_product product = takes_bf16 ? b->bf16->product : b->kernels->product_for(layout);
    const void *inputs[MANY_ROWS];
    for (size_t i = 0; i < b->count; i++) {
        const size_t row = i % TD_CPU_MAX_INPUTS;
        inputs[i] = takes_bf16          ? (const void *)b->halves[row]
                    : b->format->unpack ? (const void *)b->blocks[row]
                                        : b->inputs[row];
    }
    td_panel panel = {.cols = COLS, .count = b->count, .inputs = inputs};
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++)
        panel.tiles[t] = data_of(b, item) + t * b->item_bytes / TD_CPU_PANEL_TILES;

    _Alignas(64) td_panel_sums out[MANY_ROWS];
    if (b->count == MANY_ROWS && product.panel) {
        product.panel(layout, &panel, out);
        return;
    }
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++) {
        for (uint32_t done = 0; done < b->count; done += TD_CPU_MAX_INPUTS)
            product.tile(layout, td_streamed_tile(panel.tiles[t], COLS), inputs + done,
                         TD_MIN(b->count - done, TD_CPU_MAX_INPUTS), (td_tile_sums *)out);
    }
}

static void attend(const void *context, uint32_t item)
{
    const bench *b = context;
    _Alignas(64) float out[TD_CHUNK_QUERIES * HEAD_DIM], lse[TD_CHUNK_QUERIES];
    td_chunk chunk = {.count = b->count, .dim = HEAD_DIM, .scale = 0.125F, .kv_type = b->kv_type};
    for (size_t i = 0; i < TD_PAGES_AHEAD; i++)
        chunk.next_pages[i] =
            (const uint32_t *)data_of(b, item + 1) + i * TD_HEAD_WORDS(b->kv_type, HEAD_DIM);
    for (size_t i = 0; i < b->count; i++)
        chunk.queries[i] = (td_query){b->inputs[0] + i * HEAD_DIM, 0, TD_CHUNK_TOKENS};
    for (size_t i = 0; i < TD_CHUNK_PAGES; i++)
        chunk.pages[i] =
            (const uint32_t *)data_of(b, item) + i * TD_HEAD_WORDS(b->kv_type, HEAD_DIM);
    b->kernels->attend_for(HEAD_DIM)(&chunk, out, lse);
}

/* One head's state, in place. The rows are copied, as the backend prepares them for each head. */
static void recur(const void *context, uint32_t item)
{
    const bench *b = context;
    _Alignas(64) float out[DELTA_DIM];
    td_delta_row rows[DELTA_ROWS];
    for (size_t t = 0; t < b->count; t++) {
        rows[t] = b->delta_rows[t];
        rows[t].out = out;
    }
    float *state = (float *)data_of(b, item);
    b->kernels->delta_rule(&(td_delta_state){state, state, DELTA_DIM, DELTA_DIM, DELTA_DIM}, rows,
                           b->count);
}

static void sample(const void *context, uint32_t item)
{
    const bench *b = context;
    b->kernels->sample((const float *)data_of(b, item), VOCAB, (float)b->count, item, 1);
}

static void spin(const void *context, uint32_t item)
{
    const bench *b = context;
    (void)item;
    b->kernels->peak(b->count, 10000);
}

/* Items a nanosecond, in the best of the passes. The first ones find how many to take. */
static double measure(bench *b, td_item_fn *run)
{
    double best = 0;
    for (uint32_t pass = 0, items = td_team_size(b->team); pass < PASSES;) {
        uint64_t start = td_now_ns();
        td_team_run(b->team, items, run, b);
        double ns = (double)(td_now_ns() - start);
        b->first += items;
        if (ns < PASS_NS / 2) {
            items *= 2;
            continue;
        }
        best = TD_MAX(best, items / ns);
        pass++;
    }
    return best;
}

static void add_row(bench *b, const char *kernel, const char *data, td_item_fn *run, double macs)
{
    if (b->filter && !strcasestr(kernel, b->filter) && !strcasestr(data, b->filter))
        return;
    double rate = measure(b, run), bytes = rate * (double)b->item_bytes, ops = rate * 2 * macs;
    if (b->rows)
        json_array_append_new(b->rows,
                              json_pack("{sssssisfsf}", "kernel", kernel, "data", data, "rows",
                                        (int)b->count, "gb_per_s", bytes, "gop_per_s", ops));
    else
        printf("%-10s %-7s %4u %8.1f %8.1f\n", kernel, data, b->count, bytes, ops);
}

static void add_kernels(bench *b)
{
    static const uint32_t inputs[] = {1, 2, 4, 8, MANY_ROWS},
                          queries[] = {1, 2, 3, 4, 8, TD_CHUNK_QUERIES};
    for (size_t i = 0; (b->format = td_format_at(i / TD_COUNT(inputs))) != NULL; i++) {
        b->count = inputs[i % TD_COUNT(inputs)];
        b->item_bytes = td_layout_tile_bytes(b->format->layout, PANEL_ROWS, COLS);
        add_row(b, "matmul", b->format->name, multiply, b->count * PANEL_ROWS * COLS);
    }
    for (size_t i = 0; i < 2 * TD_COUNT(queries); i++) {
        b->kv_type = i < TD_COUNT(queries) ? TD_KV_F16 : TD_KV_Q8_0;
        b->count = queries[i % TD_COUNT(queries)];
        b->item_bytes = TD_CHUNK_PAGES * TD_HEAD_WORDS(b->kv_type, HEAD_DIM) * sizeof(uint32_t);
        add_row(b, "attention", b->kv_type == TD_KV_F16 ? "f16" : "q8_0", attend,
                b->count * TD_CHUNK_TOKENS * 2 * HEAD_DIM);
    }
    b->count = 1; /* the temperature */
    b->item_bytes = VOCAB * sizeof(float);
    add_row(b, "sample", "F32", sample, 0);

    /* Last, since it changes the data. */
    b->item_bytes = sizeof(float) * DELTA_DIM * DELTA_DIM;
    for (b->count = 1; b->count <= DELTA_ROWS; b->count *= 4)
        add_row(b, "delta_rule", "F32", recur, 3.0 * b->count * DELTA_DIM * DELTA_DIM);
}

static tandem_status time_kernels(bench *b, tandem_error *err)
{
    uint8_t *data = td_pages_map(DATA_BYTES, true);
    if (!data)
        return td_fail(err, TANDEM_E_NO_MEMORY, "this needs 1 GiB of memory");
    b->data = memset(data, FILLER, DATA_BYTES);
    for (uint32_t i = 0; i < TD_CPU_MAX_INPUTS * COLS; i++)
        b->inputs[i / COLS][i % COLS] = (float)(td_mix_u64(i) % 255) / 127 - 1;
    for (size_t i = 0; i < TD_CPU_MAX_INPUTS; i++) {
        b->kernels->quantise(b->inputs[i], COLS, TD_MAX_BLOCK, b->blocks[i]);
        if (b->bf16)
            b->bf16->round(b->inputs[i], COLS, b->halves[i]);
    }
    for (size_t t = 0; t < DELTA_ROWS; t++) {
        td_delta_row *row = &b->delta_rows[t];
        *row = (td_delta_row){.decay = 0.9F, .strength = 0.5F};
        for (size_t i = 0; i < DELTA_DIM; i++)
            row->query[i] = row->key[i] = row->value[i] = b->inputs[0][t * DELTA_DIM + i] / 8;
    }
    if (!b->rows)
        printf("\n%-10s %-7s %4s %8s %8s\n", "KERNEL", "DATA", "ROWS", "GB/s", "GOP/s");
    add_kernels(b);
    td_pages_unmap(data, DATA_BYTES);
    return TANDEM_OK;
}

static double peak_ops_per_ns(bench *b, bool is_int8)
{
    b->count = is_int8;
    return b->kernels->peak ? measure(b, spin) * 2 * (double)b->kernels->peak(is_int8, 10000) : 0;
}

static tandem_status run_all(const options *o, bench *b, tandem_error *err)
{
    double read_rate;
    TD_TRY(td_measure_read_rate(o->threads, &read_rate, err));
    TD_TRY(td_team_create(o->threads, &b->team, err));
    const char *isa = td_isa_name(td_isa_detect());
    double int8 = peak_ops_per_ns(b, true), f32 = peak_ops_per_ns(b, false);
    if (!o->json)
        printf("%s on %u threads. Ceilings: memory %.1f GB/s, int8 %.0f GOP/s, f32 %.0f GOP/s\n",
               isa, o->threads, read_rate / 1e9, int8, f32);
    if (!o->only_ceilings)
        TD_TRY(time_kernels(b, err));
    if (o->json)
        cli_print_json(json_pack("{sssssisfsfsfsO}", "timing", "measured", "isa", isa, "threads",
                                 (int)o->threads, "read_gb_per_s", read_rate / 1e9,
                                 "int8_gop_per_s", int8, "f32_gop_per_s", f32, "kernels", b->rows),
                       stdout);
    return TANDEM_OK;
}

static int cpu_kernels_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--threads", "N", cli_store_u32, offsetof(options, threads), 1, 1024,
         "workers (one a core)"},
        {"--filter", "TEXT", cli_store_text, offsetof(options, filter), 0, 0,
         "only the rows whose kernel or data has it, such as q4_k"},
        {"--ceilings", NULL, cli_store_switch, offsetof(options, only_ceilings), 0, 0,
         "measure only those"},
        {"--json", NULL, cli_store_switch, offsetof(options, json), 0, 0, "print JSON"},
        {0}};
    options o = {.threads = td_team_default_size()};
    int status;
    if (!cli_parse(&cli_cpu_kernels_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, NULL,
                   &status))
        return status;
    bench b = {.kernels = td_kernels_for(td_isa_detect()),
               .bf16 = td_bf16_kernels_for(td_isa_detect()),
               .filter = o.filter,
               .rows = o.json ? json_array() : NULL};
    tandem_error err;
    status = run_all(&o, &b, &err) ? cli_fail(CLI_FAILED, "%s", err.message) : CLI_DONE;
    td_team_destroy(b.team);
    json_decref(b.rows);
    return status;
}

const cli_command cli_cpu_kernels_command = {
    .name = "cpu-kernels",
    .operands = "",
    .summary = "Time the CPU's kernels against its ceilings",
    .details = "ROWS is the inputs that meet a matrix, the queries that share a KV head, or the\n"
               "tokens that pass through a recurrent state. GB/s counts what is read; a state is\n"
               "written too. A product and its sum are two operations. Needs no files.\n\n"
               "Examples:\n"
               "  tandem cpu-kernels --threads 4\n",
    .main = cpu_kernels_main,
};

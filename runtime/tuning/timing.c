#include "tuning/timing.h"

#include <math.h>

#include "device/arena.h"
#include "os/thread.h"
#include "quant/repack.h"
#include "reference/matrix.h"

#define UNCACHED_BYTES (256 * TD_MIB) /* well over any card's last cache */
#define MAX_COPIES 16U
#define PATTERN_BYTES TD_MIB

/* What cuBLAS's manual recommends for its newest cards. */
#define GEMM_WORKSPACE_BYTES (32 * TD_MIB)

#define ENOUGH_NS 30e6
#define MAX_RUNS 20U

/* Multiply-adds in a submission, beyond which more copies are left out; and the most for one. */
#define AMPLE_MACS 0x1p34
#define SOFTWARE_MACS 0x1p28

struct td_timed_matmuls {
    td_op ops[MAX_COPIES * TD_PROJECTIONS];
    td_projection projections[TD_PROJECTIONS];
    size_t count, copies;
};

struct td_timed_attention {
    td_op ops[MAX_COPIES];
    size_t copies;
    uint32_t context, pages_each, pages;
};

static void destroy_arena(void *arena)
{
    td_arena_destroy(arena);
}

static void destroy_buffer(void *buffer)
{
    td_buffer_destroy(buffer);
}

static td_arena *make_arena(td_fixture *fixture)
{
    td_arena *arena = td_fixture_alloc(fixture, 1, sizeof(*arena));
    td_fixture_own(fixture, arena, destroy_arena);
    return arena;
}

/* Bytes in upload memory, to be repeated over spans. */
static td_buffer *make_pattern(td_fixture *fixture, const void *unit, uint64_t bytes,
                               uint64_t at_least)
{
    td_buffer *pattern;
    td_fixture_must(fixture,
                    td_buffer_create(fixture->dev, TD_MEMORY_UPLOAD, TD_ROUND_UP(at_least, bytes),
                                     &pattern, &fixture->outcome->why));
    td_fixture_own(fixture, pattern, destroy_buffer);
    for (uint64_t at = 0; at < pattern->size; at += bytes)
        memcpy((char *)pattern->mapped + at, unit, bytes);
    return pattern;
}

static void finish(td_fixture *fixture, td_ticket ticket, uint64_t *busy_ns)
{
    td_fixture_must(fixture, td_device_wait_timed(fixture->dev, ticket, TD_FOREVER, busy_ns,
                                                  &fixture->outcome->why));
}

static void fill(td_fixture *fixture, td_span span, td_buffer *pattern)
{
    size_t count = TD_DIV_UP(span.size, pattern->size);
    td_copy *copies = td_fixture_alloc(fixture, count, sizeof(*copies));
    for (uint64_t i = 0, at = 0; i < count; i++, at += pattern->size)
        copies[i] = (td_copy){pattern, span.buffer, 0, span.offset + at,
                              TD_MIN(pattern->size, span.size - at)};
    td_ticket ticket;
    td_fixture_must(fixture, td_device_copy(fixture->dev, TD_QUEUE_COMPUTE, copies, count,
                                            (td_ticket){0}, &ticket, &fixture->outcome->why));
    finish(fixture, ticket, NULL);
}

static td_buffer *random_floats(td_fixture *fixture)
{
    const size_t count = 4099;
    return make_pattern(fixture, td_random_weights(fixture, td_format_by_name("F32"), count, 1),
                        count * sizeof(float), PATTERN_BYTES);
}

static td_span make_words(td_fixture *fixture, const void *words, size_t count)
{
    td_arena *arena = make_arena(fixture);
    td_span span;
    td_arena_reserve(arena, &span, 4 * count);
    td_fixture_must(fixture,
                    td_arena_commit(arena, fixture->dev, TD_MEMORY_DEVICE, &fixture->outcome->why));
    fill(fixture, span, make_pattern(fixture, words, span.size, 1));
    return span;
}

static void reserve_rows(td_arena *arena, td_rows *rows, uint64_t count, uint32_t width)
{
    rows->stride = TD_ROUND_UP(width, 4);
    td_arena_reserve(arena, &rows->span, count * rows->stride * sizeof(float));
}

static uint64_t memory_to_use(const td_device_info *info)
{
    return TD_MIN(info->kind <= TD_DEVICE_SOFTWARE ? 16 * TD_MIB : UNCACHED_BYTES,
                  info->free_bytes / 4);
}

static size_t copies_of(const td_device_info *info, double bytes)
{
    return info->kind <= TD_DEVICE_SOFTWARE
               ? 1
               : (size_t)fmax(1, fmin(MAX_COPIES, round((double)memory_to_use(info) / bytes)));
}

/* Runs a program, or else a copy. The first run is not timed: it may compile, or find
 * clocks low. */
static double least_ns(td_fixture *fixture, td_program *program, const td_copy *copy)
{
    double least = INFINITY, total = 0;
    for (size_t run = 0; run <= MAX_RUNS && total < ENOUGH_NS; run++) {
        uint64_t start_ns = td_now_ns(), busy_ns;
        td_ticket ticket = {0};
        tandem_error *err = &fixture->outcome->why;
        td_fixture_must(fixture, program
                                     ? td_device_run(fixture->dev, program, ticket, &ticket, err)
                                     : td_device_copy(fixture->dev, TD_QUEUE_COMPUTE, copy, 1,
                                                      ticket, &ticket, err));
        finish(fixture, ticket, &busy_ns);
        double ns = (double)(busy_ns ? busy_ns : td_now_ns() - start_ns);
        least = run ? fmin(least, ns) : least;
        total += run ? ns : 0;
    }
    return least;
}

/* `work` is that of one copy, which has `each` ops. Their list is list 0 of `table`. */
static td_timing time_copies(td_fixture *fixture, const td_op *all, size_t each, size_t copies,
                             uint32_t rows, td_span table, td_timing work)
{
    copies = (size_t)fmax(1, fmin((double)copies, AMPLE_MACS / work.macs));
    td_op *ops = td_fixture_alloc(fixture, copies * each, sizeof(*ops));
    for (size_t i = 0; i < copies * each; i++) {
        ops[i] = all[i];
        ops[i].table = table;
        ops[i].max_rows = rows;
    }
    td_program *program = td_fixture_program(fixture, ops, copies * each);
    work.ns =
        td_fixture_misses_variant(fixture) ? 0 : least_ns(fixture, program, NULL) / (double)copies;
    return work;
}

static td_timing matmul_work(const td_projection *p, uint32_t rows)
{
    td_timing work = {0};
    double picks = (double)rows * TD_MAX(p->picks, 1);
    for (size_t i = 0; i < TD_MAX_PARTS && p->rows[i]; i++) {
        work.bytes += (double)td_layout_tile_bytes(p->formats[i]->layout, p->rows[i], p->cols) *
                      fmin(picks, TD_MAX(p->experts, 1));
        work.macs += picks * p->rows[i] * p->cols;
    }
    return work;
}

/* Fewer experts if memory is short, and fewer rows if time is. */
static void shrink(const td_device_info *info, td_projection *all, size_t count, uint32_t max_rows)
{
    double macs = 0, most = (double)info->max_submission_macs / 4;
    for (size_t i = 0; i < count; i++)
        macs += matmul_work(&all[i], max_rows).macs;
    most = info->kind <= TD_DEVICE_SOFTWARE ? SOFTWARE_MACS : most > 0 ? most : macs;
    for (td_projection *p = all; p < all + count; p++) {
        for (size_t i = 0; macs > most && i < TD_MAX_PARTS && p->rows[i]; i++)
            p->rows[i] = TD_MIN(p->rows[i], (uint32_t)(p->rows[i] * most / macs) / 16 * 16 + 16);
        while (p->experts >= 2 * p->picks + 1 &&
               matmul_work(p, max_rows).bytes > (double)memory_to_use(info))
            p->experts /= 2;
    }
}

static void make_activations(td_fixture *fixture, const td_projection *p, uint32_t max_rows,
                             td_op *op)
{
    *op = (td_op){
        TD_OP_MATMUL,
        .matmul = {.gate = p->gate, .picks = p->picks, .input_per_pick = p->input_per_pick}};
    if (p->experts) {
        uint32_t *map = td_fixture_alloc(fixture, (size_t)max_rows * p->picks, sizeof(*map));
        for (size_t row = 0; row < max_rows; row++)
            memcpy(map + row * p->picks, td_fixture_shuffle(fixture, p->experts),
                   sizeof(*map) * p->picks);
        op->matmul.expert_map = make_words(fixture, map, (size_t)max_rows * p->picks);
    }
    td_arena *arena = make_arena(fixture);
    uint32_t inputs = max_rows * td_matmul_inputs(&op->matmul);
    reserve_rows(arena, &op->in, inputs, p->cols);
    reserve_rows(arena, &op->out, (uint64_t)max_rows * td_matmul_outputs(&op->matmul),
                 p->rows[0] + (p->gate ? 0 : p->rows[1] + p->rows[2]));
    td_arena_reserve(arena, &op->scratch,
                     td_matmul_scratch_bytes(inputs, p->cols) +
                         td_matmul_sort_bytes(max_rows * p->picks));
    td_fixture_must(fixture,
                    td_arena_commit(arena, fixture->dev, TD_MEMORY_DEVICE, &fixture->outcome->why));
    fill(fixture, op->in.span, random_floats(fixture));
}

static td_buffer *random_tiles(td_fixture *fixture, const td_format *format, const td_matrix *m)
{
    uint8_t *tile = td_fixture_alloc(fixture, 1, td_matrix_tile_bytes(m));
    td_repack(format,
              td_random_weights(fixture, format, (size_t)m->tile_rows * m->cols,
                                3 / sqrtf((float)m->cols)),
              m->tile_rows, m->cols, m->tile_rows, tile);
    return make_pattern(fixture, tile, td_matrix_tile_bytes(m), PATTERN_BYTES);
}

/* Gives each copy's op, `pitch` ops apart, matrices of its own. */
static void make_matrices(td_fixture *fixture, const td_projection *p, td_op *op, size_t copies,
                          size_t pitch)
{
    size_t parts = p->rows[2] ? 3 : p->rows[1] ? 2 : 1;
    td_matrix *matrices = td_fixture_alloc(fixture, copies * parts, sizeof(*matrices));
    td_arena *arena = make_arena(fixture);
    op->matmul.part_count = (uint32_t)parts;
    for (size_t i = 0; i < copies * parts; i++) {
        matrices[i] = (td_matrix){p->formats[i % parts]->layout, p->rows[i % parts], p->cols,
                                  TD_MAX(p->experts, 1)};
        td_fixture_must(fixture, td_arena_reserve_matrix(arena, &fixture->dev->info, &matrices[i],
                                                         &fixture->outcome->why));
        if (i % parts == 0)
            op[i / parts * pitch] = *op;
        op[i / parts * pitch].matmul.parts[i % parts].matrix = &matrices[i];
    }
    td_fixture_must(
        fixture, td_arena_commit(arena, fixture->dev, TD_MEMORY_WEIGHTS, &fixture->outcome->why));
    for (size_t part = 0; part < parts; part++) {
        td_buffer *pattern = random_tiles(fixture, p->formats[part], &matrices[part]);
        for (const td_matrix *m = matrices + part; m < matrices + copies * parts; m += parts) {
            for (size_t slice = 0; slice < td_matrix_slices(m); slice++)
                fill(fixture, m->slices[slice], pattern);
        }
    }
}

td_timed_matmuls *td_timed_matmuls_make(td_fixture *fixture, const td_projection *projections,
                                        size_t count, uint32_t max_rows)
{
    td_timed_matmuls *set = td_fixture_alloc(fixture, 1, sizeof(*set));
    memcpy(set->projections, projections, count * sizeof(*projections));
    shrink(&fixture->dev->info, set->projections, count, max_rows);
    double bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += matmul_work(&set->projections[i], max_rows).bytes;
    set->count = count;
    set->copies = copies_of(&fixture->dev->info, bytes);
    for (size_t i = 0; i < count; i++) {
        make_activations(fixture, &set->projections[i], max_rows, &set->ops[i]);
        make_matrices(fixture, &set->projections[i], &set->ops[i], set->copies, count);
    }
    return set;
}

td_timing td_time_matmuls(td_fixture *fixture, const td_timed_matmuls *set, uint32_t rows)
{
    td_timing work = {0};
    for (size_t i = 0; i < set->count; i++) {
        work.bytes += matmul_work(&set->projections[i], rows).bytes;
        work.macs += matmul_work(&set->projections[i], rows).macs;
    }
    return time_copies(fixture, set->ops, set->count, set->copies, rows,
                       make_words(fixture, (uint32_t[]){0, rows}, 2), work);
}

/* Each half of these words is a sane f16 and a sane bf16, and any byte is a sane int8. */
static td_buffer *random_pages(td_fixture *fixture)
{
    uint32_t words[1021];
    for (size_t i = 0; i < TD_COUNT(words); i++)
        words[i] = 0x38003800U | (td_fixture_below(fixture, UINT32_MAX) & 0x83ff83ffU);
    return make_pattern(fixture, words, sizeof(words), PATTERN_BYTES);
}

td_timed_attention *td_timed_attention_make(td_fixture *fixture, td_heads heads, uint32_t context,
                                            uint32_t max_requests, uint32_t max_rows)
{
    const td_device_info *info = &fixture->dev->info;
    uint64_t page_bytes = td_page_bytes(heads);
    td_timed_attention *set = td_fixture_alloc(fixture, 1, sizeof(*set));
    set->context = context;
    set->pages_each = TD_DIV_UP(context, TD_PAGE_TOKENS);
    set->pages = TD_MIN(set->pages_each * max_requests, td_max_pool_pages(info, page_bytes));
    set->pages = (uint32_t)TD_MIN(set->pages, 2 * memory_to_use(info) / page_bytes + 1);
    set->copies = copies_of(info, (double)(set->pages * page_bytes));

    td_arena *arena = make_arena(fixture);
    td_op op = {TD_OP_ATTENTION,
                .attention = {heads, .scale = 1 / sqrtf((float)heads.dim), .max_tokens = context}};
    reserve_rows(arena, &op.in, max_rows, heads.count * heads.dim);
    reserve_rows(arena, &op.out, max_rows, td_partial_floats(heads));
    td_arena_reserve(arena, &op.scratch, td_attention_scratch_bytes(max_rows, heads));
    td_pages pools[MAX_COPIES];
    for (size_t i = 0; i < set->copies; i++)
        td_arena_reserve_pages(arena, info, &pools[i], set->pages, page_bytes);
    td_fixture_must(fixture,
                    td_arena_commit(arena, fixture->dev, TD_MEMORY_DEVICE, &fixture->outcome->why));

    fill(fixture, op.in.span, random_floats(fixture));
    td_buffer *pattern = random_pages(fixture);
    for (size_t i = 0; i < set->copies; i++) {
        for (size_t bank = 0; bank < TD_MAX_BANKS && pools[i].banks[bank].buffer; bank++)
            fill(fixture, pools[i].banks[bank], pattern);
        set->ops[i] = op;
        set->ops[i].attention.pages = pools[i];
    }
    return set;
}

td_timing td_time_attention(td_fixture *fixture, const td_timed_attention *set, uint32_t decodes,
                            uint32_t prefill_rows)
{
    uint32_t rows = decodes + prefill_rows, requests = decodes + (prefill_rows > 0);
    uint32_t lists_at = 2 + rows * TD_KV_WORDS, count = lists_at + requests * set->pages_each;
    uint32_t *table = td_fixture_alloc(fixture, count, sizeof(*table));
    const uint32_t *order = td_fixture_shuffle(fixture, set->pages);
    td_heads heads = set->ops[0].attention.heads;
    td_timing work = {.bytes = (double)td_page_bytes(heads) * requests * set->pages_each};
    table[TD_LIST_AT(0)] = 2;
    table[TD_LIST_COUNT(0)] = rows;
    for (uint32_t row = 0; row < rows; row++) {
        uint32_t *record = table + 2 + row * TD_KV_WORDS;
        record[TD_KV_ROW] = row;
        record[TD_KV_PAGES_AT] = lists_at + TD_MIN(row, decodes) * set->pages_each;
        record[TD_KV_END] = set->context - (row < decodes ? 0 : rows - 1 - row);
        work.macs += 2.0 * record[TD_KV_END] * heads.count * heads.dim;
    }
    for (uint32_t i = lists_at; i < count; i++)
        table[i] = order[(i - lists_at) % set->pages];
    td_op ops[MAX_COPIES];
    for (size_t i = 0; i < set->copies; i++) {
        ops[i] = set->ops[i];
        ops[i].attention.max_decodes = decodes;
    }
    return time_copies(fixture, ops, 1, set->copies, rows, make_words(fixture, table, count), work);
}

td_timing td_time_memory(td_fixture *fixture, bool by_kernel)
{
    const uint32_t width = 65536;
    uint64_t bytes =
        TD_MIN(memory_to_use(&fixture->dev->info), fixture->dev->info.max_binding_bytes);
    uint32_t rows = (uint32_t)TD_MAX(bytes / sizeof(float) / width, 1);
    td_op op = {TD_OP_MOVE_ROWS, make_words(fixture, (uint32_t[]){0, rows}, 2), .max_rows = rows,
                .move = {width}};
    td_arena *arena = make_arena(fixture);
    reserve_rows(arena, &op.in, rows, width);
    reserve_rows(arena, &op.out, rows, width);
    td_fixture_must(fixture,
                    td_arena_commit(arena, fixture->dev, TD_MEMORY_DEVICE, &fixture->outcome->why));
    fill(fixture, op.in.span, random_floats(fixture));
    td_span from = op.in.span, to = op.out.span;
    td_copy copy = {from.buffer, to.buffer, from.offset, to.offset, from.size};
    return (td_timing){
        least_ns(fixture, by_kernel ? td_fixture_program(fixture, &op, 1) : NULL, &copy),
        2 * (double)from.size};
}

/* The operands are random, since a card multiplies zeros faster: they take less power. */
td_timing td_time_bare_gemm(td_fixture *fixture, uint32_t side)
{
    td_device *dev = fixture->dev;
    tandem_error *err = &fixture->outcome->why;
    const uint64_t elements = (uint64_t)side * side;
    td_square_gemm gemm = {.side = side};
    td_arena *arena = make_arena(fixture);
    td_arena_reserve(arena, &gemm.left, elements * sizeof(td_f16));
    td_arena_reserve(arena, &gemm.right, elements * sizeof(td_f16));
    td_arena_reserve(arena, &gemm.out, elements * sizeof(float));
    td_arena_reserve(arena, &gemm.workspace, GEMM_WORKSPACE_BYTES);
    td_fixture_must(fixture, td_arena_commit(arena, dev, TD_MEMORY_DEVICE, err));

    const size_t count = 8198;
    td_buffer *halves =
        make_pattern(fixture, td_random_weights(fixture, td_format_by_name("F16"), count, 1),
                     count * sizeof(td_f16), PATTERN_BYTES);
    fill(fixture, gemm.left, halves);
    fill(fixture, gemm.right, halves);

    td_program *program;
    td_fixture_must(fixture, dev->info.backend->bare_gemm_create(dev, &gemm, &program, err));
    td_fixture_own_program(fixture, program);
    return (td_timing){.ns = least_ns(fixture, program, NULL), .macs = (double)elements * side};
}

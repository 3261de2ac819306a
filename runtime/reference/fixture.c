#include "reference/fixture.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define GUARD ((uint64_t)TD_SPAN_ALIGN)
#define DIRECTORY_WORDS (2 * (TD_FIXTURE_LISTS + 1))

typedef struct block {
    td_buffer *buffer;
    td_memory kind;
    uint64_t used;
    uint32_t *image, *result;
    bool is_uploaded;
} block;

typedef struct region {
    const char *name;
    td_span span;
    uint32_t stride; /* in words; 0 unless it holds rows */
    bool is_loose;
} region;

typedef struct possession {
    void *object;
    void (*release)(void *object);
} possession;

/* Apart from td_fixture_try(), whose own variables would be indeterminate after the jump. */
static void play_scene(td_fixture *fixture, td_scene_fn *play, const void *scene)
{
    if (setjmp(fixture->end))
        return;
    uint32_t directory[DIRECTORY_WORDS] = {TD_POISON, TD_POISON};
    td_fixture_words(fixture, directory, DIRECTORY_WORDS);
    play(fixture, scene);
}

void td_fixture_try(td_device *dev, uint64_t seed, td_scene_fn *play, const void *scene,
                    td_outcome *outcome)
{
    *outcome = (td_outcome){0};
    td_fixture fixture = {.dev = dev, .random = td_mix_u64(seed), .outcome = outcome};
    play_scene(&fixture, play, scene);

    td_device_drain(dev);
    for (size_t i = 0; i < fixture.programs.size / sizeof(td_program *); i++)
        td_program_destroy(dev, ((td_program **)fixture.programs.data)[i]);
    for (size_t i = 0; i < fixture.blocks.size / sizeof(block); i++)
        td_buffer_destroy(((block *)fixture.blocks.data)[i].buffer);
    for (size_t i = fixture.owned.size / sizeof(possession); i-- > 0;) {
        const possession *p = (const possession *)fixture.owned.data + i;
        p->release(p->object);
    }
    td_buffer_destroy(fixture.upload);
    td_buffer_destroy(fixture.readback);
    td_bytes_free(&fixture.programs);
    td_bytes_free(&fixture.blocks);
    td_bytes_free(&fixture.regions);
    td_bytes_free(&fixture.owned);
    td_bytes_free(&fixture.words);
}

_Noreturn void td_fixture_end(td_fixture *fixture, td_verdict verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(fixture->outcome->why.message, sizeof(fixture->outcome->why.message), format, args);
    va_end(args);
    fixture->outcome->why.status = TANDEM_E_DEVICE;
    fixture->outcome->verdict = verdict;
    longjmp(fixture->end, 1);
}

void td_fixture_must(td_fixture *fixture, tandem_status status)
{
    if (!status)
        return;
    fixture->outcome->verdict = TD_VERDICT_ERROR;
    longjmp(fixture->end, 1);
}

/* Room is made before the object is, so that recording it cannot fail. */
static void reserve(td_fixture *fixture, td_bytes *list, size_t bytes)
{
    if (!td_bytes_reserve(list, bytes))
        td_fixture_must(fixture, td_fail_no_memory(&fixture->outcome->why));
}

void td_fixture_own(td_fixture *fixture, void *object, void (*release)(void *object))
{
    if (td_bytes_append(&fixture->owned, &(possession){object, release}, sizeof(possession)))
        return;
    release(object);
    td_fixture_must(fixture, td_fail_no_memory(&fixture->outcome->why));
}

void *td_fixture_alloc(td_fixture *fixture, size_t count, size_t size)
{
    void *memory = td_calloc(count, size);
    if (!memory)
        td_fixture_must(fixture, td_fail_no_memory(&fixture->outcome->why));
    td_fixture_own(fixture, memory, td_free);
    return memory;
}

uint32_t td_fixture_below(td_fixture *fixture, uint32_t bound)
{
    fixture->random += 0x9e3779b97f4a7c15U;
    return (uint32_t)((td_mix_u64(fixture->random) >> 32) * bound >> 32);
}

float td_fixture_uniform(td_fixture *fixture, float magnitude)
{
    return magnitude * ((float)td_fixture_below(fixture, 1U << 24) * 0x1p-23F - 1);
}

uint32_t *td_fixture_shuffle(td_fixture *fixture, uint32_t count)
{
    uint32_t *items = td_fixture_alloc(fixture, count, sizeof(*items));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = td_fixture_below(fixture, i + 1);
        items[i] = items[other];
        items[other] = i;
    }
    return items;
}

static size_t block_count(const td_fixture *fixture)
{
    return fixture->blocks.size / sizeof(block);
}

static block *block_at(const td_fixture *fixture, size_t index)
{
    return (block *)fixture->blocks.data + index;
}

static block *add_block(td_fixture *fixture, td_memory kind, uint64_t bytes)
{
    assert(!fixture->upload);
    size_t words = (bytes + 2 * GUARD) / 4;
    block b = {.kind = kind, .used = GUARD, .image = td_fixture_alloc(fixture, words, 4)};
    for (size_t i = 0; i < words; i++)
        b.image[i] = TD_POISON;
    reserve(fixture, &fixture->blocks, sizeof(b));
    td_fixture_must(fixture, td_buffer_create(fixture->dev, kind, 4 * words, &b.buffer,
                                              &fixture->outcome->why));
    td_bytes_append(&fixture->blocks, &b, sizeof(b));
    return block_at(fixture, block_count(fixture) - 1);
}

void td_fixture_pack(td_fixture *fixture, td_memory kind, uint64_t bytes)
{
    add_block(fixture, kind, TD_ROUND_UP(bytes, GUARD));
    fixture->packs[kind] = block_count(fixture);
}

static td_span add_region(td_fixture *fixture, region r, td_memory kind)
{
    if (r.span.size > fixture->dev->info.max_binding_bytes)
        td_fixture_end(fixture, TD_VERDICT_SKIPPED, "it needs a binding of %s",
                       td_size(r.span.size).text);
    block *b = fixture->packs[kind] ? block_at(fixture, fixture->packs[kind] - 1) : NULL;
    if (!b || b->used + r.span.size + GUARD > b->buffer->size)
        b = add_block(fixture, kind, r.span.size);
    r.span.buffer = b->buffer;
    r.span.offset = b->used;
    r.is_loose |= kind == TD_MEMORY_READBACK;
    b->used += TD_ROUND_UP(r.span.size, TD_SPAN_ALIGN);
    reserve(fixture, &fixture->regions, sizeof(r));
    td_bytes_append(&fixture->regions, &r, sizeof(r));
    return r.span;
}

td_span td_fixture_span(td_fixture *fixture, const char *name, td_memory kind, uint64_t bytes)
{
    return add_region(fixture, (region){name, .span.size = bytes}, kind);
}

td_span td_fixture_scratch(td_fixture *fixture, uint64_t bytes)
{
    return add_region(fixture, (region){"scratch", .span.size = bytes, .is_loose = true},
                      TD_MEMORY_DEVICE);
}

td_rows td_fixture_rows(td_fixture *fixture, const char *name, td_memory kind, uint32_t count,
                        uint32_t width)
{
    uint32_t stride = TD_ROUND_UP(width, 4) + (fixture->packs[kind] ? 0 : 4);
    region r = {name, .span.size = sizeof(float) * count * stride, .stride = stride};
    return (td_rows){add_region(fixture, r, kind), stride};
}

void td_fixture_fill(td_fixture *fixture, td_rows rows, uint32_t count, uint32_t width,
                     float magnitude)
{
    float *image = td_fixture_image(fixture, rows.span);
    for (size_t row = 0; row < count; row++) {
        for (size_t col = 0; col < width; col++)
            image[row * rows.stride + col] = td_fixture_uniform(fixture, magnitude);
    }
}

td_span td_fixture_vector(td_fixture *fixture, const char *name, td_memory kind, uint32_t count,
                          float magnitude)
{
    td_span span = td_fixture_span(fixture, name, kind, sizeof(float) * count);
    td_fixture_fill(fixture, (td_rows){span, count}, 1, count, magnitude);
    return span;
}

static block *block_of(const td_fixture *fixture, td_span span)
{
    size_t index = 0;
    while (block_at(fixture, index)->buffer != span.buffer)
        index++;
    return block_at(fixture, index);
}

void *td_fixture_image(td_fixture *fixture, td_span span)
{
    return block_of(fixture, span)->image + span.offset / 4;
}

const void *td_fixture_result(td_fixture *fixture, td_span span)
{
    return block_of(fixture, span)->result + span.offset / 4;
}

uint32_t td_fixture_words(td_fixture *fixture, const void *words, size_t count)
{
    uint32_t at = (uint32_t)(fixture->words.size / 4);
    reserve(fixture, &fixture->words, 4 * count);
    td_bytes_append(&fixture->words, words, 4 * count);
    return at;
}

void td_fixture_list(td_fixture *fixture, uint32_t list, const uint32_t *records, uint32_t count,
                     uint32_t words_each)
{
    uint32_t at = records ? td_fixture_words(fixture, records, (size_t)count * words_each) : 0;
    ((uint32_t *)fixture->words.data)[TD_LIST_AT(list)] = at;
    ((uint32_t *)fixture->words.data)[TD_LIST_COUNT(list)] = count;
}

void td_fixture_own_program(td_fixture *fixture, td_program *program)
{
    if (td_bytes_append(&fixture->programs, &program, sizeof(td_program *)))
        return;
    td_program_destroy(fixture->dev, program);
    td_fixture_must(fixture, td_fail_no_memory(&fixture->outcome->why));
}

td_program *td_fixture_program(td_fixture *fixture, td_op *ops, size_t count)
{
    for (td_op *op = ops; op < ops + count; op++) {
        if (op->table.buffer)
            continue;
        if (!fixture->table.buffer)
            fixture->table = td_fixture_span(fixture, "the step table", TD_MEMORY_DEVICE,
                                             2 * fixture->words.size);
        op->table = fixture->table;
        op->list = op->list ? op->list : 1;
    }
    td_program *program;
    fixture->dev->variants_used = 0;
    td_fixture_must(fixture,
                    td_program_create(fixture->dev, ops, count, &program, &fixture->outcome->why));
    td_fixture_own_program(fixture, program);
    return program;
}

bool td_fixture_misses_variant(const td_fixture *fixture)
{
    const td_device_info *info = &fixture->dev->info;
    td_variant variant = info->tuning.matmul[0] ? info->tuning.matmul[0] - 1 : TD_VARIANT_PORTABLE;
    td_device_info isolated = *info;
    td_variant_isolate(&isolated, variant);
    return td_variant_traits_of(variant)->op != TD_OP_KINDS &&
           memcmp(&isolated.tuning, &info->tuning, sizeof(td_tuning)) == 0 &&
           !(fixture->dev->variants_used & TD_VARIANT_BIT(variant));
}

/* Weights are filled once, and the host may not read upload memory. */
static bool is_read_back(const block *b)
{
    return b->kind == TD_MEMORY_DEVICE || b->kind == TD_MEMORY_READBACK;
}

static void make_staging(td_fixture *fixture)
{
    uint64_t up = GUARD, down = GUARD;
    for (size_t i = 0; i < block_count(fixture); i++) {
        const block *b = block_at(fixture, i);
        up += b->kind == TD_MEMORY_UPLOAD ? 0 : b->buffer->size;
        down += b->kind == TD_MEMORY_DEVICE ? b->buffer->size : 0;
    }
    tandem_error *err = &fixture->outcome->why;
    td_fixture_must(fixture,
                    td_buffer_create(fixture->dev, TD_MEMORY_UPLOAD, up, &fixture->upload, err));
    td_fixture_must(
        fixture, td_buffer_create(fixture->dev, TD_MEMORY_READBACK, down, &fixture->readback, err));
}

static td_ticket transfer(td_fixture *fixture, const td_copy *copies, size_t count, td_ticket after)
{
    td_ticket ticket;
    td_fixture_must(fixture, td_device_copy(fixture->dev, TD_QUEUE_TRANSFER, copies, count, after,
                                            &ticket, &fixture->outcome->why));
    return ticket;
}

td_ticket td_fixture_upload(td_fixture *fixture)
{
    if (fixture->table.buffer) {
        assert(fixture->words.size <= fixture->table.size);
        memcpy(td_fixture_image(fixture, fixture->table), fixture->words.data, fixture->words.size);
    }
    if (!fixture->upload)
        make_staging(fixture);
    td_copy *copies = td_fixture_alloc(fixture, block_count(fixture), sizeof(*copies));
    size_t count = 0;
    for (size_t i = 0, at = 0; i < block_count(fixture); i++) {
        block *b = block_at(fixture, i);
        if (b->kind == TD_MEMORY_UPLOAD) {
            memcpy(b->buffer->mapped, b->image, b->buffer->size);
        } else if (b->kind != TD_MEMORY_WEIGHTS || !b->is_uploaded) {
            memcpy((char *)fixture->upload->mapped + at, b->image, b->buffer->size);
            copies[count++] = (td_copy){fixture->upload, b->buffer, at, 0, b->buffer->size};
            at += b->buffer->size;
        }
        b->is_uploaded = true;
    }
    return transfer(fixture, copies, count, td_device_latest(fixture->dev, TD_QUEUE_COMPUTE));
}

void td_fixture_download(td_fixture *fixture, td_ticket after)
{
    td_copy *copies = td_fixture_alloc(fixture, block_count(fixture), sizeof(*copies));
    size_t count = 0;
    for (size_t i = 0, at = 0; i < block_count(fixture); i++) {
        block *b = block_at(fixture, i);
        if (b->kind == TD_MEMORY_DEVICE) {
            copies[count++] = (td_copy){b->buffer, fixture->readback, 0, at, b->buffer->size};
            b->result = (uint32_t *)fixture->readback->mapped + at / 4;
            at += b->buffer->size;
        } else if (b->kind == TD_MEMORY_READBACK) {
            b->result = b->buffer->mapped;
        }
    }
    td_ticket copied = transfer(fixture, copies, count, after);
    td_fixture_must(fixture,
                    td_device_wait(fixture->dev, after, UINT64_MAX, &fixture->outcome->why));
    td_fixture_must(fixture,
                    td_device_wait(fixture->dev, copied, UINT64_MAX, &fixture->outcome->why));
}

/* Names the word by the last span that starts at or before it, or else by the first. */
static _Noreturn void fail_stray(td_fixture *fixture, const block *b, size_t word)
{
    const region *regions = (const region *)fixture->regions.data, *near = NULL;
    for (const region *r = regions; r < regions + fixture->regions.size / sizeof(*r); r++)
        near = r->span.buffer == b->buffer && (!near || r->span.offset <= 4 * word) ? r : near;
    assert(near);
    int64_t at = (int64_t)word - (int64_t)near->span.offset / 4;
    bool is_inside = at >= 0 && (uint64_t)at < near->span.size / 4;
    char place[64];
    if (is_inside && near->stride)
        snprintf(place, sizeof(place), "row %" PRId64 ", column %" PRId64, at / near->stride,
                 at % near->stride);
    else
        snprintf(place, sizeof(place), "word %" PRId64 "%s", at, is_inside ? "" : ", outside it,");
    td_fixture_end(fixture, TD_VERDICT_WRONG, "%s: %s is 0x%08" PRIx32 ", not 0x%08" PRIx32 "%s",
                   near->name, place, b->result[word], b->image[word],
                   b->image[word] == TD_POISON ? "; nothing should write there" : "");
}

void td_fixture_compare(td_fixture *fixture)
{
    const region *regions = (const region *)fixture->regions.data;
    for (size_t i = 0; i < block_count(fixture); i++) {
        const block *b = block_at(fixture, i);
        if (!is_read_back(b))
            continue;
        size_t word = 0;
        for (const region *r = regions; r <= regions + fixture->regions.size / sizeof(*r); r++) {
            bool is_end = r == regions + fixture->regions.size / sizeof(*r);
            if (!is_end && (r->span.buffer != b->buffer || !r->is_loose))
                continue;
            for (; word < (is_end ? b->buffer->size : r->span.offset) / 4; word++) {
                if (b->result[word] != b->image[word])
                    fail_stray(fixture, b, word);
            }
            word += is_end ? 0 : r->span.size / 4;
        }
    }
}

#include "reference/rig.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define GUARD ((uint64_t)TD_SPAN_ALIGN)
#define DIRECTORY_WORDS (2 * (TD_RIG_LISTS + 1))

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

/* Apart from td_rig_try(), whose own variables would be indeterminate after the jump. */
static void play_scene(td_rig *rig, td_scene_fn *play, const void *scene)
{
    if (setjmp(rig->end))
        return;
    uint32_t directory[DIRECTORY_WORDS] = {TD_POISON, TD_POISON};
    td_rig_words(rig, directory, DIRECTORY_WORDS);
    play(rig, scene);
}

void td_rig_try(td_device *dev, uint64_t seed, td_scene_fn *play, const void *scene,
                td_outcome *outcome)
{
    *outcome = (td_outcome){0};
    td_rig rig = {.dev = dev, .random = td_mix_u64(seed), .outcome = outcome};
    play_scene(&rig, play, scene);

    td_device_drain(dev);
    for (size_t i = 0; i < rig.programs.size / sizeof(td_program *); i++)
        td_program_destroy(dev, ((td_program **)rig.programs.data)[i]);
    for (size_t i = 0; i < rig.blocks.size / sizeof(block); i++)
        td_buffer_destroy(((block *)rig.blocks.data)[i].buffer);
    for (size_t i = rig.owned.size / sizeof(possession); i-- > 0;) {
        const possession *p = (const possession *)rig.owned.data + i;
        p->release(p->object);
    }
    td_buffer_destroy(rig.upload);
    td_buffer_destroy(rig.readback);
    td_bytes_free(&rig.programs);
    td_bytes_free(&rig.blocks);
    td_bytes_free(&rig.regions);
    td_bytes_free(&rig.owned);
    td_bytes_free(&rig.words);
}

_Noreturn void td_rig_end(td_rig *rig, td_verdict verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(rig->outcome->why.message, sizeof(rig->outcome->why.message), format, args);
    va_end(args);
    rig->outcome->why.status = TANDEM_E_DEVICE;
    rig->outcome->verdict = verdict;
    longjmp(rig->end, 1);
}

void td_rig_must(td_rig *rig, tandem_status status)
{
    if (!status)
        return;
    rig->outcome->verdict = TD_VERDICT_ERROR;
    longjmp(rig->end, 1);
}

/* Room is made before the object is, so that recording it cannot fail. */
static void reserve(td_rig *rig, td_bytes *list, size_t bytes)
{
    if (!td_bytes_reserve(list, bytes))
        td_rig_must(rig, td_fail_no_memory(&rig->outcome->why));
}

void td_rig_own(td_rig *rig, void *object, void (*release)(void *object))
{
    if (td_bytes_append(&rig->owned, &(possession){object, release}, sizeof(possession)))
        return;
    release(object);
    td_rig_must(rig, td_fail_no_memory(&rig->outcome->why));
}

void *td_rig_alloc(td_rig *rig, size_t count, size_t size)
{
    void *memory = td_calloc(count, size);
    if (!memory)
        td_rig_must(rig, td_fail_no_memory(&rig->outcome->why));
    td_rig_own(rig, memory, td_free);
    return memory;
}

uint32_t td_rig_below(td_rig *rig, uint32_t bound)
{
    rig->random += 0x9e3779b97f4a7c15U;
    return (uint32_t)((td_mix_u64(rig->random) >> 32) * bound >> 32);
}

float td_rig_uniform(td_rig *rig, float magnitude)
{
    return magnitude * ((float)td_rig_below(rig, 1U << 24) * 0x1p-23F - 1);
}

uint32_t *td_rig_shuffle(td_rig *rig, uint32_t count)
{
    uint32_t *items = td_rig_alloc(rig, count, sizeof(*items));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = td_rig_below(rig, i + 1);
        items[i] = items[other];
        items[other] = i;
    }
    return items;
}

static size_t block_count(const td_rig *rig)
{
    return rig->blocks.size / sizeof(block);
}

static block *block_at(const td_rig *rig, size_t index)
{
    return (block *)rig->blocks.data + index;
}

static block *add_block(td_rig *rig, td_memory kind, uint64_t bytes)
{
    assert(!rig->upload);
    size_t words = (bytes + 2 * GUARD) / 4;
    block b = {.kind = kind, .used = GUARD, .image = td_rig_alloc(rig, words, 4)};
    for (size_t i = 0; i < words; i++)
        b.image[i] = TD_POISON;
    reserve(rig, &rig->blocks, sizeof(b));
    td_rig_must(rig, td_buffer_create(rig->dev, kind, 4 * words, &b.buffer, &rig->outcome->why));
    td_bytes_append(&rig->blocks, &b, sizeof(b));
    return block_at(rig, block_count(rig) - 1);
}

void td_rig_pack(td_rig *rig, td_memory kind, uint64_t bytes)
{
    add_block(rig, kind, TD_ROUND_UP(bytes, GUARD));
    rig->packs[kind] = block_count(rig);
}

static td_span add_region(td_rig *rig, region r, td_memory kind)
{
    if (r.span.size > rig->dev->info.max_binding_bytes)
        td_rig_end(rig, TD_VERDICT_SKIPPED, "it needs a binding of %s", td_size(r.span.size).text);
    block *b = rig->packs[kind] ? block_at(rig, rig->packs[kind] - 1) : NULL;
    if (!b || b->used + r.span.size + GUARD > b->buffer->size)
        b = add_block(rig, kind, r.span.size);
    r.span.buffer = b->buffer;
    r.span.offset = b->used;
    r.is_loose |= kind == TD_MEMORY_READBACK;
    b->used += TD_ROUND_UP(r.span.size, TD_SPAN_ALIGN);
    reserve(rig, &rig->regions, sizeof(r));
    td_bytes_append(&rig->regions, &r, sizeof(r));
    return r.span;
}

td_span td_rig_span(td_rig *rig, const char *name, td_memory kind, uint64_t bytes)
{
    return add_region(rig, (region){name, .span.size = bytes}, kind);
}

td_span td_rig_scratch(td_rig *rig, uint64_t bytes)
{
    return add_region(rig, (region){"scratch", .span.size = bytes, .is_loose = true},
                      TD_MEMORY_DEVICE);
}

td_rows td_rig_rows(td_rig *rig, const char *name, td_memory kind, uint32_t count, uint32_t width)
{
    uint32_t stride = TD_ROUND_UP(width, 4) + (rig->packs[kind] ? 0 : 4);
    region r = {name, .span.size = sizeof(float) * count * stride, .stride = stride};
    return (td_rows){add_region(rig, r, kind), stride};
}

void td_rig_fill(td_rig *rig, td_rows rows, uint32_t count, uint32_t width, float magnitude)
{
    float *image = td_rig_image(rig, rows.span);
    for (size_t row = 0; row < count; row++) {
        for (size_t col = 0; col < width; col++)
            image[row * rows.stride + col] = td_rig_uniform(rig, magnitude);
    }
}

td_span td_rig_vector(td_rig *rig, const char *name, td_memory kind, uint32_t count,
                      float magnitude)
{
    td_span span = td_rig_span(rig, name, kind, sizeof(float) * count);
    td_rig_fill(rig, (td_rows){span, count}, 1, count, magnitude);
    return span;
}

static block *block_of(const td_rig *rig, td_span span)
{
    size_t index = 0;
    while (block_at(rig, index)->buffer != span.buffer)
        index++;
    return block_at(rig, index);
}

void *td_rig_image(td_rig *rig, td_span span)
{
    return block_of(rig, span)->image + span.offset / 4;
}

const void *td_rig_result(td_rig *rig, td_span span)
{
    return block_of(rig, span)->result + span.offset / 4;
}

uint32_t td_rig_words(td_rig *rig, const void *words, size_t count)
{
    uint32_t at = (uint32_t)(rig->words.size / 4);
    reserve(rig, &rig->words, 4 * count);
    td_bytes_append(&rig->words, words, 4 * count);
    return at;
}

void td_rig_list(td_rig *rig, uint32_t list, const uint32_t *records, uint32_t count,
                 uint32_t words_each)
{
    uint32_t at = records ? td_rig_words(rig, records, (size_t)count * words_each) : 0;
    ((uint32_t *)rig->words.data)[TD_LIST_AT(list)] = at;
    ((uint32_t *)rig->words.data)[TD_LIST_COUNT(list)] = count;
}

td_program *td_rig_program(td_rig *rig, td_op *ops, size_t count)
{
    for (td_op *op = ops; op < ops + count; op++) {
        if (op->table.buffer)
            continue;
        if (!rig->table.buffer)
            rig->table = td_rig_span(rig, "the step table", TD_MEMORY_DEVICE, 2 * rig->words.size);
        op->table = rig->table;
        op->list = op->list ? op->list : 1;
    }
    td_program *program;
    rig->dev->variants_used = 0;
    reserve(rig, &rig->programs, sizeof(td_program *));
    td_rig_must(rig, td_program_create(rig->dev, ops, count, &program, &rig->outcome->why));
    td_bytes_append(&rig->programs, &program, sizeof(td_program *));
    return program;
}

bool td_rig_misses_variant(const td_rig *rig)
{
    const td_device_info *info = &rig->dev->info;
    td_variant variant = info->tuning.matmul[0] ? info->tuning.matmul[0] - 1 : TD_VARIANT_PORTABLE;
    td_device_info isolated = *info;
    td_variant_isolate(&isolated, variant);
    return td_variant_traits_of(variant)->op != TD_OP_KINDS &&
           memcmp(&isolated.tuning, &info->tuning, sizeof(td_tuning)) == 0 &&
           !(rig->dev->variants_used & TD_VARIANT_BIT(variant));
}

/* Weights are filled once, and the host may not read upload memory. */
static bool is_read_back(const block *b)
{
    return b->kind == TD_MEMORY_DEVICE || b->kind == TD_MEMORY_READBACK;
}

static void make_staging(td_rig *rig)
{
    uint64_t up = GUARD, down = GUARD;
    for (size_t i = 0; i < block_count(rig); i++) {
        const block *b = block_at(rig, i);
        up += b->kind == TD_MEMORY_UPLOAD ? 0 : b->buffer->size;
        down += b->kind == TD_MEMORY_DEVICE ? b->buffer->size : 0;
    }
    tandem_error *err = &rig->outcome->why;
    td_rig_must(rig, td_buffer_create(rig->dev, TD_MEMORY_UPLOAD, up, &rig->upload, err));
    td_rig_must(rig, td_buffer_create(rig->dev, TD_MEMORY_READBACK, down, &rig->readback, err));
}

static td_ticket transfer(td_rig *rig, const td_copy *copies, size_t count, td_ticket after)
{
    td_ticket ticket;
    td_rig_must(rig, td_device_copy(rig->dev, TD_QUEUE_TRANSFER, copies, count, after, &ticket,
                                    &rig->outcome->why));
    return ticket;
}

td_ticket td_rig_upload(td_rig *rig)
{
    if (rig->table.buffer) {
        assert(rig->words.size <= rig->table.size);
        memcpy(td_rig_image(rig, rig->table), rig->words.data, rig->words.size);
    }
    if (!rig->upload)
        make_staging(rig);
    td_copy *copies = td_rig_alloc(rig, block_count(rig), sizeof(*copies));
    size_t count = 0;
    for (size_t i = 0, at = 0; i < block_count(rig); i++) {
        block *b = block_at(rig, i);
        if (b->kind == TD_MEMORY_UPLOAD) {
            memcpy(b->buffer->mapped, b->image, b->buffer->size);
        } else if (b->kind != TD_MEMORY_WEIGHTS || !b->is_uploaded) {
            memcpy((char *)rig->upload->mapped + at, b->image, b->buffer->size);
            copies[count++] = (td_copy){rig->upload, b->buffer, at, 0, b->buffer->size};
            at += b->buffer->size;
        }
        b->is_uploaded = true;
    }
    return transfer(rig, copies, count, td_device_latest(rig->dev, TD_QUEUE_COMPUTE));
}

void td_rig_download(td_rig *rig, td_ticket after)
{
    td_copy *copies = td_rig_alloc(rig, block_count(rig), sizeof(*copies));
    size_t count = 0;
    for (size_t i = 0, at = 0; i < block_count(rig); i++) {
        block *b = block_at(rig, i);
        if (b->kind == TD_MEMORY_DEVICE) {
            copies[count++] = (td_copy){b->buffer, rig->readback, 0, at, b->buffer->size};
            b->result = (uint32_t *)rig->readback->mapped + at / 4;
            at += b->buffer->size;
        } else if (b->kind == TD_MEMORY_READBACK) {
            b->result = b->buffer->mapped;
        }
    }
    td_ticket copied = transfer(rig, copies, count, after);
    td_rig_must(rig, td_device_wait(rig->dev, after, UINT64_MAX, &rig->outcome->why));
    td_rig_must(rig, td_device_wait(rig->dev, copied, UINT64_MAX, &rig->outcome->why));
}

/* Names the word by the last span that starts at or before it, or else by the first. */
static _Noreturn void fail_stray(td_rig *rig, const block *b, size_t word)
{
    const region *regions = (const region *)rig->regions.data, *near = NULL;
    for (const region *r = regions; r < regions + rig->regions.size / sizeof(*r); r++)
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
    td_rig_end(rig, TD_VERDICT_WRONG, "%s: %s is 0x%08" PRIx32 ", not 0x%08" PRIx32 "%s",
               near->name, place, b->result[word], b->image[word],
               b->image[word] == TD_POISON ? "; nothing should write there" : "");
}

void td_rig_compare(td_rig *rig)
{
    const region *regions = (const region *)rig->regions.data;
    for (size_t i = 0; i < block_count(rig); i++) {
        const block *b = block_at(rig, i);
        if (!is_read_back(b))
            continue;
        size_t word = 0;
        for (const region *r = regions; r <= regions + rig->regions.size / sizeof(*r); r++) {
            bool is_end = r == regions + rig->regions.size / sizeof(*r);
            if (!is_end && (r->span.buffer != b->buffer || !r->is_loose))
                continue;
            for (; word < (is_end ? b->buffer->size : r->span.offset) / 4; word++) {
                if (b->result[word] != b->image[word])
                    fail_stray(rig, b, word);
            }
            word += is_end ? 0 : r->span.size / 4;
        }
    }
}

#include "device/arena.h"

/* Larger allocations are more likely to fail in a fragmented heap. */
#define PREFERRED_BUFFER_BYTES TD_GIB

/* A place in a page is named in 32 bits. */
#define MAX_POOL_PAGES (1U << 24)

void td_arena_reserve(td_arena *arena, td_span *span, uint64_t bytes)
{
    *span = (td_span){.size = bytes};
    if (!bytes)
        return;
    arena->bytes += TD_ROUND_UP(bytes, TD_SPAN_ALIGN);
    arena->failed |= !td_bytes_append(&arena->spans, &span, sizeof(td_span *));
}

tandem_status td_arena_reserve_matrix(td_arena *arena, const td_device_info *info,
                                      td_matrix *matrix, tandem_error *err)
{
    matrix->tile_rows = info->tile_rows;
    uint64_t tile_bytes = td_matrix_tile_bytes(matrix);
    uint64_t tiles = (uint64_t)td_matrix_tiles(matrix) * matrix->experts;
    matrix->tiles_per_slice =
        (uint32_t)TD_MIN(tiles, td_matrix_tiles_within(matrix, info->max_binding_bytes));
    if (matrix->tiles_per_slice == 0 || tiles > (uint64_t)matrix->tiles_per_slice * TD_MAX_SLICES)
        return td_fail(err, TANDEM_E_NO_MEMORY, "its %s exceed %u of the device's bindings of %s",
                       td_size(tiles * tile_bytes).text, TD_MAX_SLICES,
                       td_size(info->max_binding_bytes).text);

    for (uint32_t i = 0; i < td_matrix_slices(matrix); i++)
        td_arena_reserve(arena, &matrix->slices[i], td_matrix_slice_bytes(matrix, i));
    return TANDEM_OK;
}

uint32_t td_max_pool_pages(const td_device_info *info, uint64_t page_bytes)
{
    return (uint32_t)TD_MIN(info->max_binding_bytes / page_bytes * TD_MAX_BANKS, MAX_POOL_PAGES);
}

void td_arena_reserve_pages(td_arena *arena, const td_device_info *info, td_pages *pages,
                            uint32_t count, uint64_t page_bytes)
{
    pages->pages_per_bank = (uint32_t)TD_MIN(count, info->max_binding_bytes / page_bytes);
    for (uint32_t i = 0; i < TD_MAX_BANKS; i++) {
        uint32_t in_bank = TD_MIN(count, pages->pages_per_bank);
        td_arena_reserve(arena, &pages->banks[i], in_bank * page_bytes);
        count -= in_bank;
    }
}

tandem_status td_arena_commit(td_arena *arena, td_device *dev, td_memory kind, tandem_error *err)
{
    td_span **spans = (td_span **)arena->spans.data;
    size_t count = arena->spans.size / sizeof(td_span *);
    uint64_t limit = TD_MIN(dev->info.max_buffer_bytes, PREFERRED_BUFFER_BYTES);
    if (arena->failed || !td_bytes_reserve(&arena->buffers, count * sizeof(td_buffer *)))
        return td_fail_no_memory(err);

    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t bytes = 0;
        for (; end < count; end++) {
            uint64_t size = TD_ROUND_UP(spans[end]->size, TD_SPAN_ALIGN);
            if (bytes && bytes + size > limit)
                break;
            spans[end]->offset = bytes;
            bytes += size;
        }
        td_buffer *buffer;
        TD_TRY(td_buffer_create(dev, kind, bytes, &buffer, err));
        td_bytes_append(&arena->buffers, &buffer, sizeof(td_buffer *));
        for (size_t i = first; i < end; i++)
            spans[i]->buffer = buffer;
    }
    td_bytes_free(&arena->spans);
    return TANDEM_OK;
}

void td_arena_destroy(td_arena *arena)
{
    td_buffer **buffers = (td_buffer **)arena->buffers.data;
    for (size_t i = 0; i < arena->buffers.size / sizeof(td_buffer *); i++)
        td_buffer_destroy(buffers[i]);
    td_bytes_free(&arena->buffers);
    td_bytes_free(&arena->spans);
    *arena = (td_arena){0};
}

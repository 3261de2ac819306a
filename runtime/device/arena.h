/* Many spans in few buffers: drivers limit the number of allocations. Spans are reserved first
 * and placed together, so that the bytes are known before any is allocated and none is spare. */
#ifndef TD_DEVICE_ARENA_H
#define TD_DEVICE_ARENA_H

#include "base/alloc.h"
#include "device/device.h"

/* Zero is the empty arena. */
typedef struct td_arena {
    uint64_t bytes;   /* reserved so far, alignment included */
    td_bytes spans;   /* td_span * */
    td_bytes buffers; /* td_buffer * */
    bool failed;      /* a reservation ran out of memory; td_arena_commit() reports it */
} td_arena;

/* `span` must stay where it is until td_arena_commit() fills it. 0 bytes leave it absent. */
void td_arena_reserve(td_arena *arena, td_span *span, uint64_t bytes);

/* Sets the tiling of a matrix whose layout and shape are filled in, and reserves its slices. */
tandem_status td_arena_reserve_matrix(td_arena *arena, const td_device_info *info,
                                      td_matrix *matrix, tandem_error *err);

/* Reserves the banks of one layer of a pool of at most td_max_pool_pages() pages. */
void td_arena_reserve_pages(td_arena *arena, const td_device_info *info, td_pages *pages,
                            uint32_t count, uint64_t page_bytes);
uint32_t td_max_pool_pages(const td_device_info *info, uint64_t page_bytes);

tandem_status td_arena_commit(td_arena *arena, td_device *dev, td_memory kind, tandem_error *err);
void td_arena_destroy(td_arena *arena);

#endif

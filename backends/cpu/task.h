/* One op being run: its list resolved, and the means to spread it over the team. */
#ifndef TD_CPU_TASK_H
#define TD_CPU_TASK_H

#include <string.h>

#include "cpu/kernels.h"
#include "cpu/reading.h"
#include "cpu/team.h"
#include "device/device.h"

typedef struct td_task {
    const td_op *op;
    const uint32_t *table, *records;
    uint32_t rows; /* the list's length; at least 1 */
    td_team *team;
    td_reader *reader;
    td_isa isa;
} td_task;

void td_run_matmul(const td_task *task);
void td_run_attention(const td_task *task);
void td_run_elementwise(const td_task *task);
void td_run_conv(const td_task *task);
void td_run_delta_rule(const td_task *task);
void td_run_rows(const td_task *task); /* every other op */

void td_route_row(const td_task *task, size_t row);

/* Every CPU buffer is mapped. */
static inline float *td_row(td_rows rows, size_t index)
{
    return (float *)td_span_mapped(rows.span) + index * rows.stride;
}

static inline const uint8_t *td_tile(const td_matrix *matrix, uint32_t tile, size_t tile_bytes)
{
    const uint8_t *slice = td_span_mapped(matrix->slices[tile / matrix->tiles_per_slice]);
    return slice + td_layout_book_bytes(&matrix->layout) +
           tile % matrix->tiles_per_slice * tile_bytes;
}

static inline uint32_t *td_page_head(const td_pages *pages, td_heads heads, uint32_t page,
                                     size_t kv_head)
{
    uint32_t *bank = td_span_mapped(pages->banks[page / pages->pages_per_bank]);
    size_t head = (size_t)(page % pages->pages_per_bank) * heads.kv_count + kv_head;
    return bank + head * TD_HEAD_WORDS(heads.kv_type, (size_t)heads.dim);
}

#endif

/* A *batch* is the texts that go through the network together. Their rows lie end to end, without
 * padding, and each text has pages of its own for its keys and values. */
#ifndef TD_EMBED_BATCH_H
#define TD_EMBED_BATCH_H

#include "embed/texts.h"
#include "layout/table.h"

#define TD_MAX_BATCH_TEXTS 128U

typedef struct td_batch_row {
    const td_text *text;
    uint32_t position;
    uint32_t first_page; /* of its text; the others follow */
    bool is_pooled;
} td_batch_row;

typedef struct td_batch {
    const td_spec *spec;
    td_pooling pooling;
    const td_texts *texts;
    uint32_t text_count, row_count, page_count;
    td_batch_row *rows;
} td_batch;

/* The most pages that a batch of so many rows has. */
static inline uint32_t td_batch_pages(uint32_t rows)
{
    return rows / TD_PAGE_TOKENS + TD_MAX_BATCH_TEXTS;
}

/* Takes texts from `first` on, and before `end`, while they fit in `most_rows`; but at least one.
 */
void td_batch_fill(td_batch *batch, const td_texts *texts, size_t first, size_t end,
                   uint32_t most_rows);

/* Writes the table for the batch's rows [first, end), which are numbered from 0 there. */
void td_batch_write(const td_batch *batch, uint32_t first, uint32_t end, td_table *table);
uint64_t td_batch_table_bytes(const td_spec *spec, uint32_t table_rows, uint32_t batch_rows);

#endif

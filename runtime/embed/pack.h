/* A *pack* is the texts that go through the network together. Their rows lie end to end, without
 * padding, and each text has pages of its own for its keys and values. */
#ifndef TD_EMBED_PACK_H
#define TD_EMBED_PACK_H

#include "embed/texts.h"
#include "layout/table.h"

#define TD_MAX_PACK_TEXTS 128U

typedef struct td_pack_row {
    const td_text *text;
    uint32_t position;
    uint32_t first_page; /* of its text; the others follow */
    bool is_pooled;
} td_pack_row;

typedef struct td_pack {
    const td_spec *spec;
    td_pooling pooling;
    const td_texts *texts;
    uint32_t text_count, row_count, page_count;
    td_pack_row *rows;
} td_pack;

/* The most pages that a pack of so many rows has. */
static inline uint32_t td_pack_pages(uint32_t rows)
{
    return rows / TD_PAGE_TOKENS + TD_MAX_PACK_TEXTS;
}

/* Takes texts from `first` on, and before `end`, while they fit in `most_rows`; but at least one.
 */
void td_pack_fill(td_pack *pack, const td_texts *texts, size_t first, size_t end,
                  uint32_t most_rows);

/* Writes the table for the pack's rows [first, end), which are numbered from 0 there. */
void td_pack_write(const td_pack *pack, uint32_t first, uint32_t end, td_table *table);
uint64_t td_pack_table_bytes(const td_spec *spec, uint32_t table_rows, uint32_t pack_rows);

#endif

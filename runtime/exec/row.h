/* One token on its way through the model, and what each pool holds of its context. */
#ifndef TD_EXEC_ROW_H
#define TD_EXEC_ROW_H

#include "exec/sequence.h"
#include "layout/table.h"

/* What one pool holds of a row's context, as a KV record (abi/table.h) needs it. */
typedef struct td_view {
    uint32_t append; /* the place in the pool for its own K and V; TD_NONE if that is the other */
    uint32_t begin, end; /* the tokens that it sees, counted along the pages that this pool holds */
} td_view;

typedef struct td_row {
    td_sequence *sequence;
    uint32_t position;
    uint32_t hand_off;             /* its row in the buffers that the CPU sees */
    uint32_t last_index;           /* its row in the last stage, where the head finds it */
    uint32_t from_state, to_state; /* of its entry, as a state record has them (abi/table.h) */
    td_view views[TD_MAX_GROUPS][TD_TIERS];

    /* The start of the host pool's part, which the device attends to. `views` has the rest. */
    td_view streamed[TD_MAX_GROUPS];
} td_row;

static inline bool td_row_sees(const td_row *row, uint32_t group, td_tier tier)
{
    return row->views[group][tier].end > row->views[group][tier].begin;
}

static inline bool td_host_attends(const td_row *row, uint32_t group)
{
    return td_row_sees(row, group, TD_TIER_HOST);
}

/* Describes the rows of `count` tokens from `position` on, which are the request's latest. */
void td_rows_describe(const td_spec *spec, td_sequence *sequence, uint32_t position, uint32_t count,
                      td_row *rows);

/* Leaves the oldest `share` of the host pages before those rows to the device. It must be under 1
 * if they append on the host, and then no page that the CPU writes is among those. */
void td_rows_stream(const td_spec *spec, double share, td_row *rows, uint32_t count);

/* Writes the numbers of the pages that a tier holds, oldest first, and returns how many. */
uint32_t td_pages_list(const td_page_table *pages, td_tier tier, uint32_t *out);

void td_row_add_embed(const td_row *row, td_table *table);

/* For `count` rows of one request, which start with `first` and have the places from `index` on. */
void td_rows_add_state(const td_row *first, uint32_t index, uint32_t count, td_table *table);

/* The number of rows from `first` on, and before `end`, that are of one request. */
uint32_t td_rows_run(const td_row *first, const td_row *end);

#endif

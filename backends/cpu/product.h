/* A MATMUL in hand, which matmul.c deals out in items, and tiles.c and panels.c compute. An *item*
 * is a run of one part's tiles, times one *group*: output rows that use the same weights. */
#ifndef TD_CPU_PRODUCT_H
#define TD_CPU_PRODUCT_H

#include "cpu/task.h"

/* A group's inputs stay in the L2 cache while the panels pass, and repay their widening. */
#define TD_GROUP_ROWS (12 * TD_CPU_PANEL_STEP)

typedef struct td_cpu_part {
    const td_matrix *matrix;
    const float *bias;
    td_product kernels;
    bool takes_rounded; /* inputs, from the scratch */
    uint32_t first_col; /* of the output */
    uint32_t tiles;
    uint32_t stride; /* tiles from one stream to the next; items cover the first stream's */
    uint32_t tiles_per_item, items;
    size_t tile_bytes, ahead; /* as in td_cpu_tile */
} td_cpu_part;

/* Places [begin, end) of the order. */
typedef struct td_cpu_group {
    uint32_t expert, begin, end;
} td_cpu_group;

typedef struct td_cpu_product {
    const td_op *op;
    const td_kernels *kernels;
    td_cpu_part parts[TD_MAX_PARTS];
    uint32_t inputs, outputs; /* rows */
    uint32_t items;           /* that cover all the parts once */

    /* Inputs are rounded in one way at most: to int8, of which `span` share a scale, or to BF16. */
    uint32_t span;
    const td_bf16_kernels *bf16;
    size_t rounded_row_bytes;

    /* The window's rows from `first_row` on, expert by expert, so that each one's weights come from
     * memory once. */
    uint32_t first_row, group_count;
    const uint16_t *order; /* NULL without experts */
    const td_cpu_group *groups;
} td_cpu_product;

/* Both compute tiles [first, end) of a part, or of a gate's two. Panels must be whole. */
void td_multiply_tiles(const td_cpu_product *j, const td_cpu_part *p, td_cpu_group group,
                       uint32_t first, uint32_t end);
void td_multiply_panels(const td_cpu_product *j, const td_cpu_part *p, td_cpu_group group,
                        uint32_t first, uint32_t end);

/* first[i] becomes the op's gate of first[i] and second[i]. */
void td_gate_sums(const td_cpu_product *j, float *first, float *second, size_t count);

static inline uint32_t td_output_at(const td_cpu_product *j, uint32_t place)
{
    return j->first_row + (j->order ? j->order[place] : place);
}

static inline void *td_rounded_row(const td_cpu_product *j, size_t row)
{
    return (char *)td_span_mapped(j->op->scratch) + row * j->rounded_row_bytes;
}

static inline const void *td_input_at(const td_cpu_product *j, const td_cpu_part *p, uint32_t place)
{
    const uint32_t row = td_output_at(j, place) / (j->outputs / j->inputs);
    return p->takes_rounded ? td_rounded_row(j, row) : td_row(j->op->in, row);
}

/* These two take `width` sums, for the matrix's rows from `first` on, less those past its end. */
static inline void td_add_bias(const td_cpu_part *p, uint32_t expert, uint32_t first, size_t width,
                               float *restrict sums)
{
    const float *restrict bias = p->bias + (size_t)expert * p->matrix->rows + first;
    const size_t count = TD_MIN(width, p->matrix->rows - first);
    if (count == width) { /* a constant, so that the loop is in vectors */
        for (size_t i = 0; i < width; i++)
            sums[i] += bias[i];
        return;
    }
    for (size_t i = 0; i < count; i++)
        sums[i] += bias[i];
}

static inline void td_store_sums(const td_cpu_product *j, const td_cpu_part *p, uint32_t place,
                                 uint32_t first, size_t width, const float *sums)
{
    float *out = td_row(j->op->out, td_output_at(j, place)) + p->first_col + first;
    if (first + width <= p->matrix->rows)
        memcpy(out, sums, width * sizeof(float)); /* needs no call */
    else
        memcpy(out, sums, (p->matrix->rows - first) * sizeof(float));
}

#endif

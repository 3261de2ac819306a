/* Random weights in any format, and their values as the file format defines them. */
#ifndef TD_REFERENCE_MATRIX_H
#define TD_REFERENCE_MATRIX_H

#include "quant/format.h"
#include "reference/fixture.h"

/* `count` weights of up to about `magnitude`, as a file holds them. Every bit is random. */
uint8_t *td_random_weights(td_fixture *fixture, const td_format *format, size_t count,
                           float magnitude);

/* Sets each block's dmin so that its weights sum to 0, much as trained ones do. Else all of a row's
 * would share a sign, and a network of them would magnify some tokens' errors tenfold. */
void td_centre_weights(const td_format *format, uint8_t *file, size_t count);

/* Blocks that are all the byte `fill`, but for their d and dmin. */
uint8_t *td_uniform_weights(td_fixture *fixture, const td_format *format, size_t count,
                            uint8_t fill);

/* Every td_matrix that an op names before a judge is the start of one of these. */
typedef struct td_known_matrix {
    td_matrix matrix;
    const float *values;

    /* In place of `values`, for a matrix too large to judge whole: the weights of each row that is
     * to be judged, and else NULL. Both parts of a gate have the same rows. */
    const float *const *rows;
} td_known_matrix;

/* `row` counts over all experts. NULL if it is not to be judged. */
static inline const float *td_known_row(const td_known_matrix *known, size_t row)
{
    return known->rows ? known->rows[row] : known->values + row * known->matrix.cols;
}

typedef struct td_matrix_shape {
    uint32_t rows, cols;
    uint32_t experts;         /* 0: one */
    uint32_t tiles_per_slice; /* 0: as many as a binding holds */
} td_matrix_shape;

/* Without `file`, the weights are random, and sums over inputs of about 1 are about 1. */
const td_known_matrix *td_fixture_matrix(td_fixture *fixture, const td_format *format,
                                         td_matrix_shape shape, const uint8_t *file);

/* Enough for td_fixture_pack(), with a bias. */
uint64_t td_fixture_matrix_bytes(const td_fixture *fixture, const td_format *format,
                                 td_matrix_shape shape);

#endif

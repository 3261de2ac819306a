/* Timing ops at a model's sizes. The data are random, have no image and are not judged. */
#ifndef TD_TUNING_TIMING_H
#define TD_TUNING_TIMING_H

#include "reference/fixture.h"
#include "tuning/needs.h"

/* The least time of several runs, by the device's clock if it has one; and what one run must at
 * least read and multiply. The time is 0 if an isolated variant does not take the ops. */
typedef struct td_timing {
    double ns, bytes, macs;
} td_timing;

/* Each holds several copies of its weights or pages, as a model has layers, so that no run finds
 * them in a card's cache. */
typedef struct td_timed_matmuls td_timed_matmuls;
typedef struct td_timed_attention td_timed_attention;

/* The matrices lose rows, if `max_rows` of them all would take the device too long. */
td_timed_matmuls *td_timed_matmuls_make(td_fixture *fixture, const td_projection *projections,
                                        size_t count, uint32_t max_rows);
td_timing td_time_matmuls(td_fixture *fixture, const td_timed_matmuls *set, uint32_t rows);

/* Steps of up to `max_requests` requests, which each see `context` tokens. */
td_timed_attention *td_timed_attention_make(td_fixture *fixture, td_heads heads, uint32_t context,
                                            uint32_t max_requests, uint32_t max_rows);

/* Some decodes, and one chunk of prefill unless that has no rows. */
td_timing td_time_attention(td_fixture *fixture, const td_timed_attention *set, uint32_t decodes,
                            uint32_t prefill_rows);

/* A large move within device memory, by MOVE_ROWS or else by a copy. Both directions count. */
td_timing td_time_memory(td_fixture *fixture, bool by_kernel);

/* The vendor's GEMM of large square matrices that are f16 already, with nothing around it. The
 * backend must have bare_gemm_create(). */
td_timing td_time_bare_gemm(td_fixture *fixture, uint32_t side);

#endif

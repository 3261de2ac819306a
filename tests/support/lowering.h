/* Lowering one layer of a real model's shape for a made-up card, which takes no driver. */
#ifndef TD_TESTS_LOWERING_H
#define TD_TESTS_LOWERING_H

#include "diagnostics/conform/network.h"
#include "gpu/dispatch.h"

#define TEST_LAYER_MAX_ROWS 512U
#define TEST_LAYER_MOST_DECODES 32U /* a step of more rows is a prompt's */

typedef struct test_layer test_layer;

/* In Q4_K. The second has layers with either mixer. */
conform_shape test_qwen3_30b_a3b_shape(void);
conform_shape test_qwen3_5_27b_shape(td_mixer mixer);

/* The first layer of a model of that shape. */
test_layer *test_layer_open(conform_shape shape);
void test_layer_close(test_layer *layer);

/* A discrete card with every variant, and CUDA's kernels for matrix units. */
td_gpu test_card(uint32_t compute_units);

/* The layer's dispatches for a step of so many rows, for td_free(). The NORM that follows the layer
 * is lowered with it, since a layer's last dispatch may do some of that. Its own is left out. */
td_dispatches test_layer_lower(test_layer *layer, td_gpu card, uint32_t rows);

/* Whether the last lowering left that NORM the adding of the layer's result. */
bool test_layer_leaves_addition(const test_layer *layer);

#endif

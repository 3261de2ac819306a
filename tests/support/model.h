/* A model for tests that need no trained one. */
#ifndef TD_TESTS_MODEL_H
#define TD_TESTS_MODEL_H

#include "diagnostics/conform/network.h"
#include "model/model.h"

/* Writes a GGUF of random weights into memory, and gives its path. It lasts as long as
 * the process. */
const char *test_model_of(conform_shape shape);

/* Writes such a model and opens it, with its own spec if the shape varies that. */
tandem_model *test_open_model(conform_shape shape);

/* One in stories260K's shape: 5 layers of width 64 in F32, 8 heads of 8, and 512 tokens. */
const char *test_model(void);

/* Random F32 weights for any spec, with no file format in between. It lasts as long as
 * the process. */
const td_model *test_model_from(const td_spec *spec);

#endif

/* Driving a runner by hand, on made-up texts for a model of stories260K's shape. */
#ifndef TD_TESTS_DRIVE_H
#define TD_TESTS_DRIVE_H

#include "engine/runner.h"
#include "support/test.h"

#define DRIVE_VOCAB 512U
#define DRIVE_LAYERS 5U
#define DRIVE_MAX_TOKENS 128U

/* Keys and values are rounded to f16, so a last-bit difference before that can grow to 2^-11. */
#define DRIVE_LOGIT_TOLERANCE 0.01

extern td_runner *runner;

/* A small dense model, to be varied and given to test_model_from(). */
td_spec drive_spec(uint32_t layers);

/* Replaces the runner. */
void drive_start(const td_model *model, tandem_engine_params params, const td_override *override);

/* A cmocka teardown. */
int drive_stop(void **state);

/* A request for the logits after `length` tokens of the text numbered `text`. */
td_sequence *drive_request(uint64_t text, uint32_t length);
void drive_tell(td_event_kind kind, td_sequence *sequence);

/* Completes a step and stores its tokens. NULL if there was none. */
const td_plan *drive_step(void);
void drive_until_idle(void);

/* These copy the logits. */
float *drive_logits(const float *logits);
float *drive_alone(td_sequence *sequence);

double drive_distance(const float *a, const float *b);
void drive_expect_same(const float *got, const float *want);

#endif

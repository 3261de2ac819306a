/* Sampling on the host, for requests that need more than SAMPLE does. It uses the device's noise
 * (abi/noise.h), so a filter that removes nothing changes nothing. */
#ifndef TD_ENGINE_SAMPLER_H
#define TD_ENGINE_SAMPLER_H

#include "engine/tally.h"
#include "exec/sequence.h"
#include "tandem/engine.h"

/* Working memory for one vocabulary. */
typedef struct td_sampler td_sampler;

/* NULL if memory runs out. */
td_sampler *td_sampler_create(uint32_t vocab);
void td_sampler_destroy(td_sampler *sampler);

td_sampling td_sampling_of(const tandem_request_params *params);
bool td_sampling_has_penalties(const tandem_request_params *params);
bool td_sampling_needs_host(const tandem_request_params *params);

/* Whether it has a mask, penalties or biases, which a device can apply. */
bool td_sampling_is_steered(const tandem_request_params *params);

/* No fewer than the edits that the next token takes, with `bias_count` biases. */
size_t td_sampling_most_edits(const tandem_request_params *params, const td_tally *tally,
                              size_t bias_count);

/* The penalties and biases for the next token, as edits in the sampler's memory. */
td_steering td_sampler_steer(td_sampler *sampler, const tandem_request_params *params,
                             const td_tally *tally);

/* The `count` likeliest tokens, at most the vocabulary; the lower id wins a tie. */
void td_sampler_logprobs(td_sampler *sampler, const float *logits, uint32_t count,
                         tandem_logprob *out);

/* One token's log-probability. The logits are finite. */
float td_logprob_of(const float *logits, uint32_t vocab, int32_t token);

/* `tally` is read only for penalties. The logits are finite. `allowed` has a bit for
 * each token that may be drawn, or is NULL for all. */
int32_t td_sampler_draw(td_sampler *sampler, const float *logits,
                        const tandem_request_params *params, const uint64_t *allowed,
                        const td_tally *tally, uint64_t key);

#endif

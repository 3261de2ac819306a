/* The executor runs the scheduler's steps on a device, with the CPU attending to host pages. */
#ifndef TD_EXEC_EXEC_H
#define TD_EXEC_EXEC_H

#include "exec/memory.h"
#include "sched/sched.h"

/* Every request in a plan is the first member of one of these. */
typedef struct td_sequence {
    td_sched_request request;
    int32_t *tokens; /* the first `request.known` are read */
    float temperature;
    uint64_t seed;

    /* Set by td_exec_finish() if the step sampled for it. */
    uint32_t sampled;    /* TD_NONE if the logits were not finite */
    const float *logits; /* if it samples on the host; valid until the next submission */
} td_sequence;

static inline td_sequence *td_sequence_of(const td_entry *entry)
{
    return (td_sequence *)entry->request;
}

/* Keys the noise for the token at `position`, so a draw is independent of batch and device. */
static inline uint64_t td_noise_key(uint64_t seed, uint32_t position)
{
    return td_mix_u64(td_mix_u64(seed + 0x9e3779b97f4a7c15U) + position);
}

typedef struct td_exec_counters {
    uint64_t device_only_steps, split_steps;
    uint64_t decode_reads[TD_TIERS]; /* KV of one token in one layer */
    uint64_t pages_moved_to[TD_TIERS];
    uint64_t shared_layers;     /* in which both the device and the CPU attended */
    uint64_t overlapped_layers; /* of those: the device was still at it when the CPU got its rows */
} td_exec_counters;

typedef struct td_exec td_exec;

/* Borrows its arguments. `cpu` is NULL if the shape has no host pages. */
tandem_status td_exec_create(td_weights *const weights[TD_TIERS], const td_exec_memory *memory,
                             const td_kv *kv, td_device *device, td_device *cpu, td_exec **out,
                             tandem_error *err);

/* The devices must be idle. */
void td_exec_destroy(td_exec *exec);

/* Starts a committed step. Without host rows this does not wait for it; with them, it
 * returns once the last layer is handed back to the device. A failure is final. */
tandem_status td_exec_submit(td_exec *exec, const td_plan *step, tandem_error *err);

/* Waits for the oldest step in flight, which is `step`. */
tandem_status td_exec_finish(td_exec *exec, const td_plan *step, tandem_error *err);

const td_exec_counters *td_exec_counters_of(const td_exec *exec);

#endif

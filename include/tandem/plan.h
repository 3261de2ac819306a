/* What a machine has, and where a model would go on it: `tandem devices` and `tandem plan`.
 *
 * The library allocates every struct here, and later versions may add fields at the end of each.
 * That is why lists hold pointers. Texts are for people, and live as long as their struct. */
#ifndef TANDEM_PLAN_H
#define TANDEM_PLAN_H

#include "tandem/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tandem_device_kind {
    TANDEM_DEVICE_CPU = 0,
    TANDEM_DEVICE_SOFTWARE = 1, /* a GPU interface that the CPU implements */
    TANDEM_DEVICE_INTEGRATED = 2,
    TANDEM_DEVICE_DISCRETE = 3, /* the only kind whose memory is not host RAM */
} tandem_device_kind;

typedef struct tandem_device {
    const char *id; /* for tandem_engine_params.device, such as "vulkan:0" */
    const char *name, *driver;
    tandem_device_kind kind;
    uint64_t free_bytes;
} tandem_device;

/* A card that two backends can use is listed by both. */
typedef struct tandem_backend {
    const char *name; /* "cpu", "cuda", "vulkan" or "opencl" */
    const tandem_device *const *devices;
    size_t device_count;
    const char *why_none; /* NULL if it has a device */
} tandem_backend;

typedef struct tandem_devices {
    const tandem_backend *const *backends; /* the CPU first */
    size_t backend_count;
    const char *automatic; /* the id that "auto" takes, unless a profile finds another faster */
} tandem_devices;

/* Loads the drivers that are there; a missing one is no failure. Callable from any thread. */
TANDEM_API tandem_status tandem_devices_list(tandem_devices **out, tandem_error *err);

/* Takes NULL. */
TANDEM_API void tandem_devices_free(tandem_devices *devices);

/* One device's part in a plan. */
typedef struct tandem_plan_device {
    const tandem_device *device;

    const char *runs; /* such as "the embedding, layers 0-3" */
    bool is_idle;     /* it runs no part of the model */
    uint32_t first_layer, layers;
    uint32_t expert_layers; /* whose experts it holds */
    bool has_embedding, has_output;

    uint64_t weight_bytes, kv_bytes, state_bytes, scratch_bytes, drafter_bytes;
    uint64_t total_bytes; /* the CPU's include the host pool, staging, and GPUs that use RAM */
    uint64_t limit_bytes;
    const char *limited_by;
} tandem_plan_device;

/* The layers that attend with one window and RoPE, and so share KV pools. */
typedef struct tandem_plan_group {
    uint32_t layers;
    uint32_t window; /* tokens; 0: none */
    uint32_t device_kv_tokens, host_kv_tokens;
} tandem_plan_group;

/* Of the recurrent layers. A request takes one state, and so does a snapshot. */
typedef struct tandem_plan_states {
    uint32_t layers;
    uint64_t bytes_each;
    uint32_t on_device, on_host;
} tandem_plan_states;

/* The CPU's experts that a GPU keeps copies of; see docs/expert-cache.md. */
typedef struct tandem_plan_expert_cache {
    uint32_t layers, experts;
    uint64_t bytes, least_bytes; /* with the KV pools empty, and full */
    double cached_share;         /* of the CPU's experts */
    double hit_share;            /* of decode's picks, at most */
} tandem_plan_expert_cache;

typedef struct tandem_plan_drafter {
    const char *description; /* such as "the MTP head, on cuda:0" */
    const char *device;
    bool is_mtp_head;
    uint64_t weight_bytes, kv_bytes, state_bytes, scratch_bytes, staging_bytes;
    uint32_t kv_tokens, context, max_running;
} tandem_plan_drafter;

/* Predicted, for one short request. */
typedef struct tandem_plan_speed {
    double prefill_tokens_per_s, decode_tokens_per_s;
    double hybrid_bound; /* the most that a host pool could multiply throughput by */
} tandem_plan_speed;

typedef struct tandem_plan {
    const char *device; /* the ids of those that run the model, such as "cuda:0,cpu" */
    const char *why_device, *why_host_pool;
    const char *why_cpu_weights;              /* NULL unless the CPU has some beside a GPU */
    const tandem_plan_device *const *devices; /* the GPUs, then the CPU */
    size_t device_count;

    uint64_t device_bytes, host_bytes;     /* in all; without a GPU they are equal */
    uint64_t host_kv_bytes, staging_bytes; /* parts of host_bytes */

    const char *kv_type;
    uint32_t device_kv_tokens, host_kv_tokens; /* of the group that has the most */
    bool has_host_pool;
    const tandem_plan_group *const *groups;
    size_t group_count;

    uint32_t context; /* less than was asked for if the pools are too small */
    uint32_t max_running, max_rows;

    /* In a step of `stream_rows` or more, so much of the CPU's weights goes to the GPU; 0: never.
     */
    uint32_t stream_rows;
    uint64_t streamed_bytes;

    /* Each is NULL if there is none. The speed needs a profile, which an engine or `tandem profile`
     * stores. */
    const tandem_plan_states *states;
    const tandem_plan_expert_cache *expert_cache;
    const tandem_plan_drafter *drafter;
    const tandem_plan_speed *speed;
} tandem_plan;

/* Settles what tandem_engine_create() would with the memory that is free now, and fails as that
 * would if the model does not fit, or does not generate text. It loads no weights and measures
 * nothing, so without a stored profile "auto" may later take another device.
 *
 * `model` may be from tandem_model_open_headers(), and need not outlive the plan. `params` may be
 * NULL; its `log` gets the warnings. Callable from any thread. */
TANDEM_API tandem_status tandem_plan_create(const tandem_model *model,
                                            const tandem_engine_params *params, tandem_plan **out,
                                            tandem_error *err);

/* Takes NULL. */
TANDEM_API void tandem_plan_destroy(tandem_plan *plan);

#ifdef __cplusplus
}
#endif
#endif

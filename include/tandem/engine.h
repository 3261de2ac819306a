/* An engine holds a model's weights on a device and generates for many requests at once, on
 * threads of its own.
 *
 * Structs that start with `size` only ever grow at the end. Set `size` to the struct's sizeof;
 * zero is the default of every other field. */
#ifndef TANDEM_ENGINE_H
#define TANDEM_ENGINE_H

#include "tandem/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tandem_engine tandem_engine;
typedef uint64_t tandem_request_id;
struct tandem_reply_rules; /* of tandem/chat.h */
struct tandem_hardware;    /* of tandem/hardware.h */

typedef enum tandem_log_level {
    TANDEM_LOG_INFO = 0,
    TANDEM_LOG_WARNING = 1,
} tandem_log_level;

typedef void tandem_log_fn(void *user, tandem_log_level level, const char *message);

/* `loaded` is the share of the weights so far, from 0 to 1. It stays 0 while devices are checked
 * and measured. Return false to cancel. */
typedef bool tandem_progress_fn(void *user, double loaded);

#define TANDEM_NO_GAP_LIMIT UINT32_MAX

typedef struct tandem_engine_params {
    size_t size;

    /* "auto", "cpu", "vulkan", "cuda:1", or a list with commas. */
    const char *device;

    /* "auto", "device-only", "split", "pipeline", "stride:K", "overlap" or "apex". */
    const char *schedule;

    uint32_t threads;             /* CPU workers; 0: one for each core that the process may use */
    uint32_t context;             /* tokens per request, prompt included; 0: the model's figure */
    uint32_t max_running;         /* most requests in a step; 0: 256, or 64 on the CPU */
    uint64_t device_memory_bytes; /* budgets for weights, scratch and KV; 0: what is free */
    uint64_t host_memory_bytes;
    uint64_t device_kv_tokens; /* pool sizes, rounded up to whole pages; 0: from the budgets */
    uint64_t host_kv_tokens;

    /* These are called only inside tandem_engine_create(), on its thread. */
    tandem_log_fn *log;
    void *log_user;
    tandem_progress_fn *progress;
    void *progress_user;

    uint32_t max_token_gap_ms; /* the longest that steps are planned for; 0: 500 */
    const char *kv_type;       /* "f16" or "q8_0" */
    const char *quantize;      /* "q8_0" or "q4_0": converts 16- and 32-bit weights at load */
    const char *profile_path;  /* costs to use; NULL: those in the cache, measured if need be */
    const char *trace_path;    /* a Chrome trace, complete once the engine is destroyed */

    /* Where drafts come from (docs/drafts.md): "auto", "none", "lookup", "mtp", or the path of a
     * smaller model with the same vocabulary. They change a reply's speed, and not its tokens. */
    const char *draft;
    const char *draft_device; /* for such a model: "auto", or one device as in `device` */

    /* A folder that keeps prefixes across restarts (docs/prompt-cache.md); NULL: none. It is made
     * if need be, and other engines and processes may share it. What it holds gives away the texts
     * of prompts and replies. */
    const char *prompt_cache;
    uint64_t prompt_cache_bytes; /* the most that it holds, of all models together; 0: 10 GiB */

    /* The workers, devices and budgets to share with others, which must outlive the engine. NULL:
     * it has its own. */
    struct tandem_hardware *hardware;
} tandem_engine_params;

/* Loads the weights. `model` must outlive the engine; `params` may be NULL. A process may have
 * any number of engines. */
TANDEM_API tandem_status tandem_engine_create(const tandem_model *model,
                                              const tandem_engine_params *params,
                                              tandem_engine **out, tandem_error *err);

/* Drops every request, writes what the prompt cache still lacks, and waits for the device. No other
 * call may be in progress. Takes NULL. */
TANDEM_API void tandem_engine_destroy(tandem_engine *engine);

#define TANDEM_MAX_LOGPROBS 256
#define TANDEM_MAX_STOPS 1024
#define TANDEM_MAX_STOP_BYTES 1024

typedef struct tandem_logit_bias {
    int32_t token;
    float bias;
} tandem_logit_bias;

/* Everything that it points to is copied before tandem_engine_submit() returns. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows only at its end */
typedef struct tandem_request_params {
    size_t size;
    const int32_t *prompt;
    size_t prompt_len;
    uint32_t max_tokens; /* 0: until the context is full */
    bool ignore_eos;
    const char *const *stop; /* texts that end the request; no part of the match is delivered */
    size_t stop_count;
    uint32_t logprobs; /* how many of the likeliest tokens each event lists */

    /* Applied in this order. */
    float repetition_penalty; /* on tokens of the prompt and the output; 0 or 1: none */
    float presence_penalty;   /* on tokens of the output */
    float frequency_penalty;
    const tandem_logit_bias *logit_bias;
    size_t logit_bias_count;
    float temperature; /* 0: always the likeliest token */
    uint32_t top_k;    /* 0: all */
    float top_p;       /* 0 or 1: all */
    float min_p;
    uint64_t seed;

    void *user; /* handed back in each event */

    /* Scores the prompt's tokens from this index on, each given those before it; 0: none. */
    uint32_t prompt_logprobs_from;

    /* JSON that the reply must follow, such as {"schema": {"type": "object"}}; see
     * docs/grammars.md. It rules tokens out after the biases. The request stops once nothing can
     * follow. */
    const char *grammar;

    /* Requests share cached prefixes only if their salts are equal. Give one to each client that
     * must not learn, from timing or reused_prompt_tokens, what others have sent. NULL is "". */
    const char *prefix_salt;

    /* Tokens that end the request, also with `ignore_eos`. Their text is not delivered. Like a
     * stop text, one counts only where the grammar lets the reply end. */
    const int32_t *stop_tokens;
    size_t stop_token_count;

    /* With these, events set reasoning and calls apart from the answer, and stop texts apply to the
     * answer alone. They bring their own grammar, so leave `grammar` NULL. */
    const struct tandem_reply_rules *reply_rules;

    /* With `reply_rules`: tokens of reasoning, after which it is closed for the model; 0: any. */
    uint32_t reasoning_budget;

    /* How many of the prompt's tokens later requests are likely to start with, such as a system
     * prompt's; 0: not known. Models with windows or recurrent layers then keep a snapshot there.
     */
    size_t shared_prompt_len;

    /* Requests with the same number take their turns as one, so that the many replies of one client
     * do not keep others waiting; see docs/fairness.md. 0: it stands alone. */
    uint64_t cohort;

    uint32_t min_tokens;        /* no token or text ends the reply before it has so many */
    uint32_t repetition_window; /* the last tokens that repetition_penalty looks at; 0: all */

    /* DRY, a further penalty. A token that would go on with a repeat of n tokens loses
     * multiplier * base ^ (n - allowed_length), if n is at least that length. */
    float dry_multiplier;            /* 0: none */
    float dry_base;                  /* 0: 1.75 */
    uint32_t dry_allowed_length;     /* 0: 2 */
    uint32_t dry_window;             /* the last tokens that are searched; 0: all */
    const char *const *dry_breakers; /* a token that has one ends a repeat; NULL: \n : " and * */
    size_t dry_breaker_count;

    /* Filters that follow min_p, in this order; 0: off. They keep the logits within so many
     * standard deviations of the largest; keep that mass of the tokens whose surprise is nearest
     * the entropy; and, in that share of the draws, drop all but the least likely of the tokens
     * whose probability reaches the threshold. */
    float top_n_sigma;
    float typical_p;
    float xtc_probability;
    float xtc_threshold; /* 0: 0.1 */
} tandem_request_params;

/* Sets those of temperature, top_k, top_p, min_p and repetition_penalty that the model's files
 * suggest, and leaves the others. TANDEM_E_FORMAT, changing nothing, if one is out of range. */
TANDEM_API tandem_status tandem_model_sampling(const tandem_model *model,
                                               tandem_request_params *params, tandem_error *err);

/* Queues a request; its tokens arrive through tandem_engine_poll().
 *
 * Callable from any thread. Never waits for a device, but looks the prompt up in any prompt cache.
 * On failure nothing is queued and *out_id is 0. TANDEM_E_INVALID: a field is out of range, or the
 * prompt is empty or fills the context. After a device has failed, every call returns that failure.
 */
TANDEM_API tandem_status tandem_engine_submit(tandem_engine *engine,
                                              const tandem_request_params *params,
                                              tandem_request_id *out_id, tandem_error *err);

/* Ends a request soon, with TANDEM_FINISH_CANCELLED unless it finishes first. Callable from any
 * thread; an id that is unknown or has ended is ignored. */
TANDEM_API void tandem_engine_cancel(tandem_engine *engine, tandem_request_id id);

typedef enum tandem_finish {
    TANDEM_FINISH_NONE = 0,   /* more events follow */
    TANDEM_FINISH_STOP = 1,   /* an end-of-text token, a stop text or token, or the grammar's end */
    TANDEM_FINISH_LENGTH = 2, /* max_tokens, or the context is full */
    TANDEM_FINISH_CANCELLED = 3,
    TANDEM_FINISH_ERROR = 4,
} tandem_finish;

typedef struct tandem_logprob {
    int32_t token;
    float logprob; /* of the model's own distribution: before penalties, bias and temperature */
} tandem_logprob;

/* More of a call of a tool. A call's `arguments` join up to a JSON object, which is whole if the
 * request ends with TANDEM_FINISH_STOP. */
typedef struct tandem_call_delta {
    uint32_t index;        /* of the call in its reply */
    const char *name;      /* the tool's, in the call's first delta; else NULL */
    const char *arguments; /* whole UTF-8 characters, then a NUL; may be empty */
    size_t arguments_len;
} tandem_call_delta;

/* Every request gives one event a token, in order, and exactly one event with `finish` set. */
typedef struct tandem_event {
    tandem_request_id request;
    void *user;
    int32_t token;    /* -1 if the request ends without one */
    const char *text; /* whole UTF-8 characters, then a NUL; may be empty */
    size_t text_len;
    const tandem_logprob *logprobs; /* likeliest first */
    uint32_t logprob_count;
    tandem_finish finish;
    const tandem_error *error; /* with TANDEM_FINISH_ERROR, else NULL */

    uint32_t reused_prompt_tokens; /* whose KV an earlier request left, and were not computed */

    /* Only with a request's first token. For each token that was scored, 1 + logprob_count items:
     * the prompt's own token, then the likeliest ones in its place. */
    const tandem_logprob *prompt_logprobs;
    size_t prompt_logprob_count; /* of tokens */

    float logprob; /* of `token`, if the request asks for any */

    const char *stop; /* the stop text that has ended the request, or NULL */

    /* With reply rules, `text` is more of the answer. In the reply, more `reasoning` comes before
     * it, as does the rest of a call that has begun; new `calls` come after. What may yet turn out
     * to be a delimiter waits for a later event. */
    const char *reasoning; /* as `text` is */
    size_t reasoning_len;
    const tandem_call_delta *calls;
    size_t call_count;
    uint32_t reasoning_tokens; /* so far */
} tandem_event;

/* Takes the next event, which stays valid until the next call. Any thread may, one at a time.
 *
 * Waits up to `timeout_ms` (negative: without limit), then returns TANDEM_E_TIMEOUT.
 * TANDEM_E_NO_MEMORY means that events were lost and the engine has stopped. */
TANDEM_API tandem_status tandem_engine_poll(tandem_engine *engine, int timeout_ms,
                                            const tandem_event **out, tandem_error *err);

/* A descriptor for poll(2) and event loops. It is readable from when an event arrives until
 * tandem_engine_poll() has returned TANDEM_E_TIMEOUT. Never read or close it: it is
 * the engine's. */
TANDEM_API tandem_status tandem_engine_descriptor(tandem_engine *engine, int *out,
                                                  tandem_error *err);

typedef struct tandem_percentiles {
    double p50, p99, max; /* the first two to within 2% */
} tandem_percentiles;

/* In pages, of 16 tokens in the layers that share a window. */
typedef struct tandem_pool_stats {
    uint64_t capacity, in_use;
    uint64_t cached; /* kept for reuse, but free to be taken; not counted as in use */
} tandem_pool_stats;

/* Totals since the engine was created, and how it stands. docs/command-line.md defines them. */
typedef struct tandem_stats {
    size_t size;
    const char *device; /* such as "vulkan:0"; lives as long as the engine */
    uint64_t requests, prompt_tokens, generated_tokens, preemptions;
    double tokens_per_s, steady_tokens_per_s;
    tandem_percentiles first_token_ms, token_gap_ms;
    double host_attention_share, host_overlap_share;
    uint64_t device_only_steps, split_steps;
    uint64_t pages_to_host, pages_to_device, pages_in_use;
    uint64_t device_bytes_peak, host_bytes_peak;
    uint64_t pipeline_steps, stride_steps, overlap_steps;
    double prediction_error; /* negative if no step was predicted */
    uint64_t reused_prompt_tokens;
    uint32_t context_tokens; /* the most that one request may hold, prompt and reply */
    uint32_t waiting_requests, running_requests;
    tandem_status failure; /* why the engine has stopped, or TANDEM_OK */
    tandem_pool_stats device_pool, host_pool;
    uint64_t grammar_bytes; /* of the requests' compiled grammars; equal ones count once */
    uint64_t drafted_tokens, accepted_tokens;

    /* Sent from host memory to a GPU, so that it could compute with them there. */
    uint64_t streamed_weight_bytes, streamed_kv_bytes;
    double expert_hit_share; /* negative without an expert cache */

    /* All zero without a prompt cache; docs/prompt-cache.md defines them. */
    uint64_t prompt_cache_read_tokens, prompt_cache_declined_tokens;
    uint64_t prompt_cache_read_bytes, prompt_cache_written_bytes, prompt_cache_held_bytes;
    uint64_t prompt_cache_damaged_entries, prompt_cache_failed_writes;
    uint64_t prompt_cache_unwritten_prefixes;
} tandem_stats;

/* The host memory that this process can still take: the least that free RAM, its cgroups and its
 * resource limits allow. */
TANDEM_API uint64_t tandem_host_memory_free(void);

/* Fills the first `stats->size` bytes. Callable from any thread. */
TANDEM_API void tandem_engine_stats(tandem_engine *engine, tandem_stats *stats);

#ifdef __cplusplus
}
#endif
#endif

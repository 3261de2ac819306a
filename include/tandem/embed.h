/* An embedder holds an embedding model's weights on a device, and turns texts into vectors. With a
 * cross-encoder's, it scores how well documents answer a query. See docs/retrieval.md.
 *
 * Structs that start with `size` only ever grow at the end. Set `size` to the struct's sizeof;
 * zero is the default of every other field. */
#ifndef TANDEM_EMBED_H
#define TANDEM_EMBED_H

#include "tandem/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tandem_embedder tandem_embedder;

typedef enum tandem_task {
    TANDEM_TASK_GENERATE = 0, /* for an engine */
    TANDEM_TASK_EMBED = 1,    /* this and the next are for an embedder */
    TANDEM_TASK_RERANK = 2,
} tandem_task;

/* What the model's files say that it is for. */
TANDEM_API tandem_task tandem_model_task(const tandem_model *model);

/* Loads the weights. Of `params`, which may be NULL, it uses those that choose the device, the
 * threads, the budgets, the context and the quantisation, and the log and progress functions.
 * `model` must outlive the embedder. */
TANDEM_API tandem_status tandem_embedder_create(const tandem_model *model,
                                                const tandem_engine_params *params,
                                                tandem_embedder **out, tandem_error *err);

/* No other call may be in progress. Takes NULL. */
TANDEM_API void tandem_embedder_destroy(tandem_embedder *embedder);

/* UTF-8 text; or, if `text` is NULL, tokens, which are taken as they are. */
typedef struct tandem_passage {
    const char *text;
    size_t text_len;
    const int32_t *tokens;
    size_t token_count;
} tandem_passage;

typedef struct tandem_embed_params {
    size_t size;
    const tandem_passage *passages; /* to embed; or the documents to score, which must be text */
    size_t count;
    tandem_passage query; /* only to rerank */

    /* One of the model's prompts, such as "query", to put before each text. NULL: its default. */
    const char *prompt_name;

    bool truncate;       /* cuts a passage that is over the limit, which is otherwise an error */
    uint32_t dimensions; /* keeps only the first so many, before any normalising; 0: all */

    /* Called on this thread between steps, with the share that is done. Return false to cancel. */
    tandem_progress_fn *progress;
    void *progress_user;
} tandem_embed_params;

/* Owned by the caller, who passes it to tandem_embeddings_free(). Empty after a failure. */
typedef struct tandem_embeddings {
    float *values; /* `dimensions` for each passage in turn */
    size_t count;
    uint32_t dimensions; /* 1 for scores */
    uint64_t tokens;     /* that were computed */
} tandem_embeddings;

TANDEM_API void tandem_embeddings_free(tandem_embeddings *embeddings);

/* Gives each passage's vector, which does not depend on the others. Any number of threads may call
 * at once, and take turns by the step.
 *
 * TANDEM_E_INVALID, before anything is computed: the model is for another task, a field is out of
 * range, or a passage is over the limit. The message then has its index and both counts. */
TANDEM_API tandem_status tandem_embedder_embed(tandem_embedder *embedder,
                                               const tandem_embed_params *params,
                                               tandem_embeddings *out, tandem_error *err);

/* Likewise gives each document's score, as the model's own activation function leaves it. */
TANDEM_API tandem_status tandem_embedder_rerank(tandem_embedder *embedder,
                                                const tandem_embed_params *params,
                                                tandem_embeddings *out, tandem_error *err);

typedef struct tandem_embedder_info {
    size_t size;
    const char *device; /* such as "vulkan:0"; lives as long as the embedder */
    uint32_t dimensions;
    uint32_t max_tokens;               /* of a passage, or of a query with a document */
    uint64_t device_bytes, host_bytes; /* that it holds, which do not change */
    uint64_t passages, tokens;         /* computed since it was created */
    tandem_status failure;             /* why its device has stopped, or TANDEM_OK */
} tandem_embedder_info;

/* Fills the first `info->size` bytes. Callable from any thread. */
TANDEM_API void tandem_embedder_describe(tandem_embedder *embedder, tandem_embedder_info *info);

#ifdef __cplusplus
}
#endif
#endif

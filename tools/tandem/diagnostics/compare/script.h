/* What `tandem compare` has the devices do: a model's ops, and a few steps of them that between
 * them take every path that an engine would. */
#ifndef TD_DIAGNOSTICS_COMPARE_SCRIPT_H
#define TD_DIAGNOSTICS_COMPARE_SCRIPT_H

#include "exec/ops.h"
#include "tandem/model.h"

/* The first has the user's prompt. The others take a few of its tokens, to fill batches. */
#define COMPARE_REQUESTS 4U
#define COMPARE_MAX_PROMPT 2000U

#define COMPARE_STEPS 5U

typedef struct compare_step {
    const char *name;
    size_t index; /* among the script's */
    uint32_t rows, outputs;

    /* Attention comes in two halves that are merged, as when some pages are on the host. */
    bool is_split;
    bool is_steered; /* SAMPLE first applies masks and penalties */

    uint32_t decodes;   /* the leading rows that are a request's only one */
    bool has_lone_rows; /* all are */
    td_table table;
} compare_step;

/* A split step has four ops for each ATTENTION node, and the others only the first. */
typedef enum compare_role {
    COMPARE_NODE,
    COMPARE_MERGE_OLDER,
    COMPARE_ATTEND_NEWER,
    COMPARE_MERGE_NEWER,
} compare_role;

typedef struct compare_op {
    const td_segment *segment;
    const td_node *node;
    compare_role role;
    td_op_kind kind;

    /* Weights are loaded a *part* at a time. That is a layer, with the embedding if it is the
     * first; or the head, which is numbered as one more layer. */
    uint32_t part;
} compare_op;

typedef struct compare_script {
    const td_model *model;
    compare_op *ops; /* an op's *number* is its index here, in every step */
    uint32_t op_count;
    compare_step steps[COMPARE_STEPS];
    uint32_t pages;      /* in each layer's pool */
    uint32_t max_tokens; /* that a row may attend to */
} compare_script;

/* The prompt has from 1 to COMPARE_MAX_PROMPT tokens. */
compare_script compare_script_make(const td_model *model, tandem_tokens prompt);
void compare_script_free(compare_script *script);

static inline bool compare_step_has(const compare_step *step, const compare_op *op)
{
    return op->role == COMPARE_NODE || step->is_split;
}

/* An engine sizes its grids for this many rows. */
static inline uint32_t compare_bucket(uint32_t rows)
{
    uint32_t bucket = 1;
    while (bucket < rows)
        bucket *= 2;
    return bucket;
}

/* Adds an op to a list whose weights, buffers, table and pool are set. `spare` takes the partials
 * of a split step. */
void compare_add_op(const compare_script *script, const compare_step *step, const compare_op *op,
                    td_rows spare, td_op_list *list);

#endif

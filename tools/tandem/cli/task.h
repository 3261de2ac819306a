/* One request of a batch, from its line to its result. There are three kinds of line:
 *
 *   - A plain line, which request.c reads. Its result is the reply's text and tokens.
 *   - A plain line with a field that needs the server's code, such as "response_format". That code
 *     reads it as a body, and its result also has the "choices" that the server would give.
 *   - OpenAI's batch line, with "url" and "body". Its result is the server's response.
 *
 * The batch submits a task's replies to the engine, and hands each event back to the task. */
#ifndef TD_CLI_TASK_H
#define TD_CLI_TASK_H

#include "cli/request.h"
#include "common/result.h"
#include "server/core/generation.h"

/* What the tasks of a batch share. */
typedef struct cli_task_context {
    const cli_options *options;
    srv_served served;
    tandem_error bad_defaults; /* if the model's suggested sampling cannot be used */
} cli_task_context;

/* The `user` of the engine's events. */
typedef struct cli_reply {
    struct cli_task *task;
    tandem_request_id id; /* 0 unless it is with the engine */
    cli_result result;
} cli_reply;

typedef struct cli_task {
    const cli_task_context *context;
    void *owner;
    size_t line; /* in the input; 0 for a single prompt */
    json_t *custom_id;
    bool is_openai;

    cli_request request;          /* emptied once every reply is submitted */
    const srv_protocol *protocol; /* of an OpenAI line whose "url" is known */
    srv_client client;
    srv_generation *generation; /* NULL unless the server's code has read the line */
    cli_text response;          /* the generation's */

    cli_reply *replies;
    size_t reply_count, submitted, running;
    srv_fault fault;    /* the first, which ends the task */
    bool lacked_memory; /* the fault is one that need not come again */
} cli_task;

/* NULL, with `err`, if the line is not JSON. */
json_t *cli_line_parse(cli_text line, tandem_error *err);

/* Whether it may ask for several replies. */
bool cli_line_may_branch(const json_t *line);

/* Takes over `line`, which may be NULL. Then call one of the next three. */
cli_task *cli_task_create(const cli_task_context *context, json_t *line, size_t line_number);

/* `repeat` is how many lines before this one were the same. A bad request leaves a fault. */
void cli_task_read_line(cli_task *task, uint64_t repeat);
void cli_task_read_prompt(cli_task *task, cli_text prompt);

/* Cancels what runs, and sets the fault unless there is one. `status` is HTTP's. */
void cli_task_fail(cli_task *task, unsigned status, const char *message);

/* Asks the engine to end its replies. Their last events are still to come. */
void cli_task_cancel(const cli_task *task);

/* Whether it has a reply left to submit. */
bool cli_task_is_waiting(const cli_task *task);

/* Submits the next reply. If memory is short and `may_wait`, it gives false and changes nothing. */
bool cli_task_submit(cli_task *task, bool may_wait);

void cli_task_take(cli_task *task, const tandem_event *event);
bool cli_task_has_ended(const cli_task *task);

/* The fault's message, with its line. For free(); NULL without a fault. */
char *cli_task_error(const cli_task *task);

/* The members of the result's JSON object, but for "index", and without braces. For free(). */
char *cli_task_members(const cli_task *task);

/* No event of it may be taken afterwards. Takes NULL. */
void cli_task_destroy(cli_task *task);

#endif

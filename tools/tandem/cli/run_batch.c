/* Many requests at once. A single prompt is a batch of one.
 *
 * One thread reads a line, submits its replies and takes the engine's events, by turns. It reads
 * only as far ahead as keeps the engine busy, so memory does not grow with the input. With --output
 * a result is written as soon as its task ends. On stdout results keep the input's order, so one
 * that ends early is held as text until its turn. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/progress.h"
#include "cli/repeats.h"
#include "cli/run.h"
#include "cli/show.h"
#include "cli/task.h"
#include "common/cli.h"
#include "common/signals.h"

#define MAX_SUBMITTED 512U         /* replies; enough to keep a queue behind the running ones */
#define MAX_HELD_BYTES (32U << 20) /* of results that wait for their turn; then reading pauses */
#define POLL_MS 50

/* A request that has been read, and whose result has not been written. */
typedef struct pending {
    struct pending *next, **link;
    size_t index;
    uint64_t hash;  /* of its line, for the journal */
    cli_task *task; /* until it ends; then the next two say how */
    char *members, *error;
} pending;

typedef struct batch {
    cli_run *run;
    const cli_options *options;
    cli_task_context context;
    cli_repeats repeats; /* with --seed */
    cli_progress progress;

    pending *first, **last; /* in the input's order */
    cli_task *waiting;      /* the one task that has replies left to submit, or NULL */
    size_t read, running, held_bytes;
    bool is_short_of_memory; /* until a reply ends, and returns some */

    size_t succeeded, failed; /* requests, with those of earlier runs */
    bool has_stopped;         /* by a failure that has been reported */
    bool wipes_for_stdout;
    bool is_reasoning; /* for cli_show_reasoning() */
} batch;

static bool prints_json(const batch *b)
{
    return b->options->json || b->options->input;
}

/* Reports errno, and ends the batch. */
static void fail_to_write(batch *b, const char *name)
{
    const char *cause = strerror(errno ? errno : EIO);
    cli_progress_wipe(&b->progress);
    if (!b->has_stopped)
        cli_fail(CLI_FAILED, "cannot write %s: %s%s", name, cause,
                 b->options->output ? "; the same command goes on from here" : "");
    b->has_stopped = true;
}

static void flush(batch *b)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        fail_to_write(b, "the output");
}

static pending *add_pending(batch *b, cli_task *task)
{
    pending *p = cli_calloc(1, sizeof(*p));
    *p = (pending){.link = b->last, .index = b->read++, .task = task};
    task->owner = *b->last = p;
    b->last = &p->next;
    return p;
}

static size_t bytes_held_by(const pending *p)
{
    return p->members ? sizeof(*p) + strlen(p->members) + (p->error ? strlen(p->error) : 0) : 0;
}

static void free_pending(pending *p)
{
    cli_task_destroy(p->task);
    free(p->members);
    free(p->error);
    free(p);
}

static void remove_pending(batch *b, pending *p)
{
    *p->link = p->next;
    if (p->next)
        p->next->link = p->link;
    else
        b->last = p->link;
    b->held_bytes -= bytes_held_by(p);
    free_pending(p);
}

static void explain(batch *b, const char *error)
{
    if (!error)
        return;
    cli_progress_wipe(&b->progress);
    cli_fail(CLI_FAILED, "%s", error);
}

static void print_in_order(batch *b)
{
    while (b->first && !b->first->task && !b->has_stopped) {
        pending *p = b->first;
        if (b->wipes_for_stdout)
            cli_progress_wipe(&b->progress);
        if (prints_json(b))
            printf("{\"index\": %zu, %s}\n", p->index, p->members);
        flush(b);
        explain(b, p->error);
        remove_pending(b, p);
    }
}

/* A fault of the machine's is no result: the request stays missing, for the next run to do. */
static void record(batch *b, pending *p)
{
    tandem_stats stats = {.size = sizeof(stats)};
    if (p->error)
        tandem_engine_stats(b->run->engine, &stats);
    if (!b->has_stopped)
        explain(b, p->error);
    if (stats.failure)
        b->has_stopped = true;
    else if (!p->task->lacked_memory &&
             !cli_journal_append(&b->run->journal, p->index, p->hash, p->members))
        fail_to_write(b, b->options->output);
    remove_pending(b, p);
}

/* Turns an ended task into its result. */
static void conclude(batch *b, pending *p, bool explains)
{
    cli_task *task = p->task;
    p->members = cli_task_members(task);
    p->error = explains ? cli_task_error(task) : NULL;
    b->held_bytes += bytes_held_by(p);
    b->progress.done++;
    if (task->fault.status)
        b->failed++;
    else
        b->succeeded++;
    if (!prints_json(b) && task->reply_count &&
        (!task->fault.status || task->replies[0].result.text.size))
        putchar('\n');
    if (b->waiting == task)
        b->waiting = NULL;

    if (b->options->output) {
        record(b, p);
        return;
    }
    cli_task_destroy(task);
    p->task = NULL;
    print_in_order(b);
}

/* Makes a task of the next line, and gives how many like it came before. NULL if the journal has
 * its result, or if the batch has stopped. */
static pending *read_line(batch *b, uint64_t *repeat)
{
    cli_lines *input = &b->run->input;
    cli_text line;
    if (!cli_lines_next(input, &line)) {
        cli_progress_wipe(&b->progress);
        cli_fail(CLI_FAILED, "cannot read %s: %s", input->name,
                 feof(input->file) ? "it has become shorter while the batch ran" : strerror(errno));
        b->has_stopped = true;
        return NULL;
    }

    /* A line that is done still counts among the repeats. */
    bool is_done = cli_journal_has(&b->run->journal, b->read);
    tandem_error err;
    json_t *json = is_done && !b->repeats.file ? NULL : cli_line_parse(line, &err);
    if (b->repeats.file && json_is_object(json) && !cli_repeats_add(&b->repeats, json, repeat))
        fail_to_write(b, "a scratch file in TMPDIR");
    if (is_done || b->has_stopped) {
        json_decref(json);
        b->read++;
        return NULL;
    }
    pending *p = add_pending(b, cli_task_create(&b->context, json, input->number));
    p->hash = cli_journal_hash(p->index, line);
    if (!json)
        cli_task_fail(p->task, 400, err.message);
    return p;
}

static void read_next(batch *b)
{
    uint64_t repeat = 0;
    pending *p = b->options->input ? read_line(b, &repeat)
                                   : add_pending(b, cli_task_create(&b->context, NULL, 0));
    if (!p)
        return;
    if (!b->options->input)
        cli_task_read_prompt(p->task, b->run->prompt);
    else if (!p->task->fault.status)
        cli_task_read_line(p->task, repeat);
    b->waiting = p->task;
}

/* Reads a line or submits a reply. False if there is nothing to do until an event comes. */
static bool feed(batch *b)
{
    if (b->running >= MAX_SUBMITTED || b->is_short_of_memory)
        return false;
    if (!b->waiting) {
        if (b->read == b->run->count || b->held_bytes >= MAX_HELD_BYTES)
            return false;
        read_next(b);
    }
    cli_task *task = b->waiting;
    if (!task)
        return true;
    size_t running_before = task->running;
    if (cli_task_is_waiting(task))
        b->is_short_of_memory = !cli_task_submit(task, b->running > 0);
    b->running += task->running - running_before;
    if (!cli_task_is_waiting(task))
        b->waiting = NULL;
    if (cli_task_has_ended(task))
        conclude(b, task->owner, true);
    return true;
}

static void take_event(batch *b, const tandem_event *event)
{
    cli_task *task = ((cli_reply *)event->user)->task;
    cli_task_take(task, event);
    if (event->token >= 0)
        b->progress.tokens++;
    if (event->finish != TANDEM_FINISH_NONE) {
        b->running--;
        b->is_short_of_memory = false;
    }
    if (!prints_json(b)) {
        cli_show_reasoning(event, &b->is_reasoning);
        fwrite(event->text, 1, event->text_len, stdout);
        flush(b);
    }
    if (cli_task_has_ended(task))
        conclude(b, task->owner, true);
}

/* On stdout every request gets a line, so those that have not ended get an error. */
static void fail_the_rest(batch *b, const char *why)
{
    while (!b->has_stopped && (b->first || b->read < b->run->count)) {
        uint64_t repeat;
        if (!b->first && b->options->input)
            read_line(b, &repeat);
        else if (!b->first)
            read_next(b);
        if (!b->first)
            continue;
        cli_task *task = b->first->task;
        task->line = 0;
        srv_fail(&task->fault, 503, NULL, "%s", why);
        conclude(b, b->first, false);
    }
}

/* What has ended in the engine meanwhile is written too, so that no result is lost. */
static int give_up(batch *b, const char *why)
{
    for (const pending *p = b->first; p; p = p->next) {
        if (p->task)
            cli_task_cancel(p->task);
    }
    const tandem_event *event;
    while (tandem_engine_poll(b->run->engine, 0, &event, NULL) == TANDEM_OK) {
        if (event->finish != TANDEM_FINISH_CANCELLED)
            take_event(b, event);
    }
    if (!b->options->output)
        fail_the_rest(b, why);
    cli_progress_wipe(&b->progress);
    return cli_fail(CLI_FAILED, "%s; %zu of %zu requests finished%s", why, b->succeeded,
                    b->run->count,
                    b->options->output ? ", and the same command does the rest" : "");
}

static int generate(batch *b)
{
    while ((b->read < b->run->count || b->first) && !b->has_stopped) {
        b->run->was_cut_short = cli_take_interrupt() || cli_must_quit();
        if (b->run->was_cut_short)
            return give_up(b, "interrupted");
        bool is_busy = feed(b);

        /* Every event that has come is taken before more is read, so that results do not wait. */
        const tandem_event *event;
        tandem_error err;
        tandem_status status = TANDEM_OK;
        for (size_t taken = 0; status == TANDEM_OK && taken < MAX_SUBMITTED; taken++) {
            status =
                tandem_engine_poll(b->run->engine, is_busy || taken ? 0 : POLL_MS, &event, &err);
            if (status == TANDEM_OK)
                take_event(b, event);
        }
        if (status != TANDEM_OK && status != TANDEM_E_TIMEOUT)
            return give_up(b, err.message);
        if (!cli_journal_sync(&b->run->journal, false))
            fail_to_write(b, b->options->output);
        cli_progress_draw(&b->progress);
    }
    cli_progress_wipe(&b->progress);
    if (b->failed && b->options->output && !b->has_stopped)
        cli_fail(CLI_FAILED, "%zu of %zu requests failed", b->failed, b->run->count);
    return b->failed ? CLI_FAILED : CLI_DONE;
}

static void describe_model(batch *b, const json_t *name)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(b->run->engine, &stats);
    b->context.served = (srv_served){.name = json_string_value(name),
                                     .created = time(NULL),
                                     .model = b->run->model,
                                     .engine = b->run->engine,
                                     .context = stats.context_tokens,
                                     .template = b->run->template};
    tandem_error err;
    if (b->options->input && srv_served_describe(&b->context.served, &err))
        b->context.bad_defaults = err;
}

int cli_run_batch(cli_run *run)
{
    const cli_options *options = run->options;
    batch b = {.run = run,
               .options = options,
               .context.options = options,
               .last = &b.first,
               .succeeded = run->journal.done - run->journal.failed,
               .failed = run->journal.failed,
               .wipes_for_stdout = isatty(STDOUT_FILENO)};
    if (options->input && options->has_seed && !cli_repeats_open(&b.repeats, run->count))
        return CLI_FAILED;
    json_t *name = srv_served_name(options->model);
    describe_model(&b, name);
    if (options->input)
        b.progress = cli_progress_start(run->count, run->journal.done);

    int status = generate(&b);
    if (!cli_journal_sync(&run->journal, true))
        fail_to_write(&b, options->output);
    for (pending *p = b.first, *next; p; p = next) {
        next = p->next;
        free_pending(p);
    }
    cli_repeats_close(&b.repeats);
    json_decref(name);
    return b.has_stopped ? CLI_FAILED : status;
}

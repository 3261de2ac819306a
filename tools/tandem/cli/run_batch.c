/* Many requests at once, with results in their order. A single prompt is a batch of one. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/run.h"
#include "common/cli.h"
#include "common/result.h"
#include "common/signals.h"

#define MAX_SUBMITTED 512U /* enough to keep a queue behind the running ones */
#define POLL_MS 50

typedef struct batch {
    cli_run *run;
    const cli_options *options;
    cli_text input;
    size_t input_at, line;

    cli_result *results;
    size_t count, submitted, printed, open, failed;
    int output_errno;
} batch;

static bool prints_json(const batch *b)
{
    return b->options->json || b->options->input;
}

/* False if memory is short for now: requests that end will return some. */
static bool submit_next(batch *b)
{
    cli_result *result = &b->results[b->submitted];
    cli_request request = cli_request_start(b->run->model, &b->run->template, b->options);
    cli_text line;
    size_t at = b->input_at;
    result->line = b->line;
    bool valid = b->options->input ? cli_next_line(&b->input, &at, &result->line, &line) &&
                                         cli_request_from_line(&request, line)
                                   : cli_request_from_prompt(&request, b->input);
    request.params.user = result;
    valid = valid && tandem_engine_submit(b->run->engine, &request.params, &result->id,
                                          &request.err) == TANDEM_OK;
    cli_request_free(&request);
    if (!valid && request.err.status == TANDEM_E_NO_MEMORY && b->open > 0)
        return false;

    if (!valid)
        cli_result_fail(result, request.err.message);
    b->input_at = at;
    b->line = result->line;
    b->open += valid;
    b->submitted++;
    return true;
}

static void flush(batch *b)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && !b->output_errno)
        b->output_errno = errno ? errno : EIO;
}

static void take_event(batch *b, const tandem_event *event)
{
    cli_result_add(event->user, event);
    b->open -= event->finish != TANDEM_FINISH_NONE;
    if (!prints_json(b)) {
        fwrite(event->text, 1, event->text_len, stdout);
        flush(b);
    }
}

static void print_next(batch *b, bool explains)
{
    cli_result *result = &b->results[b->printed];
    if (prints_json(b))
        cli_result_print(result, b->printed);
    else if (!result->error || result->text.size)
        putchar('\n');
    flush(b);
    if (result->error && explains)
        cli_fail(CLI_FAILED, "%s", result->error);
    b->failed += result->error != NULL;
    b->printed++;
    cli_result_free(result);
}

static bool has_ended(const cli_result *result)
{
    return result->finish_reason || result->error;
}

/* Results that ended behind an unfinished one are printed too, so that none is lost. */
static int give_up(batch *b, const char *why)
{
    const tandem_event *event;
    for (size_t i = b->printed; i < b->submitted; i++) {
        if (!has_ended(&b->results[i]))
            tandem_engine_cancel(b->run->engine, b->results[i].id);
    }
    while (tandem_engine_poll(b->run->engine, 0, &event, NULL) == TANDEM_OK) {
        if (event->finish != TANDEM_FINISH_CANCELLED)
            take_event(b, event);
    }
    while (b->printed < b->count) {
        cli_result *result = &b->results[b->printed];
        bool ended = has_ended(result);
        if (!ended) {
            result->line = 0;
            cli_result_fail(result, why);
        }
        print_next(b, ended);
    }
    return cli_fail(CLI_FAILED, "%s; %zu of %zu requests finished", why, b->count - b->failed,
                    b->count);
}

static int generate(batch *b)
{
    while (b->printed < b->count) {
        if (b->output_errno)
            break;
        b->run->was_cut_short = cli_take_interrupt() || cli_must_quit();
        if (b->run->was_cut_short)
            return give_up(b, "interrupted");
        bool has_room = b->submitted < b->count && b->open < MAX_SUBMITTED && submit_next(b);

        const tandem_event *event;
        tandem_error err;
        tandem_status status =
            tandem_engine_poll(b->run->engine, has_room ? 0 : POLL_MS, &event, &err);
        if (status == TANDEM_OK)
            take_event(b, event);
        else if (status != TANDEM_E_TIMEOUT)
            return give_up(b, err.message);
        while (b->printed < b->submitted && has_ended(&b->results[b->printed]))
            print_next(b, true);
    }
    if (b->output_errno)
        return cli_fail(CLI_FAILED, "cannot write the output: %s", strerror(b->output_errno));
    return b->failed ? CLI_FAILED : CLI_DONE;
}

int cli_run_batch(cli_run *run, cli_text input, size_t count)
{
    batch b = {.run = run,
               .options = run->options,
               .input = input,
               .count = count,
               .results = cli_calloc(count, sizeof(cli_result))};
    int status = generate(&b);
    for (size_t i = b.printed; i < count; i++)
        cli_result_free(&b.results[i]);
    free(b.results);
    return status;
}

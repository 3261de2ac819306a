/* `tandem run`, on the public API alone. A single prompt is a batch of one. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "model.h"
#include "request.h"
#include "result.h"
#include "stats.h"

#define SMALL_BATCH 64U    /* gets an engine of its own size */
#define MAX_SUBMITTED 512U /* enough to keep a queue behind the running ones */
#define POLL_MS 50

typedef struct batch {
    const cli_options *options;
    tandem_model *model;
    tandem_engine *engine;
    cli_text input;
    size_t input_at, line;

    cli_result *results;
    size_t count, submitted, printed, open, failed;
    int output_errno;
} batch;

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    (void)number;
    interrupted = 1;
}

/* The handlers stay until the results are out: timeout(1), for one, sends its signal twice. */
static void handle_signals(void (*handler)(int))
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof(numbers) / sizeof(numbers[0]); i++) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
        if (sigaction(numbers[i], NULL, &before) == 0 &&
            (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN))
            sigaction(numbers[i], &action, NULL);
    }
}

static bool prints_json(const batch *b)
{
    return b->options->json || b->options->input;
}

static int read_input(batch *b)
{
    const cli_options *options = b->options;
    if (options->prompt)
        cli_text_append(&b->input, options->prompt, strlen(options->prompt));
    else if (!options->input && isatty(STDIN_FILENO))
        return cli_fail(CLI_USAGE,
                        "there is no prompt; give -p TEXT or --input FILE, or pipe text in");
    else if (!cli_read_text(options->input ? options->input : "-", &b->input))
        return CLI_FAILED;

    bool is_piped = !options->prompt && !options->input;
    if (is_piped && b->input.size == 0)
        return cli_fail(
            CLI_USAGE,
            "the standard input is empty; give -p TEXT or --input FILE, or pipe text in");
    if (is_piped &&
        b->input.data[b->input.size - 1] == '\n') /* the one that echo and editors add */
        b->input.data[--b->input.size] = '\0';

    cli_text line;
    b->count = !options->input;
    for (size_t at = 0, number = 0;
         options->input && cli_next_line(&b->input, &at, &number, &line);)
        b->count++;
    if (b->count == 0)
        cli_log(NULL, TANDEM_LOG_WARNING, "the batch has no requests");
    b->results = cli_calloc(b->count, sizeof(cli_result));
    return CLI_DONE;
}

/* False if memory is short for now: requests that end will return some. */
static bool submit_next(batch *b)
{
    cli_result *result = &b->results[b->submitted];
    cli_request request = cli_request_start(b->model, b->options);
    cli_text line;
    size_t at = b->input_at;
    result->line = b->line;
    bool valid = b->options->input ? cli_next_line(&b->input, &at, &result->line, &line) &&
                                         cli_request_from_line(&request, line)
                                   : cli_request_from_prompt(&request, b->input);
    request.params.user = result;
    valid = valid && tandem_engine_submit(b->engine, &request.params, &result->id, &request.err) ==
                         TANDEM_OK;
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
            tandem_engine_cancel(b->engine, b->results[i].id);
    }
    while (tandem_engine_poll(b->engine, 0, &event, NULL) == TANDEM_OK) {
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
        if (interrupted)
            return give_up(b, "interrupted");
        bool has_room = b->submitted < b->count && b->open < MAX_SUBMITTED && submit_next(b);

        const tandem_event *event;
        tandem_error err;
        tandem_status status = tandem_engine_poll(b->engine, has_room ? 0 : POLL_MS, &event, &err);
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

static int run(batch *b)
{
    const cli_options *options = b->options;
    const tandem_request_params *sampling = &options->request;
    tandem_error err;
    b->model = cli_model_open(options->model);
    if (!b->model)
        return CLI_FAILED;
    int status = read_input(b);
    if (status)
        return status;
    if (!options->input && sampling->temperature == 0 &&
        (sampling->top_k > 1 || sampling->top_p < 1 || sampling->min_p > 0))
        cli_log(NULL, TANDEM_LOG_WARNING,
                "--top-k, --top-p and --min-p change nothing at temperature 0; set --temperature");

    tandem_engine_params params = options->engine.params;
    if (!params.max_running && b->count <= SMALL_BATCH)
        params.max_running = (uint32_t)b->count;
    if (tandem_engine_create(b->model, &params, &b->engine, &err))
        return cli_fail_engine(&err);
    FILE *stats =
        options->stats ? cli_stats_open(options->stats, options->model, options->input) : NULL;
    if (options->stats && !stats)
        return CLI_FAILED;

    handle_signals(on_signal);
    status = generate(b);
    if (stats && !cli_stats_write(stats, options->stats, b->engine))
        status = CLI_FAILED;
    if (interrupted) /* without waiting for the steps in flight, which may take seconds */
        _exit(status);
    handle_signals(SIG_DFL);
    return status;
}

static int run_main(int argc, char **argv)
{
    cli_options options;
    int status;
    if (!cli_run_parse(&cli_run_command, argc, argv, &options, &status))
        return status;
    batch b = {.options = &options};
    status = run(&b);
    tandem_engine_destroy(b.engine);
    tandem_model_close(b.model);
    for (size_t i = b.printed; i < b.count; i++)
        cli_result_free(&b.results[i]);
    free(b.results);
    free(b.input.data);
    return status;
}

const cli_command cli_run_command = {
    .name = "run",
    .operands = "MODEL",
    .summary = "Generate text for a prompt, piped text or a batch",
    .details = "A line of a batch is {\"prompt\": \"text\"} or {\"prompt\": [ids]}, continued as "
               "it is, or\n"
               "{\"messages\": [...]}, put through the chat template. It may set OpenAI's sampling "
               "fields.\n"
               "Results come one a line, in the order of the input.\n"
               "\n"
               "Examples:\n"
               "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
               "  tandem run model.gguf --raw --temperature 0.8 --max-tokens 200 < opening.txt\n"
               "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split \\\n"
               "      --device-kv-tokens 4096 --stats stats.json > results.jsonl\n",
    .main = run_main,
};

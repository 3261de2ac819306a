/* `tandem run`, on the public API alone: its input, its engine and its statistics. */
#include "cli/run.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/model.h"
#include "common/signals.h"
#include "common/stats.h"

#define SMALL_BATCH 64U /* gets an engine of its own size */

static bool is_chat(const cli_options *options)
{
    return !options->prompt && !options->input && isatty(STDIN_FILENO);
}

static int read_prompt(const cli_options *options, cli_text *out)
{
    if (options->prompt) {
        cli_text_append(out, options->prompt, strlen(options->prompt));
        return CLI_DONE;
    }
    if (!cli_read_text("-", out))
        return CLI_FAILED;
    cli_text_trim_lines(out);
    if (out->size == 0)
        return cli_fail(
            CLI_USAGE,
            "the standard input is empty; give -p TEXT or --input FILE, or pipe text in");
    return CLI_DONE;
}

static int read_batch(const char *path, cli_text *out, size_t *count)
{
    if (!cli_read_text(path, out))
        return CLI_FAILED;
    cli_text line;
    *count = 0;
    for (size_t at = 0, number = 0; cli_next_line(out, &at, &number, &line);)
        ++*count;
    if (*count == 0)
        cli_log(NULL, TANDEM_LOG_WARNING, "the batch has no requests");
    return CLI_DONE;
}

/* A batch may need no template, so there a fault of the model's own fails only the lines
 * that do. */
static int open_template(cli_run *run)
{
    const cli_options *options = run->options;
    if (options->raw)
        return CLI_DONE;
    if (!cli_template_open(&run->template, run->model, options->engine.chat_template,
                           options->template_variables))
        return CLI_FAILED;
    if (run->template.chat || options->input)
        return CLI_DONE;
    if (!cli_is_raw(&run->template, options))
        return cli_fail(CLI_FAILED, "%s; correct it, or use --chat-template or --raw",
                        run->template.absence.message);
    if (options->system || options->template_variables)
        return cli_fail(CLI_FAILED, "--system and --chat-template-kwargs need a chat template, and "
                                    "the model has none; use --chat-template");
    return CLI_DONE;
}

static int generate(cli_run *run, cli_text input, size_t count)
{
    const cli_options *options = run->options;
    const tandem_request_params *sampling = &options->request;
    if (!options->input && sampling->temperature == 0 &&
        (sampling->top_k > 1 || sampling->top_p < 1 || sampling->min_p > 0))
        cli_log(NULL, TANDEM_LOG_WARNING,
                "--top-k, --top-p and --min-p change nothing at temperature 0; set --temperature");

    tandem_error err;
    tandem_engine_params params = options->engine.params;
    if (!params.max_running && count <= SMALL_BATCH)
        params.max_running = (uint32_t)count;
    if (options->input && !options->engine.max_token_gap)
        params.max_token_gap_ms = TANDEM_NO_GAP_LIMIT;
    if (tandem_engine_create(run->model, &params, &run->engine, &err))
        return cli_fail_engine(&err);
    FILE *stats =
        options->stats ? cli_stats_open(options->stats, options->model, options->input) : NULL;
    if (options->stats && !stats)
        return CLI_FAILED;

    /* They stay caught until the results are out: timeout(1), for one, sends its signal twice. */
    cli_catch_signals(true);
    int status = is_chat(options) ? cli_run_chat(run) : cli_run_batch(run, input, count);
    if (stats && !cli_stats_write(stats, options->stats, run->engine))
        status = CLI_FAILED;
    if (run->was_cut_short) /* the steps in flight may take seconds */
        _exit(status);
    cli_catch_signals(false);
    return status;
}

static int run_main(int argc, char **argv)
{
    cli_options options;
    int status;
    if (!cli_run_parse(&cli_run_command, argc, argv, &options, &status))
        return status;
    cli_run run = {.options = &options, .model = cli_model_open(options.model)};
    cli_text input = {0};
    size_t count = 1;
    status = run.model ? open_template(&run) : CLI_FAILED;
    if (!status && !is_chat(&options))
        status = options.input ? read_batch(options.input, &input, &count)
                               : read_prompt(&options, &input);
    if (!status)
        status = generate(&run, input, count);
    tandem_engine_destroy(run.engine);
    tandem_chat_destroy(run.template.chat);
    tandem_model_close(run.model);
    free(input.data);
    return status;
}

const cli_command cli_run_command = {
    .name = "run",
    .operands = "MODEL",
    .summary = "Chat, or generate for a prompt, piped text or a batch",
    .details = "On a terminal, with neither -p nor --input, it is a chat.\n"
               "A line of a batch is {\"prompt\": \"text\"} or {\"prompt\": [ids]}, continued as "
               "it is, or\n"
               "{\"messages\": [...]}, put through the chat template. It may set OpenAI's sampling "
               "fields.\n"
               "Results come one a line, in the order of the input.\n"
               "\n"
               "Examples:\n"
               "  tandem run model.gguf --system \"Answer briefly.\"\n"
               "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
               "  tandem run model.gguf --raw --temperature 0.8 --max-tokens 200 < opening.txt\n"
               "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split \\\n"
               "      --device-kv-tokens 4096 --stats stats.json > results.jsonl\n",
    .main = run_main,
};

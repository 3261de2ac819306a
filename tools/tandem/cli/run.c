/* `tandem run`, on the public API alone: its input, its engine and its statistics. */
#include "cli/run.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/task.h"
#include "common/cli.h"
#include "common/model.h"
#include "common/signals.h"
#include "common/stats.h"

#define SMALL_BATCH 64U /* gets an engine of its own size */
#define SILENT_PIPE_MS 2000

static bool is_chat(const cli_options *options)
{
    return !options->prompt && !options->input && isatty(STDIN_FILENO);
}

/* Ask before any file is opened, which would take the place of a stdin that is closed. */
static bool has_piped_text(const cli_options *options)
{
    int flags = fcntl(STDIN_FILENO, F_GETFL); /* nohup(1) leaves it open only for writing */
    return flags >= 0 && (flags & O_ACCMODE) != O_WRONLY && !isatty(STDIN_FILENO) &&
           !cli_is_same_file(options->engine.chat_template, "/dev/stdin");
}

/* A silent pipe may have a slow writer or none that will ever write, and nothing tells which. To
 * give up on it would drop a slow writer's text, so it is waited for, as cat(1) would. */
static void explain_any_wait(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, SILENT_PIPE_MS) == 0)
        cli_log(NULL, TANDEM_LOG_WARNING,
                "waiting for text on the standard input, to go before that of -p; if there is "
                "none, close it or add < /dev/null");
}

static int read_prompt(const cli_options *options, bool is_piped, cli_text *out)
{
    if (is_piped) {
        if (options->prompt)
            explain_any_wait();
        if (!cli_read_text("-", out))
            return CLI_FAILED;
        cli_text_trim_lines(out);
    }
    if (!options->prompt && out->size == 0)
        return cli_fail(
            CLI_USAGE,
            "the standard input is empty; give -p TEXT or --input FILE, or pipe text in");
    if (options->prompt && *options->prompt && out->size)
        cli_text_append(out, "\n\n", 2);
    if (options->prompt)
        cli_text_append(out, options->prompt, strlen(options->prompt));
    return CLI_DONE;
}

/* Counts the requests, and finds which have results already. *width is the most replies that may
 * run at once, or 0 if that is not known to be few. */
static int open_batch(cli_run *run, uint32_t *width)
{
    if (!cli_lines_open(&run->input, run->options->input))
        return CLI_FAILED;
    bool may_branch = false;
    cli_text line;
    for (run->count = 0; cli_lines_next(&run->input, &line); run->count++) {
        json_t *json = run->count < SMALL_BATCH ? cli_line_parse(line, &(tandem_error){0}) : NULL;
        may_branch = may_branch || cli_line_may_branch(json);
        json_decref(json);
    }
    *width = run->count <= SMALL_BATCH && !may_branch ? (uint32_t)run->count : 0;
    if (!cli_lines_rewind(&run->input))
        return CLI_FAILED;
    if (run->count == 0)
        cli_log(NULL, TANDEM_LOG_WARNING, "the batch has no requests");
    if (run->options->output &&
        !cli_journal_open(&run->journal, run->options, &run->input, run->count))
        return CLI_FAILED;
    if (run->journal.done) {
        char note[96];
        snprintf(note, sizeof(note), "%zu of %zu requests have results already", run->journal.done,
                 run->count);
        cli_log(NULL, TANDEM_LOG_INFO, note);
    }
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

static int generate(cli_run *run, uint32_t width)
{
    const cli_options *options = run->options;
    if (!options->input && !is_chat(options))
        cli_warn_of_idle_filters(options, options->request.temperature);

    tandem_error err;
    tandem_engine_params params = options->engine.params;
    if (!params.max_running)
        params.max_running = width;
    if (options->input && !options->engine.max_token_gap)
        params.max_token_gap_ms = TANDEM_NO_GAP_LIMIT;
    FILE *stats = options->stats ? cli_stats_open(options->stats, params.trace_path) : NULL;
    if (options->stats && !stats)
        return CLI_FAILED;
    if (tandem_engine_create(run->model, &params, &run->engine, &err)) {
        if (stats)
            fclose(stats);
        return cli_fail_engine(&err);
    }

    /* They stay caught until the results are out: timeout(1), for one, sends its signal twice. */
    cli_catch_signals(true);
    int status = is_chat(options) ? cli_run_chat(run) : cli_run_batch(run);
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
    bool is_piped = has_piped_text(&options);
    cli_run run = {.options = &options, .model = cli_model_open(options.model), .count = 1};
    uint32_t width = 1;
    status = run.model ? open_template(&run) : CLI_FAILED;
    if (!status && !is_chat(&options))
        status =
            options.input ? open_batch(&run, &width) : read_prompt(&options, is_piped, &run.prompt);
    if (!status)
        status = generate(&run, width);
    tandem_engine_destroy(run.engine);
    cli_template_close(&run.template);
    tandem_model_close(run.model);
    cli_journal_close(&run.journal);
    cli_lines_close(&run.input);
    free(run.prompt.data);
    return status;
}

const cli_command cli_run_command = {
    .name = "run",
    .operands = "MODEL",
    .summary = "Chat, or generate for a prompt, piped text or a batch",
    .details =
        "On a terminal, with neither -p nor --input, it is a chat, in which /help lists the "
        "commands.\n"
        "A chat samples as the model's files suggest, but for the flags that are given.\n"
        "A line of a batch is {\"prompt\": \"text\"} or {\"prompt\": [ids]}, continued as "
        "it is, or\n"
        "{\"messages\": [...]}, put through the chat template. It may set OpenAI's sampling "
        "fields,\n"
        "and whatever else the server takes. OpenAI's batch lines, with \"url\" and \"body\", "
        "work too.\n"
        "Results come one a line: on stdout in the order of the input, or in the file of "
        "--output as\n"
        "they finish. After any interruption, the same command with --output does the rest.\n"
        "\n"
        "Examples:\n"
        "  tandem run model.gguf --system \"Answer briefly.\"\n"
        "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
        "  tandem run model.gguf --raw --temperature 0.8 --max-tokens 200 < opening.txt\n"
        "  tandem run model.gguf -p \"Summarise this.\" < report.txt\n"
        "  tandem run model.gguf --input batch.jsonl --output results.jsonl\n"
        "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split \\\n"
        "      --device-kv-tokens 4096 --stats stats.json > results.jsonl\n",
    .main = run_main,
};

/* `tandem embed`. Lines are embedded a group at a time, so a file of any size takes the same
 * memory. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "cli/progress.h"
#include "common/cli.h"
#include "common/lines.h"
#include "common/model.h"

#define GROUP_LINES 256U
#define GROUP_BYTES ((size_t)64 << 10)

typedef struct options {
    const char *input;
    tandem_embed_params embed;
    tandem_engine_params engine;
} options;

typedef struct job {
    tandem_embedder *embedder;
    tandem_embed_params params;
    cli_lines lines;
    cli_progress progress;
    size_t failures;

    /* The group. */
    size_t count, line_numbers[GROUP_LINES];
    tandem_passage passages[GROUP_LINES];
    cli_text text;
} job;

static bool read_group(job *j)
{
    cli_text line;
    j->count = j->text.size = 0;
    while (j->count < GROUP_LINES && j->text.size < GROUP_BYTES &&
           cli_lines_next(&j->lines, &line)) {
        cli_text_append(&j->text, line.data, line.size);
        j->line_numbers[j->count] = j->lines.number;
        j->passages[j->count++].text_len = line.size;
    }
    for (size_t i = 0, at = 0; i < j->count; at += j->passages[i++].text_len)
        j->passages[i].text = j->text.data + at;
    return j->count > 0;
}

static void open_result(job *j, size_t member)
{
    printf("{\"index\":%zu,\"line\":%zu,", j->progress.done++, j->line_numbers[member]);
}

/* Embeds `count` members of the group from `first` on, and prints them. */
static tandem_status embed_members(job *j, size_t first, size_t count, tandem_error *err)
{
    tandem_embeddings vectors;
    j->params.passages = j->passages + first;
    j->params.count = count;
    tandem_status status = tandem_embedder_embed(j->embedder, &j->params, &vectors, err);
    cli_progress_wipe(&j->progress);
    for (size_t i = 0; i < vectors.count; i++) {
        open_result(j, first + i);
        for (size_t d = 0; d < vectors.dimensions; d++)
            printf(d ? ",%.9g" : "\"embedding\":[%.9g", vectors.values[i * vectors.dimensions + d]);
        puts("]}");
    }
    j->progress.tokens += vectors.tokens;
    tandem_embeddings_free(&vectors);
    return status;
}

/* The library's message starts by numbering the text within its call. */
static void report_line(job *j, size_t member, const tandem_error *err)
{
    const char *cause = strchr(err->message, ':') + 2;
    json_t *message = json_string(cause);
    if (!message)
        cli_out_of_memory();
    open_result(j, member);
    fputs("\"error\":", stdout);
    json_dumpf(message, stdout, JSON_ENCODE_ANY);
    puts("}");
    json_decref(message);
    if (j->failures++ == 0)
        cli_fail(CLI_FAILED, "%s, line %zu: %s%s", j->lines.name, j->line_numbers[member], cause,
                 strstr(cause, "truncate") ? " with --truncate" : "");
}

/* A line that is refused costs only its own result. */
static tandem_status embed_group(job *j, tandem_error *err)
{
    tandem_status status = embed_members(j, 0, j->count, err);
    if (status != TANDEM_E_INVALID)
        return status;
    for (size_t i = 0; i < j->count; i++) {
        status = embed_members(j, i, 1, err);
        if (status == TANDEM_E_INVALID)
            report_line(j, i, err);
        else if (status)
            return status;
    }
    return TANDEM_OK;
}

static int embed_lines(job *j)
{
    tandem_error err;
    if (embed_members(j, 0, 0, &err)) /* which checks the flags against the model */
        return cli_fail_engine(&err);
    size_t total = 0;
    for (cli_text line; cli_lines_next(&j->lines, &line);)
        total++;
    if (!cli_lines_rewind(&j->lines))
        return CLI_FAILED;

    j->progress = cli_progress_start(total, 0);
    j->progress.noun = "texts";
    while (fflush(stdout) == 0 && read_group(j)) {
        if (embed_group(j, &err))
            return cli_fail(CLI_FAILED, "%s, from line %zu: %s", j->lines.name, j->line_numbers[0],
                            err.message);
        cli_progress_draw(&j->progress);
    }
    cli_progress_wipe(&j->progress);
    if (!cli_lines_rewind(&j->lines))
        return CLI_FAILED;
    if (j->failures > 1)
        cli_fail(CLI_FAILED, "%zu of %zu lines have an \"error\" in place of an embedding",
                 j->failures, total);
    return j->failures ? CLI_FAILED : CLI_DONE;
}

static int embed_with(const char *name, const options *o)
{
    job j = {.params = o->embed};
    tandem_model *model = cli_lines_open(&j.lines, o->input) ? cli_model_open(name) : NULL;
    tandem_error err;
    int status = CLI_FAILED;
    if (model && tandem_embedder_create(model, &o->engine, &j.embedder, &err))
        status = cli_fail_engine(&err);
    else if (model)
        status = embed_lines(&j);
    tandem_embedder_destroy(j.embedder);
    tandem_model_close(model);
    cli_lines_close(&j.lines);
    free(j.text.data);
    return status;
}

#define AT(field) offsetof(options, field)

/* clang-format off */
static const cli_flag flags[] = {
    CLI_HEADING("Texts"),
    {"--input", "FILE", cli_store_text, AT(input), 0, 0, "one text a line (stdin)"},
    {"--prompt-name", "NAME", cli_store_text, AT(embed.prompt_name), 0, 0,
     "one of the model's prompts, such as query (its default)"},
    {"--truncate", NULL, cli_store_switch, AT(embed.truncate), 0, 0,
     "cut a text that is over the limit, which is otherwise an error"},
    {"--dimensions", "N", cli_store_u32, AT(embed.dimensions), 1, CLI_MANY,
     "keep only the first N of each vector (all)"},
    {"--context", "N", cli_store_u32, AT(engine.context), 2, CLI_MANY,
     "most tokens in a text (the model's limit, up to 8192)"},

    CLI_HEADING("Devices and memory"),
    {"--device", "NAME", cli_store_text, AT(engine.device), 0, 0,
     "auto, cpu, cuda[:N], vulkan[:N] or opencl[:N] (auto)"},
    {"--threads", "N", cli_store_u32, AT(engine.threads), 1, 1024, "CPU workers (one a CPU)"},
    {"--device-memory", "SIZE", cli_store_size, AT(engine.device_memory_bytes), 0, 0,
     "budget on the device, such as 1G (what is free)"},
    {"--host-memory", "SIZE", cli_store_size, AT(engine.host_memory_bytes), 0, 0,
     "budget in host RAM (what is free)"},
    {"--quantize", "q8_0|q4_0", cli_store_text, AT(engine.quantize), 0, 0,
     "convert 16- and 32-bit weights while they load"},
    {0},
};
/* clang-format on */

static int embed_main(int argc, char **argv)
{
    options o = {"-", {.size = sizeof(o.embed)}, {.size = sizeof(o.engine), .log = cli_log}};
    const char *name;
    int status;
    if (!cli_parse(&cli_embed_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, &name,
                   &status))
        return status;
    return embed_with(name, &o);
}

const cli_command cli_embed_command = {
    .name = "embed",
    .operands = "MODEL",
    .summary = "Turn each line of text into a vector",
    .details =
        "It prints JSON Lines with `index`, `line` and `embedding`. Blank lines are skipped.\n"
        "\n"
        "Examples:\n"
        "  tandem embed hf:sentence-transformers/all-MiniLM-L6-v2 --input notes.txt\n"
        "  echo 'Why is the sky blue?' | tandem embed model.gguf --dimensions 256\n",
    .main = embed_main,
};

/* `tandem random-model`. */
#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "common/cli.h"
#include "diagnostics/report/shapes.h"

#define SHAPE_NAMES "llama-3.1-8b, llama-3.2-1b, smollm2-135m, qwen3-30b-a3b or small-mixture"

typedef struct options {
    const char *shape_name, *format;
    bool is_small;
    uint32_t layers;
    conform_shape shape;
    int descriptor;
} options;

/* False after saying why. */
static bool choose_sizes(options *o)
{
    static const struct {
        const char *name;
        conform_shape shape;
    } shapes[] = {
        {"llama-3.2-1b",
         {16,
          2048,
          8192,
          128256,
          131072,
          {32, 8, 64},
          .format = "Q4_K",
          .other_format = "Q6_K",
          .mixes_as_q4_k_m = true,
          .is_tied = true}},
        {"qwen3-30b-a3b", {48, 2048, 768, 151936, 131072, {32, 4, 128}, 128, 8, "Q4_K", "Q6_K"}},
        {"small-mixture", {4, 256, 256, 1024, 8192, {4, 1, 64}, 32, 2, "Q4_K", "Q6_K"}},
        {"smollm2-135m",
         {30, 576, 1536, 49152, 131072, {9, 3, 64}, .format = "Q8_0", .is_tied = true}},
    };
    o->shape = report_shape(o->is_small);
    if (o->shape_name && o->is_small)
        return !cli_fail(CLI_USAGE, "--small is a shape too; give it or --shape");
    if (!o->shape_name || strcasecmp(o->shape_name, "llama-3.1-8b") == 0)
        return true;
    for (size_t i = 0; i < TD_COUNT(shapes); i++) {
        if (strcasecmp(o->shape_name, shapes[i].name) == 0) {
            o->shape = shapes[i].shape;
            return true;
        }
    }
    return !cli_fail(CLI_USAGE, "--shape takes " SHAPE_NAMES);
}

/* False after saying why. */
static bool choose_format(options *o)
{
    const td_format *format = NULL;
    for (size_t i = 0; td_format_at(i); i++) {
        if (strcasecmp(td_format_at(i)->name, o->format) == 0)
            format = td_format_at(i);
    }
    if (!format) {
        char names[320];
        td_format_names(names, sizeof(names));
        return !cli_fail(CLI_USAGE, "--format takes one of %s", names);
    }
    if (o->shape.width % format->file_block)
        return !cli_fail(CLI_USAGE,
                         "a width of %u does not fill the blocks of %s; use another --format",
                         o->shape.width, format->name);
    o->shape.format = format->name;
    o->shape.other_format = NULL;
    return true;
}

/* The vocabulary shrinks with the layers, so that the output keeps its share of the work. */
static void write_model(td_fixture *fixture, const void *argument)
{
    const options *o = argument;
    conform_shape shape = o->shape;
    if (o->layers && o->layers < shape.layers)
        shape.vocab = shape.vocab / shape.layers * o->layers;
    shape.layers = o->layers ? o->layers : shape.layers;
    conform_network_write(fixture, &shape, o->descriptor);
}

static int random_model_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--shape", "NAME", cli_store_text, offsetof(options, shape_name), 0, 0,
         "such as llama-3.2-1b, smollm2-135m or qwen3-30b-a3b (llama-3.1-8b)"},
        {"--format", "NAME", cli_store_text, offsetof(options, format), 0, 0,
         "of every matrix, such as Q4_0 or BF16 (the shape's usual ones)"},
        {"--layers", "N", cli_store_u32, offsetof(options, layers), 1, CONFORM_MAX_LAYERS,
         "with fewer, the vocabulary shrinks in proportion (the shape's)"},
        {"--small", NULL, cli_store_switch, offsetof(options, is_small), 0, 0,
         "four layers of width 256, for a software driver"},
        {0}};
    options o = {0};
    const char *path;
    int status;
    if (!cli_parse(&cli_random_model_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv,
                   &path, &status))
        return status;
    if (!choose_sizes(&o) || (o.format && !choose_format(&o)))
        return CLI_USAGE;
    o.descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (o.descriptor < 0)
        return cli_fail(CLI_FAILED, "cannot make %s: %s", path, strerror(errno));

    td_outcome outcome;
    td_fixture_try(NULL, 1, write_model, &o, &outcome);
    if (close(o.descriptor) == 0 && !outcome.verdict)
        return CLI_DONE;
    status = cli_fail(CLI_FAILED, "%s: %s", path,
                      outcome.verdict ? outcome.why.message : strerror(errno));
    unlink(path);
    return status;
}

const cli_command cli_random_model_command = {
    .name = "random-model",
    .operands = "FILE",
    .summary = "Write a GGUF of a real model's shape, to benchmark",
    .details =
        "The weights are random. By default they are in Q4_K and Q6_K, and take 4.9 GiB. FILE "
        "must not exist.\n\n"
        "Examples:\n"
        "  tandem random-model 8b.gguf && tandem bench 8b.gguf\n",
    .main = random_model_main,
};

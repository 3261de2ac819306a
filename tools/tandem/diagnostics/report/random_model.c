/* `tandem random-model`. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/cli.h"
#include "diagnostics/report/shapes.h"

typedef struct options {
    bool is_small;
    uint32_t layers;
    int descriptor;
} options;

/* The vocabulary shrinks with the layers, so that the output keeps its share of the work. */
static void write_model(td_fixture *fixture, const void *argument)
{
    const options *o = argument;
    conform_shape shape = report_shape(o->is_small);
    if (o->layers && o->layers < shape.layers)
        shape.vocab = shape.vocab / shape.layers * o->layers;
    shape.layers = o->layers ? o->layers : shape.layers;
    conform_network_write(fixture, &shape, o->descriptor);
}

static int random_model_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--layers", "N", cli_store_u32, offsetof(options, layers), 1, CONFORM_MAX_LAYERS,
         "with fewer, the vocabulary shrinks in proportion (32)"},
        {"--small", NULL, cli_store_switch, offsetof(options, is_small), 0, 0,
         "four layers of width 256, for a software driver"},
        {0}};
    options o = {0};
    const char *path;
    int status;
    if (!cli_parse(&cli_random_model_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv,
                   &path, &status))
        return status;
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
    .summary = "Write a GGUF of an 8B model's shape, to benchmark",
    .details =
        "The weights are random, in Q4_K and Q6_K, and take 4.9 GiB. FILE must not exist.\n\n"
        "Examples:\n"
        "  tandem random-model 8b.gguf && tandem bench 8b.gguf\n",
    .main = random_model_main,
};

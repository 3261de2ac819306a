#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/cli.h"
#include "common/model.h"
#include "common/peers.h"

/* In the order of the help. A row has a heading or a command. */
static const struct {
    const char *heading;
    const cli_command *command;
} rows[] = {
    {.heading = "Use a model"},
    {.command = &cli_run_command},
    {.command = &cli_embed_command},
#if TD_HAVE_SERVER
    {.command = &cli_serve_command},
#endif

#if TD_HAVE_DOWNLOADER
    {.heading = "Download models"},
    {.command = &cli_pull_command},
    {.command = &cli_list_command},
    {.command = &cli_rm_command},
#endif

    {.heading = "See what fits, and how fast it is"},
    {.command = &cli_devices_command},
    {.command = &cli_plan_command},
    {.command = &cli_bench_command},
    {.command = &cli_profile_command},
    {.command = &cli_simulate_command},

    {.heading = "Look into a model"},
    {.command = &cli_tokenize_command},
    {.command = &cli_template_command},
    {.command = &cli_perplexity_command},

    {.heading = "Check a device, or work on Tandem"},
    {.command = &cli_conform_command},
    {.command = &cli_compare_command},
    {.command = &cli_kernels_command},
    {.command = &cli_cpu_kernels_command},
    {.command = &cli_random_model_command},
};

#define ROW_COUNT (sizeof(rows) / sizeof(rows[0]))

static void print_overview(FILE *to)
{
    fputs("Tandem runs language models on a GPU and the CPU together.\n\n"
          "Usage: tandem COMMAND [FLAGS]\n",
          to);
    for (size_t i = 0; i < ROW_COUNT; i++) {
        const cli_command *command = rows[i].command;
        if (command)
            fprintf(to, "  %-12s %-10s  %s\n", command->name, command->operands, command->summary);
        else
            fprintf(to, "\n%s:\n", rows[i].heading);
    }
    fputs("\nMODEL is a GGUF file, a Hugging Face folder, or hf:OWNER/NAME[:QUANT] to download.\n"
          "`tandem COMMAND --help` lists a command's flags.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage.\n"
          "\nExamples:\n"
          "  tandem run hf:HuggingFaceTB/SmolLM2-135M-Instruct\n"
          "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
          "  tandem serve model.gguf\n"
          "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split\n",
          to);
}

static const cli_command *find_command(const char *name)
{
    for (size_t i = 0; i < ROW_COUNT; i++) {
        if (rows[i].command && strcmp(name, rows[i].command->name) == 0)
            return rows[i].command;
    }
    return NULL;
}

static int refuse_command(const char *word)
{
    if (strcmp(word, "serve") == 0)
        return cli_fail(CLI_USAGE, "this build has no serve; configure it with -DTANDEM_SERVER=ON");
    if (strcmp(word, "pull") == 0 || strcmp(word, "list") == 0 || strcmp(word, "rm") == 0)
        return cli_fail(CLI_USAGE, "this build has no %s; configure it with -DTANDEM_DOWNLOADER=ON",
                        word);
    const char *kind = word[0] == '-' ? "flag" : "command";
    const cli_advice *advice = cli_advice_for_command(word);
    if (advice)
        return cli_fail(CLI_USAGE, "unknown %s %s; %s", kind, word, advice->text);
    const char *on_hub = cli_model_repository(word);
    if (word[0] != '-' && strpbrk(word, "/."))
        return cli_fail(CLI_USAGE, "a command comes first, as in `tandem run %s%s`",
                        on_hub ? "hf:" : "", on_hub ? on_hub : word);
    return cli_fail(CLI_USAGE,
                    "unknown %s %s; start with run, bench or devices, or see `tandem --help`", kind,
                    word);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CLI_USAGE;
    }
    const cli_command *command = find_command(argv[1]);
    if (command)
        return command->main(argc - 2, argv + 2);
    if (strcmp(argv[1], "--version") == 0) {
        printf("tandem %s\n", tandem_version());
        return CLI_DONE;
    }
    if (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0 &&
        strcmp(argv[1], "help") != 0)
        return refuse_command(argv[1]);

    command = argc > 2 ? find_command(argv[2]) : NULL;
    if (command)
        return command->main(1, (char *[]){"--help"});
    print_overview(stdout);
    return CLI_DONE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == CLI_DONE)
        return cli_fail(CLI_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}

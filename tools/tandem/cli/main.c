#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/cli.h"

static const cli_command *const commands[] = {
    &cli_run_command,
#if TD_HAVE_SERVER
    &cli_serve_command,
#endif
#if TD_HAVE_DOWNLOADER
    &cli_pull_command,
#endif
    &cli_devices_command,    &cli_plan_command,        &cli_profile_command,
    &cli_bench_command,      &cli_simulate_command,    &cli_conform_command,
    &cli_kernels_command,    &cli_cpu_kernels_command, &cli_random_model_command,
    &cli_perplexity_command, &cli_tokenize_command,    &cli_template_command,
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static void print_overview(FILE *to)
{
    fputs("Tandem runs language models on a GPU and the CPU together.\n\nUsage:\n", to);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  tandem %-12s %-10s  %s\n", commands[i]->name, commands[i]->operands,
                commands[i]->summary);
    fputs("\nMODEL is a GGUF file, a Hugging Face folder, or hf:OWNER/NAME[:QUANT] to download.\n"
          "`tandem COMMAND --help` lists a command's flags.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage.\n"
          "\nExamples:\n"
          "  tandem devices\n"
          "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
          "  tandem serve model.gguf\n"
          "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split\n",
          to);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CLI_USAGE;
    }
    bool wants_help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
                      strcmp(argv[1], "help") == 0;
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (strcmp(argv[1], commands[i]->name) == 0)
            return commands[i]->main(argc - 2, argv + 2);
        if (wants_help && argc > 2 && strcmp(argv[2], commands[i]->name) == 0)
            return commands[i]->main(1, (char *[]){"--help"});
    }
    if (wants_help)
        print_overview(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("tandem %s\n", tandem_version());
    else if (strcmp(argv[1], "serve") == 0 || strcmp(argv[1], "pull") == 0)
        return cli_fail(CLI_USAGE, "this build has no %s; configure it with -DTANDEM_%s=ON",
                        argv[1], argv[1][0] == 's' ? "SERVER" : "DOWNLOADER");
    else
        return cli_fail(CLI_USAGE,
                        "unknown %s %s; start with run, bench or devices, or see `tandem --help`",
                        argv[1][0] == '-' ? "flag" : "command", argv[1]);
    return CLI_DONE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == CLI_DONE)
        return cli_fail(CLI_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}

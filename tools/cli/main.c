#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"

static const struct {
    const char *name, *arguments, *summary;
    cli_command id;
    int (*run)(const cli_options *options);
    const char *details;
} commands[] = {
    {"run", "MODEL", "Generate text for a prompt, piped text or a batch", CLI_RUN, cli_run,
     "A line of a batch is {\"prompt\": \"text\"} or {\"prompt\": [ids]}, continued as it is, or\n"
     "{\"messages\": [...]}, put through the chat template. It may set OpenAI's sampling fields.\n"
     "Results come one a line, in the order of the input.\n"
     "\n"
     "Examples:\n"
     "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
     "  tandem run model.gguf --raw --temperature 0.8 --max-tokens 200 < opening.txt\n"
     "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split \\\n"
     "      --device-kv-tokens 4096 --stats stats.json > results.jsonl\n"},
    {"bench", "MODEL", "Measure prefill and decode speed", CLI_BENCH, cli_bench,
     "Examples:\n"
     "  tandem bench model.gguf --device cpu --read-rate\n"
     "  tandem bench model.gguf --prompt 0 --batch 8 --depth 1024 --json\n"},
    {"devices", "", "List the devices, and why a backend has none", CLI_DEVICES, cli_devices,
     "Examples:\n"
     "  tandem devices --json\n"},
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static void print_overview(FILE *to)
{
    fputs("Tandem runs language models on a GPU and the CPU together.\n\nUsage:\n", to);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  tandem %-7s %-5s  %s\n", commands[i].name, commands[i].arguments,
                commands[i].summary);
    fputs("\nMODEL is a GGUF file or a Hugging Face folder. `tandem COMMAND --help` lists a "
          "command's flags.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage.\n"
          "\nExamples:\n"
          "  tandem devices\n"
          "  tandem run model.gguf -p \"Why is the sky blue?\"\n"
          "  tandem run model.gguf --input batch.jsonl --device vulkan --schedule split\n",
          to);
}

static int run_command(size_t index, int argc, char **argv)
{
    cli_options options;
    if (!cli_parse(commands[index].id, commands[index].name, argc, argv, &options))
        return CLI_USAGE;
    if (!options.help)
        return commands[index].run(&options);
    printf("Usage: tandem %s [FLAGS] %s\n%s. Defaults are in brackets.\n\n", commands[index].name,
           commands[index].arguments, commands[index].summary);
    cli_print_flags(commands[index].id);
    printf("\n%s", commands[index].details);
    return CLI_DONE;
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
        if (strcmp(argv[1], commands[i].name) == 0)
            return run_command(i, argc - 2, argv + 2);
        if (wants_help && argc > 2 && strcmp(argv[2], commands[i].name) == 0)
            return run_command(i, 1, (char *[]){"--help"});
    }
    if (wants_help)
        print_overview(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("tandem %s\n", tandem_version());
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

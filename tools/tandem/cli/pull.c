/* `tandem pull`. */
#include <stdio.h>

#include "common/cli.h"
#include "hub/hub.h"

static int pull_main(int argc, char **argv)
{
    const char *operand;
    int status;
    if (!cli_parse(&cli_pull_command, (cli_flag_group[]){{0}}, argc, argv, &operand, &status))
        return status;
    hub_name name;
    hub_text path;
    tandem_error err;
    if (!hub_name_parse(operand, &name, &err))
        return cli_fail(CLI_USAGE, "%s: %s", operand, err.message);
    if (!hub_get(&name, HUB_NEED_LATEST, &path, &err))
        return cli_fail(CLI_FAILED, "%s: %s", operand, err.message);
    puts(path.text);
    return CLI_DONE;
}

const cli_command cli_pull_command = {
    .name = "pull",
    .operands = "hf:NAME",
    .summary = "Download a model into the Hugging Face cache",
    .details = "The name is hf:OWNER/NAME[@REVISION][:QUANT]. QUANT picks a GGUF file; without it, "
               "pull takes\n"
               "the safetensors files, or else Q4_K_M. It resumes, updates or repairs what the "
               "cache has, and\n"
               "prints the model's path. Every command that takes a MODEL also takes such a name.\n"
               "A model that Tandem cannot run is refused before its weights are fetched.\n"
               "\n"
               "Variables: HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE.\n"
               "\n"
               "Examples:\n"
               "  tandem pull hf:HuggingFaceTB/SmolLM2-135M-Instruct\n"
               "  tandem pull hf:Qwen/Qwen3-8B-GGUF:Q8_0\n",
    .main = pull_main,
};

/* `tandem rm`. */
#include <stdio.h>
#include <string.h>

#include "common/cli.h"
#include "hub/remove.h"
#include "hub/settings.h"
#include "hub/stock.h"

static void tell_what_is_left(const char *root, const hub_name *name)
{
    hub_stock stock = hub_stock_take(root, name);
    for (size_t i = 0; i < stock.count; i++)
        printf("Kept %s\n", stock.models[i].name.text);
    if (stock.other_bytes)
        printf("Kept %s of other files; --all removes them too\n",
               hub_size(stock.other_bytes).text);
    hub_stock_free(&stock);
}

static int rm_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--all", NULL, cli_store_switch, 0, 0, 0,
         "remove the repository: every revision, and every file"},
        {0},
    };
    bool all = false;
    const char *operand;
    int status;
    if (!cli_parse(&cli_rm_command, (cli_flag_group[]){{flags, &all}, {0}}, argc, argv, &operand,
                   &status))
        return status;
    hub_name name;
    tandem_error err;
    if (!hub_name_parse(operand, &name, &err))
        return cli_fail(CLI_USAGE, "%s: %s", operand, err.message);
    if (all && (*name.quant || strchr(operand, '@')))
        return cli_fail(CLI_USAGE,
                        "--all removes a whole repository; leave it out, or write hf:%s/%s",
                        name.owner, name.model);

    hub_settings settings;
    hub_removal removal;
    if (!hub_settings_read(&settings, &err) || !(all ? hub_remove_repository : hub_remove_model)(
                                                   settings.cache.text, &name, &removal, &err))
        return cli_fail(CLI_FAILED, "%s: %s", operand, err.message);
    printf("Removed %s, which freed %s\n", removal.name.text, hub_size(removal.freed_bytes).text);
    tell_what_is_left(settings.cache.text, &name);
    return CLI_DONE;
}

const cli_command cli_rm_command = {
    .name = "rm",
    .operands = "hf:NAME",
    .summary = "Remove a downloaded model",
    .details = "The name is one that `tandem list` shows. Files that another revision shares are "
               "kept, as are\n"
               "those that other programs fetched beside the model.\n"
               "\n"
               "Examples:\n"
               "  tandem rm hf:Qwen/Qwen3-8B-GGUF:Q8_0\n"
               "  tandem rm --all hf:Qwen/Qwen3-8B-GGUF\n",
    .main = rm_main,
};

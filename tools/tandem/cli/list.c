/* `tandem list`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/result.h"
#include "hub/settings.h"
#include "hub/stock.h"

typedef struct inventory {
    const char *root;
    hub_name *repositories;
    hub_stock *stocks; /* one for each repository */
    size_t count;
    uint64_t bytes;
} inventory;

static hub_text repository_name(const inventory *all, size_t index)
{
    return hub_format("hf:%s/%s", all->repositories[index].owner, all->repositories[index].model);
}

static const char *format_of(const hub_stored *model)
{
    return *model->entry.text ? "gguf" : "safetensors";
}

static void print_model(const hub_stored *model)
{
    char date[16] = "";
    struct tm local;
    if (localtime_r(&model->downloaded, &local))
        strftime(date, sizeof(date), "%Y-%m-%d", &local);
    printf("%10s  %-10s  %-11s  %s\n", hub_size(model->bytes).text, date, format_of(model),
           model->name.text);
}

static void print_table(const inventory *all)
{
    if (all->count == 0) {
        printf("No models are in %s; `tandem pull hf:OWNER/NAME` downloads one.\n", all->root);
        return;
    }
    printf("%10s  %-10s  %-11s  %s\n", "SIZE", "DOWNLOADED", "FORMAT", "NAME");
    for (size_t i = 0; i < all->count; i++) {
        for (size_t j = 0; j < all->stocks[i].count; j++)
            print_model(&all->stocks[i].models[j]);
    }
    const char *heading =
        "\nUnfinished downloads and other files, which go with `tandem rm --all`:\n";
    for (size_t i = 0; i < all->count; i++) {
        if (all->stocks[i].other_bytes) {
            printf("%s%10s  %s\n", heading, hub_size(all->stocks[i].other_bytes).text,
                   repository_name(all, i).text);
            heading = "";
        }
    }
    printf("\n%10s  in %s\n", hub_size(all->bytes).text, all->root);
}

static json_t *describe_model(const hub_cache *cache, const hub_stored *model)
{
    hub_text path = hub_cache_file(cache, model->commit.text, model->entry.text);
    return json_pack("{so ss so ss so sI sI}", "name", cli_json_text(model->name.text), "format",
                     format_of(model), "revision", cli_json_text(model->revision.text), "commit",
                     model->commit.text, "path", cli_json_text(path.text), "bytes",
                     (json_int_t)model->bytes, "downloaded", (json_int_t)model->downloaded);
}

static void print_json(const inventory *all)
{
    json_t *models = json_array(), *others = json_array();
    for (size_t i = 0; i < all->count; i++) {
        const hub_stock *stock = &all->stocks[i];
        for (size_t j = 0; j < stock->count; j++)
            json_array_append_new(models, describe_model(&stock->cache, &stock->models[j]));
        if (stock->other_bytes)
            json_array_append_new(others, json_pack("{ss sI}", "name", repository_name(all, i).text,
                                                    "bytes", (json_int_t)stock->other_bytes));
    }
    cli_print_json(json_pack("{so so so sI}", "models", models, "other_files", others, "cache",
                             cli_json_text(all->root), "bytes", (json_int_t)all->bytes),
                   stdout);
}

static int list_main(int argc, char **argv)
{
    static const cli_flag flags[] = {{"--json", NULL, cli_store_switch, 0, 0, 0, "print JSON"},
                                     {0}};
    bool json = false;
    int status;
    if (!cli_parse(&cli_list_command, (cli_flag_group[]){{flags, &json}, {0}}, argc, argv, NULL,
                   &status))
        return status;
    hub_settings settings;
    tandem_error err;
    inventory all = {.root = settings.cache.text};
    if (!hub_settings_read(&settings, &err) ||
        !hub_stock_repositories(all.root, &all.repositories, &all.count, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);

    all.stocks = cli_calloc(all.count, sizeof(*all.stocks));
    for (size_t i = 0; i < all.count; i++) {
        all.stocks[i] = hub_stock_take(all.root, &all.repositories[i]);
        all.bytes += all.stocks[i].bytes;
    }
    (json ? print_json : print_table)(&all);
    for (size_t i = 0; i < all.count; i++)
        hub_stock_free(&all.stocks[i]);
    free(all.stocks);
    free(all.repositories);
    return CLI_DONE;
}

const cli_command cli_list_command = {
    .name = "list",
    .operands = "",
    .summary = "List the downloaded models",
    .details = "They are those in the Hugging Face cache, whichever program fetched them. Each "
               "name works as a\n"
               "MODEL, and with `tandem rm`.\n"
               "\n"
               "Examples:\n"
               "  tandem list --json\n",
    .main = list_main,
};

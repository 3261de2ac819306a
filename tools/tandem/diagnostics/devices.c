/* `tandem devices`. */
#include "common/cli.h"
#include "common/result.h"
#include "common/wording.h"
#include "engine/backends.h"

static const char *kind_name(td_device_kind kind)
{
    static const char *const names[] = {
        [TD_DEVICE_CPU] = "cpu",
        [TD_DEVICE_SOFTWARE] = "software",
        [TD_DEVICE_INTEGRATED] = "integrated",
        [TD_DEVICE_DISCRETE] = "discrete",
    };
    return names[kind];
}

static void print_table(const char *automatic)
{
    td_listing listing;
    printf("%-9s %-10s %10s  %s\n", "DEVICE", "KIND", "FREE", "NAME");
    for (size_t backend = 0; td_backend_list(backend, &listing); backend++) {
        for (const td_device_info *info = listing.devices; info < listing.devices + listing.count;
             info++)
            printf("%-9s %-10s %10s  %s; %s\n", td_device_id_of(info).text, kind_name(info->kind),
                   td_size(info->free_bytes).text, info->name, info->driver);
        if (listing.count == 0)
            printf("%-9s none: %s\n", listing.backend,
                   cli_with_flags(listing.why_none.message).text);
    }
    printf("\n--device auto takes %s, unless a model's profile finds another faster.\n", automatic);
}

static void print_json(const char *automatic)
{
    td_listing listing;
    json_t *devices = json_array(), *unavailable = json_object();
    for (size_t backend = 0; td_backend_list(backend, &listing); backend++) {
        for (const td_device_info *info = listing.devices; info < listing.devices + listing.count;
             info++)
            json_array_append_new(
                devices, json_pack("{sssssssososI}", "id", td_device_id_of(info).text, "backend",
                                   listing.backend, "kind", kind_name(info->kind), "name",
                                   cli_json_text(info->name), "driver", cli_json_text(info->driver),
                                   "free_bytes", (json_int_t)info->free_bytes));
        if (listing.count == 0)
            json_object_set_new(unavailable, listing.backend,
                                cli_json_text(cli_with_flags(listing.why_none.message).text));
    }
    cli_print_json(
        json_pack("{sososs}", "devices", devices, "unavailable", unavailable, "auto", automatic),
        stdout);
}

static int devices_main(int argc, char **argv)
{
    static const cli_flag flags[] = {{"--json", NULL, cli_store_switch, 0, 0, 0, "print JSON"},
                                     {0}};
    bool json = false;
    int status;
    if (!cli_parse(&cli_devices_command, (cli_flag_group[]){{flags, &json}, {0}}, argc, argv, NULL,
                   &status))
        return status;
    td_device_info automatic;
    tandem_error err;
    if (td_device_choose("auto", &automatic, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    (json ? print_json : print_table)(td_device_id_of(&automatic).text);
    return CLI_DONE;
}

const cli_command cli_devices_command = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices, and why a backend has none",
    .details = "Examples:\n"
               "  tandem devices --json\n",
    .main = devices_main,
};

/* `tandem devices`. */
#include "base/error.h"
#include "common/cli.h"
#include "common/result.h"
#include "common/wording.h"

static const char *const kind_names[] = {
    [TANDEM_DEVICE_CPU] = "cpu",
    [TANDEM_DEVICE_SOFTWARE] = "software",
    [TANDEM_DEVICE_INTEGRATED] = "integrated",
    [TANDEM_DEVICE_DISCRETE] = "discrete",
};

static void print_table(const tandem_devices *all)
{
    printf("%-9s %-10s %10s  %s\n", "DEVICE", "KIND", "FREE", "NAME");
    for (size_t b = 0; b < all->backend_count; b++) {
        const tandem_backend *backend = all->backends[b];
        for (size_t i = 0; i < backend->device_count; i++) {
            const tandem_device *device = backend->devices[i];
            printf("%-9s %-10s %10s  %s; %s\n", device->id, kind_names[device->kind],
                   td_size(device->free_bytes).text, device->name, device->driver);
        }
        if (backend->why_none)
            printf("%-9s none: %s\n", backend->name, cli_with_flags(backend->why_none).text);
    }
    printf("\n--device auto takes %s, unless a model's profile finds another faster.\n",
           all->automatic);
}

static json_t *describe(const tandem_backend *backend, const tandem_device *device)
{
    return json_pack("{sssssssososI}", "id", device->id, "backend", backend->name, "kind",
                     kind_names[device->kind], "name", cli_json_text(device->name), "driver",
                     cli_json_text(device->driver), "free_bytes", (json_int_t)device->free_bytes);
}

static void print_json(const tandem_devices *all)
{
    json_t *devices = json_array(), *unavailable = json_object();
    for (size_t b = 0; b < all->backend_count; b++) {
        const tandem_backend *backend = all->backends[b];
        for (size_t i = 0; i < backend->device_count; i++)
            json_array_append_new(devices, describe(backend, backend->devices[i]));
        if (backend->why_none)
            json_object_set_new(unavailable, backend->name,
                                cli_json_text(cli_with_flags(backend->why_none).text));
    }
    cli_print_json(json_pack("{sososs}", "devices", devices, "unavailable", unavailable, "auto",
                             all->automatic),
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
    tandem_devices *devices;
    tandem_error err;
    if (tandem_devices_list(&devices, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    (json ? print_json : print_table)(devices);
    tandem_devices_free(devices);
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

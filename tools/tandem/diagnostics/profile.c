/* `tandem profile`. */
#include <stdlib.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/output.h"
#include "engine/model.h"
#include "engine/report.h"

static void print_curve(const char *name, const td_curve *curve, const char *unit)
{
    uint32_t last = curve->count - 1;
    printf("  %-22s %10.1f us for %.0f %s", name, curve->ns[0] / 1e3, curve->x[0], unit);
    if (last)
        printf(", %.1f us for %.0f", curve->ns[last] / 1e3, curve->x[last]);
    putchar('\n');
}

static void print_costs(const td_subject *subject, const td_costs *costs)
{
    double page_bytes = td_mean_page_bytes(&subject->model->spec);
    printf("%s (%s), measured, for one layer\n", td_device_id_of(subject->device).text,
           subject->device->name);
    print_curve("dense", &costs->dense, "row");
    print_curve("logits, once a step", &costs->head, "row");
    print_curve("prefill attention", &costs->prefill, "pairs");
    print_curve("decode attention", &costs->device_attention.by_tokens, "tokens");
    if (subject->device->kind == TD_DEVICE_CPU)
        return;
    print_curve("attention on the CPU", &costs->host_attention.by_tokens, "tokens");
    printf("  %-22s %10.1f GB/s on the bus, %.1f GB/s into the host pool\n", "copies",
           page_bytes / costs->bus_page_ns, page_bytes / costs->host_page_ns);
    printf("  %-22s %10.1f us, and %.1f us to cut a step\n", "hand-off", costs->hand_off_ns / 1e3,
           costs->launch_ns / 1e3);
}

/* --output gets the last device's, which is the one that --profile stands for. */
static tandem_status report(const td_setup *setup, const td_placement *placement,
                            const char *output, tandem_error *err)
{
    for (uint32_t site = 0; site < placement->site_count; site++) {
        if (!td_share_computes(&placement->shares[site]))
            continue;
        td_subject subject = td_setup_subject(setup, site);
        td_profile profile = {td_profile_key_of(&subject), false, setup->costs[site]};
        td_path cached = td_profile_path(&profile.key);
        const char *path = output && site + 1 == placement->site_count ? output : cached.text;
        if (!setup->has_costs[site])
            return td_fail(err, TANDEM_E_DEVICE, "no profile of %s was taken",
                           td_device_id_of(subject.device).text);
        print_costs(&subject, &profile.costs);
        TD_TRY(td_profile_write(path, &profile, err));
        printf("  stored in %s\n", path);
    }
    return TANDEM_OK;
}

static tandem_status measure(td_setup *setup, const char *output, tandem_error *err)
{
    td_fit fit;
    if (output && !td_profile_may_replace(output))
        return td_fail(err, TANDEM_E_IO,
                       "--output would overwrite %s, which is not a profile; name another file",
                       output);
    TD_TRY(td_setup_choose(setup, err));
    TD_TRY(td_setup_fit(setup, &fit, err));
    if (td_setup_is_auto(setup))
        printf("--device auto takes %s: %s\n", td_placement_ids(&fit.placement).text, setup->why);
    return report(setup, &fit.placement, output, err);
}

static int profile_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--output", "FILE", cli_store_text, 0, 0, 0, "also write it here, for --profile"}, {0}};
    const char *name, *output = NULL;
    cli_engine_options engine;
    cli_flag_group groups[] = {{flags, (void *)&output}, cli_engine_flags(&engine), {0}};
    int status;
    if (!cli_parse(&cli_profile_command, groups, argc, argv, &name, &status))
        return status;
    if (engine.params.profile_path)
        return cli_fail(CLI_USAGE, "--profile reads a profile; to write one, use --output");
    if (!cli_engine_settle(&engine) || !cli_output_check_unshared("--output", output))
        return CLI_USAGE;
    tandem_model *model = cli_model_open(name);
    if (!model)
        return CLI_FAILED;

    td_setup *setup = cli_calloc(1, sizeof(*setup));
    tandem_error err;
    bool failed = td_setup_init(setup, model->network, &engine.params, TD_PROFILING_FULL, &err) ||
                  measure(setup, output, &err);
    td_setup_destroy(setup);
    free(setup);
    tandem_model_close(model);
    return failed ? cli_fail_engine(&err) : CLI_DONE;
}

const cli_command cli_profile_command = {
    .name = "profile",
    .operands = "MODEL",
    .summary = "Measure and store what a model's work costs on a device",
    .details = "A first run takes a quick profile by itself; this one is finer.\n\n"
               "Examples:\n"
               "  tandem profile model.gguf\n"
               "  tandem profile model.gguf --device vulkan --output card.json\n",
    .main = profile_main,
};

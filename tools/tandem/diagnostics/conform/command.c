#include "diagnostics/conform/command.h"

#include <stdlib.h>

#include "common/cli.h"
#include "common/output.h"
#include "common/result.h"
#include "common/shell.h"
#include "diagnostics/conform/report.h"
#include "diagnostics/conform/variants_flag.h"
#include "diagnostics/report/cubin.h"

typedef struct options {
    const char *device, *filter, *junit, *cubin;
    bool json, list, as_pi5, staged;
    uint32_t seed, variants;
    uint64_t binding_bytes;
    double case_seconds, total_seconds;
} options;

static const char *store_limits(const cli_flag *flag, const char *value, void *field,
                                char wanted[96])
{
    (void)flag;
    (void)wanted;
    *(bool *)field = strcmp(value, "pi5") == 0;
    return *(bool *)field ? NULL : "pi5";
}

#define AT(field) offsetof(options, field)

static const cli_flag flags[] = {
    {"--device", "D", cli_store_text, AT(device), 0, 0, "auto, cpu, or a backend such as vulkan:0"},
    {"--filter", "P,...", cli_store_text, AT(filter), 0, 0,
     "only cases with such parts in their names"},
    {"--seed", "N", cli_store_u32, AT(seed), 0, UINT32_MAX, "of the cases' data; default 1"},
    {"--list", NULL, cli_store_switch, AT(list), 0, 0, "print the cases' names, and run none"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {"--junit", "FILE", cli_store_text, AT(junit), 0, 0, "also write JUnit XML"},
    {"--variants", "V,...", conform_store_variants, AT(variants), 0, 0,
     "the only kernel variants that a GPU may use"},
    {"--cubin", "FILE", cli_store_text, AT(cubin), 0, 0, REPORT_CUBIN_HELP},
    {"--limits", "pi5", store_limits, AT(as_pi5), 0, 0, "impose a Raspberry Pi 5's limits"},
    {"--binding-size", "SIZE", cli_store_size, AT(binding_bytes), 0, 0, "the largest binding"},
    {"--staged", NULL, cli_store_switch, AT(staged), 0, 0, "keep kernels out of host memory"},
    {"--timeout", "TIME", cli_store_seconds, AT(case_seconds), 0.001, 86400,
     "after which a case counts as hung; default 120s"},
    {"--time-limit", "TIME", cli_store_seconds, AT(total_seconds), 0.001, 86400,
     "after which the remaining cases are skipped"},
    {0},
};

static int impose_limits(const options *o, td_device_info *info)
{
    if (!conform_keep_variants(o->variants, info))
        return CLI_FAILED;
    if (o->staged)
        info->variants &= ~TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    if (o->binding_bytes)
        info->max_binding_bytes = TD_MIN(info->max_binding_bytes, o->binding_bytes);
    if (o->as_pi5) {
        info->limits.shared_bytes = TD_MIN(info->limits.shared_bytes, 16384);
        info->limits.invocations = TD_MIN(info->limits.invocations, 256);
        info->limits.has_f16 = info->limits.has_int8 = false;
    }
    return CLI_DONE;
}

static cli_text write_command(const options *o, const td_device_info *info)
{
    char seed[16], binding[24], variants[256] = "";
    snprintf(seed, sizeof(seed), "%" PRIu32, o->seed);
    snprintf(binding, sizeof(binding), "%" PRIu64, o->binding_bytes);
    conform_name_variants(o->variants, variants, sizeof(variants));
    cli_text command = {0};
    cli_shell_append(&command, "tandem conform --device ", td_device_id_of(info).text);
    cli_shell_append(&command, " --seed ", seed);
    cli_shell_append(&command, " --limits ", o->as_pi5 ? "pi5" : NULL);
    cli_shell_append(&command, " --binding-size ", o->binding_bytes ? binding : NULL);
    cli_shell_append(&command, " ", o->staged ? "--staged" : NULL);
    cli_shell_append(&command, " --variants ", o->variants ? variants : NULL);
    cli_shell_append(&command, " --cubin ", o->cubin);
    return command;
}

static int run_suite(const options *o, const conform_suite *suite)
{
    static const cli_output_kind kind = {.flag = "--junit",
                                         .noun = "a report of `tandem conform`",
                                         .opening = "<?xml ",
                                         .mark = "name=\"command\" value=\"tandem conform "};
    FILE *junit = o->junit ? cli_output_open(&kind, o->junit) : NULL;
    if (o->junit && !junit)
        return CLI_FAILED;
    cli_text command = write_command(o, &suite->info);
    conform_report report = {suite, o->seed, command.data, o->json ? NULL : stdout};
    conform_report_begin(&report);
    bool in_time = conform_run_cases(&(conform_run){suite, o->seed, o->case_seconds,
                                                    o->total_seconds, conform_report_add, &report});
    conform_tally sum = conform_report_end(&report);
    if (o->json)
        cli_print_json(conform_report_json(&report), stdout);
    bool is_saved = !junit || cli_output_begin(junit, o->junit);
    if (junit && is_saved) {
        conform_report_junit(&report, junit);
        is_saved = cli_output_close(junit, o->junit);
    }
    conform_report_free(&report);
    free(command.data);

    if (!is_saved)
        return CLI_FAILED;
    if (sum.failed)
        return cli_fail(CLI_FAILED, "%zu of %zu cases failed", sum.failed, suite->count);
    if (!in_time)
        return cli_fail(CLI_FAILED, "the time limit was reached before every case had run");
    return CLI_DONE;
}

int conform_command(int argc, char **argv, const td_device_info *device)
{
    options o = {.seed = 1, .case_seconds = 120};
    int status;
    if (!cli_parse(&cli_conform_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, NULL,
                   &status))
        return status;
    td_device_info info;
    tandem_error err;
    if (device)
        info = *device;
    else if (conform_find_device(o.device, o.case_seconds, &info, &err))
        return cli_fail_engine(&err);
    if ((status = impose_limits(&o, &info)))
        return status;
    if (!report_cubin_open(o.list ? NULL : o.cubin, &info))
        return CLI_FAILED;

    conform_suite suite = conform_suite_make(&info, o.filter);
    for (size_t i = 0; o.list && i < suite.count; i++)
        puts(suite.cases[i].name);
    if (!suite.count)
        status = cli_fail(CLI_USAGE, "no case of %s matches --filter %s; --list shows the names",
                          td_device_id_of(&info).text, o.filter);
    else if (!o.list)
        status = run_suite(&o, &suite);
    conform_suite_free(&suite);
    return report_cubin_close(o.cubin, &info, status);
}

static int conform_main(int argc, char **argv)
{
    return conform_command(argc, argv, NULL);
}

const cli_command cli_conform_command = {
    .name = "conform",
    .operands = "",
    .summary = "Check that a device computes correctly",
    .details = "Compares every op, whole layers and a small model with f64 references, once for\n"
               "each kernel variant or instruction set that the device has. Needs no files.\n\n"
               "Examples:\n"
               "  tandem conform --device vulkan --junit results.xml\n"
               "  tandem conform --device cpu --filter 'matmul/q4_*,layer'\n",
    .main = conform_main,
};

/* `tandem compare`. */
#include <stdlib.h>

#include "common/cli.h"
#include "common/input.h"
#include "common/model.h"
#include "common/result.h"
#include "common/shell.h"
#include "diagnostics/compare/report.h"
#include "diagnostics/compare/supervise.h"
#include "diagnostics/conform/variants_flag.h"
#include "diagnostics/conform/worker.h"
#include "diagnostics/report/cubin.h"
#include "engine/model.h"
#include "engine/setup.h"
#include "tuning/select.h"
#include "tuning/tune.h"

#define DEFAULT_PROMPT                                                                          \
    "On 14 March the keeper climbed all 212 steps, lit the lamp, and wrote in her log: \"Wind " \
    "north-west, 6 knots; two boats (one red) still out.\" Why had neither of them turned back?"

/* With the other requests' rows, a step of 48. */
#define DEFAULT_TOKENS 42U

#define HANG_SECONDS 120

typedef struct options {
    const char *model, *device, *against, *prompt, *only, *cubin;
    tandem_engine_params params;
    uint32_t variants;
    double hang_seconds;
    bool json;
} options;

#define AT(field) offsetof(options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--device", "D", cli_store_text, AT(device), 0, 0, "the device to test, such as vulkan:0 (auto)"},
    {"--against", "D", cli_store_text, AT(against), 0, 0, "the device to compare it with (cpu)"},
    {"--prompt", "TEXT", cli_store_text, AT(prompt), 0, 0, "of up to 2,000 tokens (a short one)"},
    {"--only", "STEP:OP[-OP]", cli_store_text, AT(only), 0, 0,
     "all that the device runs, such as decode:17 (everything)"},
    {"--variants", "V,...", conform_store_variants, AT(variants), 0, 0,
     "its only kernel variants, for every size that they take"},
    {"--cubin", "FILE", cli_store_text, AT(cubin), 0, 0, REPORT_CUBIN_HELP},
    {"--kv-type", "f16|q8_0", cli_store_text, AT(params.kv_type), 0, 0, "type of the KV cache (f16)"},
    {"--quantize", "q8_0|q4_0", cli_store_text, AT(params.quantize), 0, 0,
     "convert 16- and 32-bit weights while they load"},
    {"--timeout", "TIME", cli_store_seconds, AT(hang_seconds), 0.001, 86400,
     "after which a program counts as hung (120s)"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {0},
};
/* clang-format on */

static cli_text write_command(const options *o, const compare_comparison *c)
{
    cli_text command = {0};
    char variants[256] = "", timeout[32];
    snprintf(timeout, sizeof(timeout), "%gs", o->hang_seconds);
    conform_name_variants(o->variants, variants, sizeof(variants));
    cli_shell_append(&command, "tandem compare ", o->model);
    cli_shell_append(&command, " --device ", td_device_id_of(&c->tested).text);
    cli_shell_append(&command, " --against ",
                     o->against ? td_device_id_of(&c->against).text : NULL);
    cli_shell_append(&command, " --prompt ", o->prompt);
    cli_shell_append(&command, " --variants ", o->variants ? variants : NULL);
    cli_shell_append(&command, " --cubin ", o->cubin);
    cli_shell_append(&command, " --timeout ", o->hang_seconds != HANG_SECONDS ? timeout : NULL);
    cli_shell_append(&command, " --kv-type ", o->params.kv_type);
    cli_shell_append(&command, " --quantize ", o->params.quantize);
    return command;
}

static uint32_t parse_number(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    uint32_t number = digits > 0 && digits < 9 ? (uint32_t)strtoul(*text, NULL, 10) : UINT32_MAX;
    *text += digits;
    return number;
}

/* False after saying why. */
static bool parse_only(const char *text, const compare_script *script, compare_range *out)
{
    *out = (compare_range){.script = script};
    size_t length = strcspn(text, ":");
    for (const compare_step *step = script->steps; step < script->steps + COMPARE_STEPS; step++) {
        if (strlen(step->name) == length && strncmp(step->name, text, length) == 0)
            out->step = step;
    }
    if (!out->step || !text[length])
        return !cli_fail(CLI_USAGE, "--only takes a step (prompt, decode, batch, mixed or split) "
                                    "and an op's number, such as decode:17 or prompt:4-6");
    const char *rest = text + length + 1;
    out->first = out->last = parse_number(&rest);
    if (*rest == '-') {
        rest++;
        out->last = parse_number(&rest);
    }
    if (*rest || !compare_can_run_alone(*out))
        return !cli_fail(CLI_USAGE,
                         "--only %s names no ops that this step runs together; take their numbers, "
                         "which are below %u, from one layer of the table",
                         text, script->op_count);
    return true;
}

static void prefer_variants(uint32_t variants, td_device_info *info)
{
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++) {
        td_op_kind kind = td_variant_traits_of(variant)->op;
        if (variants & TD_VARIANT_BIT(variant) && kind != TD_OP_KINDS)
            memset(kind == TD_OP_MATMUL ? info->tuning.matmul : info->tuning.attention,
                   (int)variant + 1, TD_ROW_CLASSES);
    }
}

/* From what the cache knows. A device that an engine would refuse keeps all its kernels: it is the
 * very one to look into. */
static void select_as_an_engine(const td_setup *setup, td_device_info *info)
{
    td_device_info selected = *info;
    selected.variants &=
        ~TD_VENDOR_VARIANTS; /* an engine looks for those only if tuning names one */
    td_needs needs;
    tandem_error why;
    if (!td_needs_of(setup->model, setup->quantize, info, &needs, &why) &&
        !td_select_kernels(&selected, &needs, TD_EFFORT_STORED, &setup->params, &why))
        *info = selected;
}

static int choose_devices(const options *o, const td_setup *setup, compare_comparison *c)
{
    tandem_error err;
    if (conform_find_device(o->device, o->hang_seconds, &c->tested, &err) ||
        conform_find_device(o->against ? o->against : "cpu", o->hang_seconds, &c->against, &err))
        return cli_fail_engine(&err);
    if (c->tested.kind == TD_DEVICE_CPU && !o->device)
        return cli_fail(CLI_FAILED,
                        "there is no discrete GPU; name one of `tandem devices` with --device");
    if (!conform_keep_variants(o->variants, &c->tested))
        return CLI_FAILED;
    if (o->variants)
        prefer_variants(o->variants, &c->tested);
    else if (c->tested.kind != TD_DEVICE_CPU)
        select_as_an_engine(setup, &c->tested);
    return CLI_DONE;
}

static int run_comparison(const options *o, compare_comparison *c)
{
    cli_text command = write_command(o, c);
    compare_report report = {
        .comparison = c, .command = command.data, .table = o->json ? NULL : stdout};
    compare_supervisor supervisor = {o->hang_seconds, compare_report_add, &report};
    c->results = compare_results_make(c->script);
    compare_report_begin(&report);

    tandem_error err;
    int status = CLI_DONE;
    tandem_status failure = compare_supervise(&supervisor, c, &err);
    if (!failure || c->results->has_divergence) {
        compare_report_end(&report);
        if (o->json)
            cli_print_json(compare_report_json(&report), stdout);
    }
    if (failure)
        status = cli_fail(CLI_FAILED, "%s", err.message);
    else if (c->results->has_divergence)
        status = cli_fail(CLI_FAILED, "%s diverges, first at op %u",
                          td_device_id_of(&c->tested).text, c->results->first.number);
    compare_results_free(c->results);
    free(command.data);
    return status;
}

static int compare_on(const options *o, const td_setup *setup, tandem_tokens prompt)
{
    if (!o->prompt)
        prompt.count = TD_MIN(prompt.count, DEFAULT_TOKENS);
    if (prompt.count == 0 || prompt.count > COMPARE_MAX_PROMPT)
        return cli_fail(CLI_USAGE, "--prompt has %zu tokens; it takes from 1 to %u", prompt.count,
                        COMPARE_MAX_PROMPT);
    compare_script script = compare_script_make(setup->model, prompt);
    compare_comparison c = {.script = &script, .quantize = setup->quantize, .narrows = !o->only};
    int status = o->only && !parse_only(o->only, &script, &c.only) ? CLI_USAGE
                                                                   : choose_devices(o, setup, &c);
    if (!status && !report_cubin_open(o->cubin, &c.tested))
        status = CLI_FAILED;
    if (!status)
        status = report_cubin_close(o->cubin, &c.tested, run_comparison(o, &c));
    compare_script_free(&script);
    return status;
}

static int compare_main(int argc, char **argv)
{
    options o = {.params = {.size = sizeof(o.params), .log = cli_log},
                 .hang_seconds = HANG_SECONDS};
    int status;
    if (!cli_parse(&cli_compare_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, &o.model,
                   &status))
        return status;
    tandem_model *model = cli_model_open(o.model);
    if (!model)
        return CLI_FAILED;

    const char *text = o.prompt ? o.prompt : DEFAULT_PROMPT;
    tandem_tokens prompt = {0};
    td_setup setup;
    tandem_error err;
    if (td_setup_init(&setup, model->network, &o.params, TD_PROFILING_NONE, &err) ||
        tandem_model_tokenize(model, text, strlen(text), 0, &prompt, &err))
        status = cli_fail_engine(&err);
    else
        status = compare_on(&o, &setup, prompt);
    tandem_tokens_free(&prompt);
    td_setup_destroy(&setup);
    tandem_model_close(model);
    return status;
}

const cli_command cli_compare_command = {
    .name = "compare",
    .operands = "MODEL",
    .summary = "Find the first op of a model that a device gets wrong",
    .details =
        "Runs a prompt and a few decodes on two devices, and gives the error after each op of\n"
        "each layer. An op diverges if it is also beyond its tolerance of an f64 reference.\n\n"
        "Examples:\n"
        "  tandem compare model.gguf --device vulkan\n"
        "  tandem compare model.gguf --device cuda --against vulkan --json\n"
        "  tandem compare model.gguf --device vulkan --only decode:17\n",
    .main = compare_main,
};

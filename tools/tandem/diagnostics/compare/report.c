#include "diagnostics/compare/report.h"

#include <math.h>
#include <stdlib.h>

#include "common/result.h"
#include "common/shell.h"
#include "common/wording.h"
#include "diagnostics/conform/variants_flag.h"

/* The first tensor that an op reads; NULL if it has none. */
static const char *tensor_of(const compare_script *script, const compare_op *op)
{
    td_role role = op->node->first_role;
    if (role == TD_ROLE_OUTPUT && td_model_is_tied(script->model))
        role = TD_ROLE_EMBEDDING;
    const td_source *source = &script->model->sources[td_role_index(role, op->segment->layer)];
    const td_tensor *tensor = source->matrices ? source->matrices[0].tensor : source->vector.tensor;
    return role != TD_ROLE_NONE && tensor ? tensor->name : NULL;
}

static bool is_in_a_layer(const compare_op *op)
{
    return op->segment->kind >= TD_SEGMENT_QKV && op->segment->kind <= TD_SEGMENT_LAYER_END;
}

/* Some faults have no size, such as a stray write. */
static double share_of(const compare_finding *finding)
{
    return fmax(finding->outcome.worst, compare_diverges(finding) ? 1 : 0);
}

/* Over the steps; negative if the op was not examined. */
static double worst_of(const compare_comparison *c, uint32_t number)
{
    double worst = -1;
    for (size_t step = 0; step < COMPARE_STEPS; step++) {
        if (compare_finding_of(c->results, step, number)->is_made)
            worst = fmax(worst, share_of(compare_finding_of(c->results, step, number)));
    }
    return worst;
}

static double worst_of_all(const compare_comparison *c)
{
    double worst = 0;
    for (uint32_t number = 0; number < c->script->op_count; number++)
        worst = fmax(worst, worst_of(c, number));
    return worst;
}

static cli_text repeat_command(const compare_report *report)
{
    compare_range range = report->comparison->results->first.range;
    char only[48];
    int used = snprintf(only, sizeof(only), "%s:%u", range.step->name, range.first);
    if (range.last > range.first)
        snprintf(only + used, sizeof(only) - (size_t)used, "-%u", range.last);
    cli_text command = {0};
    cli_text_append(&command, report->command, strlen(report->command));
    cli_shell_append(&command, " --only ", only);
    return command;
}

/* A run that fails leaves no result, and does not tell its variants. */
static bool has_result(const compare_finding *finding)
{
    return finding->error >= 0;
}

typedef struct names {
    char text[256];
} names;

static names variants_of(const compare_finding *finding)
{
    names out = {""};
    conform_name_variants(finding->variants ? finding->variants
                                            : TD_VARIANT_BIT(TD_VARIANT_PORTABLE),
                          out.text, sizeof(out.text));
    return out;
}

void compare_report_begin(const compare_report *report)
{
    const compare_comparison *c = report->comparison;
    if (!report->table)
        return;
    fprintf(report->table, "Device:  %s, %s; %s\n", td_device_id_of(&c->tested).text,
            c->tested.name, c->tested.driver);
    fprintf(report->table, "Against: %s, %s; %s\n\n", td_device_id_of(&c->against).text,
            c->against.name, c->against.driver);
    fputs(
        "Each step's column has the relative error between the devices, on the same inputs, and a "
        "!\n"
        "if the op diverges. WORST is the error against f64, as a share of the op's tolerance.\n\n",
        report->table);
    fprintf(report->table, "%5s %5s  %-11s", "OP", "LAYER", "KIND");
    for (const compare_step *step = c->script->steps; step < c->script->steps + COMPARE_STEPS;
         step++)
        fprintf(report->table, "%8s ", step->name);
    fprintf(report->table, "%8s  %s\n", "WORST", "WEIGHTS");
}

static void print_op(const compare_report *report, uint32_t number)
{
    const compare_comparison *c = report->comparison;
    const compare_op *op = &c->script->ops[number];
    char layer[16] = "-";
    if (is_in_a_layer(op))
        snprintf(layer, sizeof(layer), "%u", op->segment->layer);
    fprintf(report->table, "%5u %5s  %-11s", number, layer, td_op_name(op->kind));
    for (size_t step = 0; step < COMPARE_STEPS; step++) {
        const compare_finding *finding = compare_finding_of(c->results, step, number);
        if (finding->is_made && !has_result(finding))
            fprintf(report->table, "%8s!", "none");
        else if (finding->is_made)
            fprintf(report->table, "%8.1e%c", finding->error,
                    compare_diverges(finding) ? '!' : ' ');
        else
            fprintf(report->table, "%8s ", "-");
    }
    const char *tensor = tensor_of(c->script, op);
    double worst = worst_of(c, number);
    fprintf(report->table, worst < 1000 ? "%8.2f%s%s\n" : "%8.0e%s%s\n", worst, tensor ? "  " : "",
            tensor ? tensor : "");
}

void compare_report_add(void *user, uint32_t end)
{
    compare_report *report = user;
    if (!report->table)
        return;
    for (; report->printed < end; report->printed++) {
        if (worst_of(report->comparison, report->printed) >= 0)
            print_op(report, report->printed);
    }
    fflush(report->table);
}

static void print_divergence(const compare_report *report)
{
    const compare_script *script = report->comparison->script;
    const compare_divergence *first = &report->comparison->results->first;
    const compare_op *op = &script->ops[first->number];
    FILE *to = report->table;
    fprintf(to, "\nThe first op that diverges is %u, %s", first->number, td_op_name(op->kind));
    if (is_in_a_layer(op))
        fprintf(to, " in layer %u", op->segment->layer);
    fprintf(to, ", in the step \"%s\"", first->range.step->name);
    if (has_result(&first->finding))
        fprintf(to, ", on the kernels: %s", variants_of(&first->finding).text);
    fputs(".\n", to);
    if (first->range.last > first->range.first && report->comparison->narrows)
        fprintf(to, "It diverges only in one program with its neighbours, ops %u to %u.\n",
                first->range.first, first->range.last);
    cli_text repeat = repeat_command(report);
    fprintf(to, "  %s\n  %s\n", cli_with_flags(first->finding.outcome.why.message).text,
            repeat.data);
    free(repeat.data);
}

void compare_report_end(const compare_report *report)
{
    if (!report->table)
        return;
    if (report->comparison->results->has_divergence)
        print_divergence(report);
    else
        fprintf(report->table, "\nNo op diverges. The worst error is %.2f of its tolerance.\n",
                worst_of_all(report->comparison));
}

static json_t *finding_json(const compare_script *script, const compare_step *step, uint32_t number,
                            const compare_finding *finding)
{
    const compare_op *op = &script->ops[number];
    const char *tensor = tensor_of(script, op);
    return json_pack("{sisosssosssosfsb}", "number", (int)number, "layer",
                     is_in_a_layer(op) ? json_integer(op->segment->layer) : json_null(), "op",
                     td_op_name(op->kind), "weights", tensor ? cli_json_text(tensor) : json_null(),
                     "step", step->name, "error",
                     has_result(finding) ? json_real(finding->error) : json_null(), "worst",
                     share_of(finding), "diverges", compare_diverges(finding));
}

static json_t *divergence_json(const compare_report *report)
{
    const compare_divergence *first = &report->comparison->results->first;
    const compare_range range = first->range;
    json_t *object = finding_json(range.script, range.step, first->number, &first->finding);
    json_t *together = json_array();
    for (uint32_t number = range.first; number <= range.last; number++) {
        if (compare_step_has(range.step, &range.script->ops[number]))
            json_array_append_new(together,
                                  json_string(td_op_name(range.script->ops[number].kind)));
    }
    json_object_set_new(object, "program", together);
    json_object_set_new(object, "variants",
                        has_result(&first->finding) ? json_string(variants_of(&first->finding).text)
                                                    : json_null());
    json_object_set_new(object, "message",
                        cli_json_text(cli_with_flags(first->finding.outcome.why.message).text));
    cli_text repeat = repeat_command(report);
    json_object_set_new(object, "repeat", cli_json_text(repeat.data));
    free(repeat.data);
    return object;
}

json_t *compare_report_json(const compare_report *report)
{
    const compare_comparison *c = report->comparison;
    json_t *ops = json_array();
    for (uint32_t number = 0; number < c->script->op_count; number++) {
        for (size_t step = 0; step < COMPARE_STEPS; step++) {
            const compare_finding *finding = compare_finding_of(c->results, step, number);
            if (finding->is_made)
                json_array_append_new(
                    ops, finding_json(c->script, &c->script->steps[step], number, finding));
        }
    }
    return json_pack(
        "{sssososssfsoso}", "device", td_device_id_of(&c->tested).text, "name",
        cli_json_text(c->tested.name), "driver", cli_json_text(c->tested.driver), "against",
        td_device_id_of(&c->against).text, "worst", worst_of_all(c), "first_divergence",
        c->results->has_divergence ? divergence_json(report) : json_null(), "ops", ops);
}

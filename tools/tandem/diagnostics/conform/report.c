#include "diagnostics/conform/report.h"

#include <math.h>
#include <stdlib.h>

#include "common/cli.h"
#include "common/result.h"
#include "common/wording.h"

#define COLUMNS "%-32s %6s %6s %7s %6s %8s\n"

static bool has_failed(const conform_result *result)
{
    return result->outcome.verdict == TD_VERDICT_WRONG ||
           result->outcome.verdict == TD_VERDICT_ERROR;
}

static conform_tally tally(const conform_report *report, size_t first, size_t end)
{
    conform_tally sum = {0};
    for (const conform_result *r = report->results + first; r < report->results + end; r++) {
        sum.passed += r->outcome.verdict == TD_VERDICT_RIGHT;
        sum.failed += has_failed(r);
        sum.skipped += r->outcome.verdict == TD_VERDICT_SKIPPED;
        sum.worst = fmax(sum.worst, r->outcome.worst);
        sum.seconds += r->seconds;
    }
    return sum;
}

/* A group is the first two parts of a name. */
static int group_length(const char *name)
{
    const char *second = strchr(name, '/') + 1;
    return (int)(second - name) + (int)strcspn(second, "/");
}

typedef struct line {
    char text[1024];
} line;

static line describe_limits(const td_device_info *info)
{
    line out;
    const td_kernel_limits *limits = &info->limits;
    int used = snprintf(out.text, sizeof(out.text), "bindings of %s",
                        td_size(info->max_binding_bytes).text);
    if (info->kind != TD_DEVICE_CPU)
        snprintf(out.text + used, sizeof(out.text) - (size_t)used,
                 ", %s of shared memory, %u invocations, subgroups of %u, %sfp16, %sint8%s",
                 td_size(limits->shared_bytes).text, limits->invocations, limits->subgroup,
                 limits->has_f16 ? "" : "no ", limits->has_int8 ? "" : "no ",
                 info->variants & TD_VARIANT_BIT(TD_VARIANT_DIRECT) ? "" : ", staged");
    return out;
}

static line repeat_command(const conform_report *report, size_t index)
{
    line out;
    snprintf(out.text, sizeof(out.text), "%s --filter %s", report->command,
             report->suite->cases[index].name);
    return out;
}

void conform_report_begin(conform_report *report)
{
    const td_device_info *info = &report->suite->info;
    report->results = cli_calloc(report->suite->count, sizeof(*report->results));
    if (!report->table)
        return;
    fprintf(report->table, "Device: %s, %s\nDriver: %s\nLimits: %s\nSeed:   %" PRIu64 "\n\n",
            td_device_id_of(info).text, info->name, info->driver, describe_limits(info).text,
            report->seed);
    fprintf(report->table, COLUMNS, "GROUP", "PASSED", "FAILED", "SKIPPED", "WORST", "SECONDS");
}

static void print_tally(FILE *to, const char *name, int length, conform_tally sum)
{
    fprintf(to, "%-32.*s %6zu %6zu %7zu %6.2f %8.1f\n", length, name, sum.passed, sum.failed,
            sum.skipped, sum.worst, sum.seconds);
}

void conform_report_add(void *user, size_t index, const conform_result *result)
{
    conform_report *report = user;
    const conform_case *c = &report->suite->cases[index];
    report->results[index] = *result;
    int length = group_length(c->name);
    if (!report->table ||
        (index + 1 < report->suite->count && strncmp(c->name, c[1].name, (size_t)length + 1) == 0))
        return;

    print_tally(report->table, c->name, length, tally(report, report->group_start, index + 1));
    const char *last_reason = "";
    for (size_t i = report->group_start; i <= index; i++) {
        const td_outcome *outcome = &report->results[i].outcome;
        const char *name = report->suite->cases[i].name;
        if (has_failed(&report->results[i]))
            fprintf(report->table, "  FAILED %s\n    %s\n    %s\n", name,
                    cli_with_flags(outcome->why.message).text, repeat_command(report, i).text);
        else if (outcome->verdict == TD_VERDICT_SKIPPED &&
                 strcmp(outcome->why.message, TD_MISSES_VARIANT) != 0 &&
                 strcmp(outcome->why.message, last_reason) != 0)
            fprintf(report->table, "  skipped %s: %s\n", name, last_reason = outcome->why.message);
    }
    report->group_start = index + 1;
    fflush(report->table);
}

conform_tally conform_report_end(const conform_report *report)
{
    conform_tally sum = tally(report, 0, report->suite->count);
    if (report->table) {
        print_tally(report->table, "all", 3, sum);
        fputs(
            "\nWORST is the largest error as a share of its tolerance. A variant skips the cases\n"
            "that it would leave to the portable kernels.\n",
            report->table);
    }
    return sum;
}

static json_t *limits_json(const td_device_info *info)
{
    const td_kernel_limits *limits = &info->limits;
    json_t *json = json_pack("{sI}", "binding_bytes", (json_int_t)info->max_binding_bytes);
    if (info->kind != TD_DEVICE_CPU)
        json_object_update_new(
            json, json_pack("{sIsIsIsbsbsb}", "shared_bytes", (json_int_t)limits->shared_bytes,
                            "invocations", (json_int_t)limits->invocations, "subgroup",
                            (json_int_t)limits->subgroup, "f16", limits->has_f16, "int8",
                            limits->has_int8, "staged",
                            !(info->variants & TD_VARIANT_BIT(TD_VARIANT_DIRECT))));
    return json;
}

json_t *conform_report_json(const conform_report *report)
{
    const conform_suite *suite = report->suite;
    json_t *cases = json_array();
    for (size_t i = 0; i < suite->count; i++) {
        const conform_result *r = &report->results[i];
        const char *result = has_failed(r) ? "failed" : r->outcome.verdict ? "skipped" : "passed";
        json_t *item = json_pack("{sssssfsf}", "name", suite->cases[i].name, "result", result,
                                 "worst", fmin(r->outcome.worst, 1e30), "seconds", r->seconds);
        if (r->outcome.verdict)
            json_object_set_new(item, "message",
                                cli_json_text(cli_with_flags(r->outcome.why.message).text));
        if (has_failed(r))
            json_object_set_new(item, "repeat", cli_json_text(repeat_command(report, i).text));
        json_array_append_new(cases, item);
    }
    conform_tally sum = tally(report, 0, suite->count);
    return json_pack("{sssosososIsIsIsIsfso}", "device", td_device_id_of(&suite->info).text, "name",
                     cli_json_text(suite->info.name), "driver", cli_json_text(suite->info.driver),
                     "limits", limits_json(&suite->info), "seed", (json_int_t)report->seed,
                     "passed", (json_int_t)sum.passed, "failed", (json_int_t)sum.failed, "skipped",
                     (json_int_t)sum.skipped, "seconds", sum.seconds, "cases", cases);
}

/* A driver's text may be in any encoding, so all but printable ASCII is replaced. */
static void print_escaped(FILE *to, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(to, "&#%d;", *text);
        else
            fputc(*text >= ' ' && *text <= '~' ? *text : '?', to);
    }
}

static void print_property(FILE *to, const char *name, const char *value)
{
    fprintf(to, "      <property name=\"%s\" value=\"", name);
    print_escaped(to, value);
    fputs("\"/>\n", to);
}

void conform_report_junit(const conform_report *report, FILE *to)
{
    const conform_suite *suite = report->suite;
    conform_tally sum = tally(report, 0, suite->count);
    fprintf(to,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"%s\" "
            "tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\" time=\"%.3f\">\n"
            "    <properties>\n",
            td_device_id_of(&suite->info).text, suite->count, sum.failed, sum.skipped, sum.seconds);
    print_property(to, "device", suite->info.name);
    print_property(to, "driver", suite->info.driver);
    print_property(to, "limits", describe_limits(&suite->info).text);
    print_property(to, "command", report->command);
    fputs("    </properties>\n", to);
    for (size_t i = 0; i < suite->count; i++) {
        const conform_result *r = &report->results[i];
        const char *name = suite->cases[i].name;
        int length = group_length(name);
        fprintf(to, "    <testcase classname=\"%.*s\" name=\"%s\" time=\"%.3f\">", length, name,
                name + length + 1, r->seconds);
        if (r->outcome.verdict) {
            const char *element = has_failed(r) ? "failure" : "skipped";
            fprintf(to, "<%s message=\"", element);
            print_escaped(to, cli_with_flags(r->outcome.why.message).text);
            fputs("\">", to);
            print_escaped(to, has_failed(r) ? repeat_command(report, i).text : "");
            fprintf(to, "</%s>", element);
        }
        fputs("</testcase>\n", to);
    }
    fputs("  </testsuite>\n</testsuites>\n", to);
}

void conform_report_free(conform_report *report)
{
    free(report->results);
}

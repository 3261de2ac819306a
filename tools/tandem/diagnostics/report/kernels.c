/* `tandem kernels`: the survey, printed as it goes. */
#include <math.h>

#include "common/cli.h"
#include "common/output.h"
#include "common/result.h"
#include "common/stats.h"
#include "diagnostics/conform/variants_flag.h"
#include "diagnostics/report/cubin.h"
#include "diagnostics/report/survey.h"
#include "engine/backends.h"
#include "os/thread.h"
#include "tuning/tune.h"

typedef struct options {
    const char *device, *stats, *filter, *cubin;
    bool is_small, json;
    double seconds;
} options;

typedef struct sheet {
    report_survey survey;
    FILE *table; /* NULL: none */
    json_t *json, *kernels;
    double bytes_per_ns, macs_per_ns; /* the ceilings */
    report_times times[TD_VARIANTS + 1];
} sheet;

static bool is_vendors(td_variant variant)
{
    return variant != REPORT_DEFAULT && TD_VENDOR_VARIANTS & TD_VARIANT_BIT(variant);
}

static void set_figure(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, value > 0 && isfinite(value) ? json_real(value) : json_null());
}

static double tflops(double macs_per_ns)
{
    return 2 * macs_per_ns / 1000;
}

static void print_ceilings(FILE *to, const report_ceilings *c)
{
    fprintf(to, "Bandwidth: %.4g GB/s by a copy, %.4g by a kernel (read plus written)\n",
            c->copy_bytes_per_ns, c->kernel_bytes_per_ns);
    fprintf(to, "GEMM:      %.4g TFLOP/s by Tandem's MATMUL (square, F16 weights)\n",
            tflops(c->matmul_macs_per_ns));
    if (c->vendor_macs_per_ns > 0)
        fprintf(to, "           %.4g TFLOP/s by vendor BLAS (%s)\n", tflops(c->vendor_macs_per_ns),
                c->is_bare ? "one bare call, f16 with f32 sums" : "with MATMUL's conversions");
    else
        fputs("           There is no vendor BLAS here, so that ceiling is only Tandem's best.\n",
              to);
}

static void add_ceilings(sheet *s)
{
    report_ceilings c = report_measure_ceilings(&s->survey);
    s->bytes_per_ns = fmax(c.copy_bytes_per_ns, c.kernel_bytes_per_ns);
    s->macs_per_ns = fmax(c.matmul_macs_per_ns, c.vendor_macs_per_ns);
    if (s->table)
        print_ceilings(s->table, &c);
    set_figure(s->json, "bandwidth_gb_per_s", s->bytes_per_ns);
    set_figure(s->json, "gemm_tflops", tflops(s->macs_per_ns));
    set_figure(s->json, "vendor_gemm_tflops", tflops(c.vendor_macs_per_ns));
    json_object_set_new(s->json, "vendor_gemm_is_bare",
                        json_boolean(c.is_bare && c.vendor_macs_per_ns > 0));
}

/* The least time that the ceilings allow, as a share of the time taken. */
static double ceiling_share(const sheet *s, td_variant variant, size_t subject, size_t size)
{
    const td_timing *t = &s->times[variant].of[subject][size];
    return fmax(t->bytes / s->bytes_per_ns, t->macs / s->macs_per_ns) / t->ns;
}

static double speed_over_vendor(const sheet *s, td_variant variant, size_t subject, size_t size)
{
    double ns = INFINITY;
    for (td_variant other = 0; other < TD_VARIANTS; other++) {
        double other_ns = s->times[other].of[subject][size].ns;
        ns = is_vendors(other) && other_ns > 0 ? fmin(ns, other_ns) : ns;
    }
    return ns / s->times[variant].of[subject][size].ns;
}

typedef double cell_fn(const sheet *s, td_variant variant, size_t subject, size_t size);

static void print_heading(const sheet *s, const report_plan *plan, const char *title)
{
    if (!s->table)
        return;
    fprintf(s->table, "\n%s\n%-26s", title, "ROWS");
    for (size_t i = 0; i < REPORT_SIZES && plan->sizes[i]; i++)
        fprintf(s->table, "%7u", plan->sizes[i]);
    fputc('\n', s->table);
}

static void print_variant(const sheet *s, const report_plan *plan, td_variant variant,
                          cell_fn *cell)
{
    const char *label = report_variant_name(variant);
    for (size_t subject = 0; s->table && subject < REPORT_SUBJECTS; subject++) {
        if (!report_wants_subject(&s->survey, plan, variant, subject))
            continue;
        fprintf(s->table, "%-17s %-8s", label, plan->subjects[subject]);
        label = "";
        for (size_t i = 0; i < REPORT_SIZES && plan->sizes[i]; i++) {
            double value = cell(s, variant, subject, i);
            if (isfinite(value))
                fprintf(s->table, "%7.2f", value);
            else
                fprintf(s->table, "%7s", "-");
        }
        fputc('\n', s->table);
        fflush(s->table);
    }
}

static void list_times(sheet *s, const report_plan *plan, td_variant variant)
{
    for (size_t i = 0; i < (size_t)REPORT_SUBJECTS * REPORT_SIZES; i++) {
        size_t subject = i / REPORT_SIZES, size = i % REPORT_SIZES;
        const td_timing *t = &s->times[variant].of[subject][size];
        if (t->ns == 0)
            continue;
        json_t *item = json_pack(
            "{sssssssssisfsfsf}", "name", report_name_of(plan, variant, subject, size).text, "op",
            td_op_name(plan->op), "variant", report_variant_name(variant), "data",
            plan->subjects[subject], "rows", (int)plan->sizes[size], "microseconds", t->ns / 1000,
            "gb_per_s", t->bytes / t->ns, "tflops", tflops(t->macs / t->ns));
        set_figure(item, "ceiling_share", ceiling_share(s, variant, subject, size));
        set_figure(item, "speed_over_vendor", speed_over_vendor(s, variant, subject, size));
        json_array_append_new(s->kernels, item);
    }
}

static bool wants_any(const report_survey *survey, const report_plan *plan)
{
    for (td_variant variant = 0; variant <= REPORT_DEFAULT; variant++) {
        if (report_wants(survey, plan, variant))
            return true;
    }
    return false;
}

/* The default comes first and the portable kernels last, in case time runs out. */
static void add_plan(sheet *s, const report_plan *plan, const char *title)
{
    memset(s->times, 0, sizeof(s->times));
    if (!wants_any(&s->survey, plan))
        return;
    print_heading(s, plan, title);
    bool has_vendor = false;
    for (td_variant variant = REPORT_DEFAULT + 1; variant-- > 0;) {
        if (!report_wants(&s->survey, plan, variant))
            continue;
        s->times[variant] = report_measure(&s->survey, plan, variant);
        print_variant(s, plan, variant, ceiling_share);
        has_vendor |= is_vendors(variant);
    }
    if (has_vendor)
        print_heading(s, plan, "The same, as a multiple of the speed through vendor BLAS");
    for (td_variant variant = REPORT_DEFAULT + 1; variant-- > 0;) {
        list_times(s, plan, variant);
        if (has_vendor && !is_vendors(variant))
            print_variant(s, plan, variant, speed_over_vendor);
    }
}

/* The best of Tandem's own kernels on the plan's first subject, from `least_rows`
 * to `most_rows`. */
static double best_rate(const sheet *s, const report_plan *plan, uint32_t least_rows,
                        uint32_t most_rows)
{
    double best = 0;
    for (size_t i = 0; i < (size_t)(REPORT_DEFAULT + 1) * REPORT_SIZES; i++) {
        td_variant variant = (td_variant)(i / REPORT_SIZES);
        uint32_t rows = plan->sizes[i % REPORT_SIZES];
        const td_timing *t = &s->times[variant].of[0][i % REPORT_SIZES];
        if (t->ns > 0 && !is_vendors(variant) && rows >= least_rows && rows <= most_rows)
            best = fmax(best, (plan->op == TD_OP_MATMUL ? t->macs : t->bytes) / t->ns);
    }
    return best;
}

static void survey(sheet *s)
{
    const td_device_info *info = &s->survey.info;
    s->kernels = json_array();
    s->json =
        json_pack("{sssssososbsb}", "timing", "measured", "device", td_device_id_of(info).text,
                  "name", cli_json_text(info->name), "driver", cli_json_text(info->driver),
                  "software", info->kind == TD_DEVICE_SOFTWARE, "small", s->survey.is_small);
    if (s->table)
        fprintf(s->table, "Device:    %s, %s; %s\n%s", td_device_id_of(info).text, info->name,
                info->driver,
                info->kind == TD_DEVICE_SOFTWARE
                    ? "           A software driver: these times say nothing about any GPU.\n"
                    : "");
    char variants[512] = "";
    conform_name_variants(info->variants | TD_VARIANT_BIT(TD_VARIANT_PORTABLE), variants,
                          sizeof(variants));
    if (s->table)
        fprintf(s->table, "Variants:  %s\n", variants);
    json_object_set_new(s->json, "variants", json_string(variants));
    add_ceilings(s);

    char title[128];
    snprintf(title, sizeof(title),
             "ATTENTION to %u tokens, as a share of the ceilings; over %u rows are one prompt's",
             report_context(&s->survey), REPORT_DECODES);
    add_plan(s, &report_attention, title);
    set_figure(s->json, "batched_attention_gb_per_s",
               best_rate(s, &report_attention, REPORT_DECODES, REPORT_DECODES));
    add_plan(s, &report_matmuls, "MATMUL, a layer's projections, as a share of the ceilings");
    set_figure(s->json, "prefill_tflops", tflops(best_rate(s, &report_matmuls, 64, UINT32_MAX)));
    json_object_set_new(s->json, "kernels", s->kernels);
}

static int run_survey(const options *o, const td_device_info *info)
{
    static const cli_output_kind kind = {.flag = "--stats",
                                         .noun = "a list of kernels' times",
                                         .opening = "{\"timing\": ",
                                         .mark = "\"kernels\": [",
                                         .is_one_line = true};
    sheet s = {.survey = {.info = *info,
                          .is_small = o->is_small || info->kind == TD_DEVICE_SOFTWARE,
                          .filter = o->filter,
                          .deadline_ns = TD_FOREVER},
               .table = o->json ? NULL : stdout};
    if (o->seconds > 0)
        s.survey.deadline_ns = td_deadline_ns((uint64_t)(o->seconds * 1e9));
    if (!wants_any(&s.survey, &report_attention) && !wants_any(&s.survey, &report_matmuls))
        return cli_fail(CLI_USAGE,
                        "no kernel of %s matches --filter %s; a name is VARIANT/OP/DATA/ROWS, such "
                        "as default/matmul/q4_k/1 or portable/attention/f16/32",
                        td_device_id_of(info).text, o->filter);
    FILE *stats = o->stats ? cli_output_open(&kind, o->stats) : NULL;
    if (o->stats && !stats)
        return CLI_FAILED;
    survey(&s);
    bool is_saved = !stats || cli_stats_save(stats, o->stats, json_incref(s.json));
    if (o->json)
        cli_print_json(json_incref(s.json), stdout);
    json_decref(s.json);
    if (!is_saved)
        return CLI_FAILED;
    if (td_now_ns() >= s.survey.deadline_ns)
        return cli_fail(CLI_FAILED, "the time limit was reached, so some figures may be missing");
    return s.survey.has_failures ? CLI_FAILED : CLI_DONE;
}

static int kernels_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--device", "D", cli_store_text, offsetof(options, device), 0, 0,
         "a GPU, such as cuda or vulkan:1 (auto)"},
        {"--filter", "P,...", cli_store_text, offsetof(options, filter), 0, 0,
         "only kernels with such parts in VARIANT/OP/DATA/ROWS"},
        {"--cubin", "FILE", cli_store_text, offsetof(options, cubin), 0, 0, REPORT_CUBIN_HELP},
        {"--small", NULL, cli_store_switch, offsetof(options, is_small), 0, 0,
         "reduced sizes, as a software driver always gets"},
        {"--time-limit", "TIME", cli_store_seconds, offsetof(options, seconds), 0, 0,
         "after which no measurement starts"},
        {"--stats", "FILE", cli_store_text, offsetof(options, stats), 0, 0, "also write JSON here"},
        {"--json", NULL, cli_store_switch, offsetof(options, json), 0, 0, "print JSON"},
        {0}};
    options o = {0};
    int status;
    if (!cli_parse(&cli_kernels_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, NULL,
                   &status))
        return status;
    td_device_info info;
    tandem_error err;
    if (td_device_choose(o.device, &info, &err))
        return cli_fail_engine(&err);
    if (info.kind == TD_DEVICE_CPU)
        return cli_fail(CLI_FAILED, "this times a GPU's kernels; name one of `tandem devices` with "
                                    "--device, or for the CPU use `tandem bench --read-rate`");
    if (!report_cubin_open(o.cubin, &info))
        return CLI_FAILED;
    return report_cubin_close(o.cubin, &info, run_survey(&o, &info));
}

const cli_command cli_kernels_command = {
    .name = "kernels",
    .operands = "",
    .summary = "Time a GPU's kernels against its ceilings",
    .details = "Measures the card's bandwidth and GEMM rate, then each kernel variant on an 8B\n"
               "model's shapes. Needs no files.\n\n"
               "Examples:\n"
               "  tandem kernels --device cuda --stats kernels.json\n"
               "  tandem kernels --device cuda --cubin mine.cubin --filter gemv/matmul/q4_k\n",
    .main = kernels_main,
};

/* Measuring a device's ceilings, and each of its kernels. */
#ifndef TD_DIAGNOSTICS_REPORT_SURVEY_H
#define TD_DIAGNOSTICS_REPORT_SURVEY_H

#include "tuning/timing.h"

/* Beside the variants: whatever the backend chooses without tuning. */
#define REPORT_DEFAULT TD_VARIANTS

#define REPORT_SUBJECTS 5U
#define REPORT_SIZES 7U

/* A subject is a kind of weights or pages, and a size a number of rows. */
typedef struct report_plan {
    td_op_kind op;
    const char *subjects[REPORT_SUBJECTS]; /* each up to the first NULL or 0 */
    uint32_t sizes[REPORT_SIZES];
} report_plan;

extern const report_plan report_matmuls, report_attention;

/* Up to this many rows of attention are decodes; more are one chunk of prefill. */
#define REPORT_DECODES 32U

typedef struct report_survey {
    td_device_info info;
    bool is_small;
    const char *filter;   /* on report_name_of(), as conform_passes_filter() takes it */
    uint64_t deadline_ns; /* no measurement starts later */
    bool has_failures;    /* each was printed as it happened */
} report_survey;

/* Zero where there is no measurement. */
typedef struct report_ceilings {
    double copy_bytes_per_ns, kernel_bytes_per_ns;
    double matmul_macs_per_ns; /* of Tandem's default MATMUL */

    /* Of the vendor's library: alone if `is_bare`, and else with MATMUL's work around it. */
    double vendor_macs_per_ns;
    bool is_bare;
} report_ceilings;

typedef struct report_times {
    td_timing of[REPORT_SUBJECTS][REPORT_SIZES];
} report_times;

const char *report_variant_name(td_variant variant);

typedef struct report_name {
    char text[96];
} report_name;

/* VARIANT/OP/DATA/ROWS, in lower case. */
report_name report_name_of(const report_plan *plan, td_variant variant, size_t subject,
                           size_t size);

/* Whether the survey has anything to measure of a variant, in a subject or in any. */
bool report_wants_subject(const report_survey *survey, const report_plan *plan, td_variant variant,
                          size_t subject);
bool report_wants(const report_survey *survey, const report_plan *plan, td_variant variant);

uint32_t report_context(const report_survey *survey);

report_ceilings report_measure_ceilings(report_survey *survey);
report_times report_measure(report_survey *survey, const report_plan *plan, td_variant variant);

#endif

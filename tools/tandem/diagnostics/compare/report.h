/* A comparison's findings: as a table while it goes, and as JSON. */
#ifndef TD_DIAGNOSTICS_COMPARE_REPORT_H
#define TD_DIAGNOSTICS_COMPARE_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "diagnostics/compare/comparison.h"

typedef struct compare_report {
    const compare_comparison *comparison;
    const char *command; /* with an --only after it, repeats some ops */
    FILE *table;         /* NULL: none */
    uint32_t printed;    /* the first op that the table has not come to */
} compare_report;

void compare_report_begin(const compare_report *report);

/* For compare_supervisor.report, with a compare_report. */
void compare_report_add(void *user, uint32_t end);

void compare_report_end(const compare_report *report);
json_t *compare_report_json(const compare_report *report);

#endif

/* The results of a run: as a table while it goes, as JSON, and as JUnit's XML. */
#ifndef TD_DIAGNOSTICS_CONFORM_REPORT_H
#define TD_DIAGNOSTICS_CONFORM_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "diagnostics/conform/worker.h"

typedef struct conform_report {
    const conform_suite *suite;
    uint64_t seed;
    const char *command; /* with a --filter after it, repeats a case */
    FILE *table;         /* NULL: none */
    conform_result *results;
    size_t group_start; /* the first case that the table has no line for yet */
} conform_report;

typedef struct conform_tally {
    size_t passed, failed, skipped;
    double worst, seconds;
} conform_tally;

void conform_report_begin(conform_report *report);
void conform_report_add(void *user, size_t index, const conform_result *result);

/* The rest need every result. */
conform_tally conform_report_end(const conform_report *report);
json_t *conform_report_json(const conform_report *report);
void conform_report_junit(const conform_report *report, FILE *to);
void conform_report_free(conform_report *report);

#endif

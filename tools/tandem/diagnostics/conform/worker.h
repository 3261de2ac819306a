/* Running cases in a child process, so that a driver that crashes or hangs costs one case. The
 * parent never touches a driver: few survive a fork. */
#ifndef TD_DIAGNOSTICS_CONFORM_WORKER_H
#define TD_DIAGNOSTICS_CONFORM_WORKER_H

#include "diagnostics/conform/suite.h"

typedef struct conform_result {
    td_outcome outcome;
    double seconds;
} conform_result;

typedef struct conform_run {
    const conform_suite *suite;
    uint64_t seed;
    double case_seconds;  /* after which a case counts as hung */
    double total_seconds; /* after which the rest are skipped; 0: none */

    /* Called in the parent with each result, in order. */
    void (*report)(void *user, size_t index, const conform_result *result);
    void *user;
} conform_run;

/* False if the time ran out. */
bool conform_run_cases(const conform_run *run);

/* td_device_choose(), in a child. */
tandem_status conform_find_device(const char *name, double seconds, td_device_info *out,
                                  tandem_error *err);

#endif

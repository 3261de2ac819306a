/* Requests to replay: their lengths, and when they arrive. */
#ifndef TD_DIAGNOSTICS_SIMULATE_WORKLOAD_H
#define TD_DIAGNOSTICS_SIMULATE_WORKLOAD_H

#include <stdint.h>

#include "common/flags.h"

typedef struct sim_request {
    uint32_t prompt, output; /* tokens; at least 1 each */
    uint64_t arrival_ns;     /* rising, from 0 */
    size_t line;             /* in the trace; 0 without one */
    bool follows;            /* it is the next turn of the request before, and comes as that ends */
} sim_request;

typedef struct sim_workload {
    sim_request *requests; /* for free() */
    uint32_t count;
} sim_workload;

typedef struct sim_workload_options {
    const char *name;  /* IN:OUT, or the path of a trace */
    uint32_t requests; /* 0: all of a trace, or the command's default */
    float rate;        /* a second; 0: all at once */
    uint64_t seed;
} sim_workload_options;

cli_flag_group sim_workload_flags(sim_workload_options *options);

/* Gives an exit status, after saying why unless it is CLI_DONE. A short trace repeats. */
int sim_workload_load(const sim_workload_options *options, uint32_t default_count,
                      sim_workload *out);

/* Makes each request the first of so many turns. A later one has the text so far and `added` tokens
 * as its prompt, and as long a reply. Gives an exit status, as sim_workload_load() does. */
int sim_workload_converse(sim_workload *workload, uint32_t turns, uint32_t added);

/* The longest request's tokens. */
uint32_t sim_workload_longest(const sim_workload *workload);

/* Leaves out, with a warning that has their lines, the requests of over `context` tokens. False,
 * after saying why, if that is all of them. */
bool sim_workload_fit(sim_workload *workload, uint32_t context);

#endif

/* Token counts from a trace: a CSV file as people and spreadsheets save it. */
#ifndef TD_DIAGNOSTICS_SIMULATE_LENGTHS_H
#define TD_DIAGNOSTICS_SIMULATE_LENGTHS_H

#include "diagnostics/simulate/workload.h"

/* Of a prompt, or of an output. */
#define SIM_MAX_TOKENS 8000000U

/* Gives at least one request, and warns of each line with lengths that it leaves out.
 * False after saying why. */
bool sim_read_lengths(const char *path, sim_workload *out);

#endif

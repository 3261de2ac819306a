/* How fast the CPU reads main memory, which is the limit of its decode speed. */
#ifndef TD_DIAGNOSTICS_READ_RATE_H
#define TD_DIAGNOSTICS_READ_RATE_H

#include "base/error.h"

/* The best of several passes over 1 GiB of huge pages, in bytes a second. */
tandem_status td_measure_read_rate(uint32_t threads, double *out, tandem_error *err);

#endif

/* What /metrics says, in Prometheus's text format. */
#ifndef TD_SERVER_CORE_METRICS_H
#define TD_SERVER_CORE_METRICS_H

#include <stdatomic.h>

#include "common/input.h"
#include "tandem/tandem.h"

#define SRV_BUCKETS 18

typedef struct srv_histogram {
    atomic_ullong counts[SRV_BUCKETS], sum_us;
} srv_histogram;

/* Zero is where it starts. Any thread may use it. */
typedef struct srv_metrics {
    srv_histogram first_token, token_gap;
    atomic_ullong responses[600]; /* by status */
} srv_metrics;

void srv_metrics_token(srv_metrics *metrics, double waited_seconds, bool is_first);
void srv_metrics_write(srv_metrics *metrics, tandem_engine *engine, size_t connections,
                       cli_text *out);

#endif

/* What /metrics says, in Prometheus's text format. */
#ifndef TD_SERVER_CORE_METRICS_H
#define TD_SERVER_CORE_METRICS_H

#include <stdatomic.h>

#include "common/input.h"
#include "server/core/served.h"

#define SRV_BUCKETS 18

typedef struct srv_histogram {
    atomic_ullong counts[SRV_BUCKETS], sum_us;
} srv_histogram;

/* These two start at zero, and any thread may use them. The first is a model's. */
typedef struct srv_latencies {
    srv_histogram first_token, token_gap;
} srv_latencies;

typedef struct srv_metrics {
    atomic_ullong responses[600]; /* by status */
} srv_metrics;

/* How a model stands at one moment. */
typedef struct srv_model_stats {
    const srv_served *served;
    const srv_latencies *latencies;
    tandem_stats engine; /* without its `device`, which may not outlast the engine */
    char device[256];    /* empty until it has been loaded */
    bool is_loaded, is_loading;
    bool is_leaving; /* it finishes its requests, to make room */
    uint64_t loads;
} srv_model_stats;

/* Of an engine that has done nothing. */
extern const tandem_stats srv_no_stats;

void srv_metrics_token(srv_latencies *latencies, double waited_seconds, bool is_first);

/* Several models are told apart by a label. */
void srv_metrics_write_models(const srv_model_stats *models, size_t count, cli_text *out);

/* `hardware` may be NULL. */
void srv_metrics_write_server(srv_metrics *metrics, size_t connections, tandem_hardware *hardware,
                              cli_text *out);

#endif

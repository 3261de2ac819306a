/* From trials to cost tables. */
#include <stdlib.h>

#include "base/log.h"
#include "os/thread.h"
#include "profile/testbed.h"

#define MAX_RUNS 15U

/* Of the requests whose attention makes the table, and of those that show what a row adds. */
#define FEW_REQUESTS TD_TESTBED_STATES
#define MANY_REQUESTS 32U

typedef struct effort {
    double table_ns; /* that each table may take, apart from compiling kernels */
    uint32_t runs;   /* of a trial, if there is time */
    uint32_t growth; /* from a point to the next */
} effort;

typedef struct measurer {
    td_testbed bed;
    effort effort;
    td_costs *costs;
    double dense_scale; /* from the testbed's stages to the model's */
    double spent_ns;    /* on this table */
    double last_run_ns; /* the longest of the latest point */
    tandem_error *err;
} measurer;

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median time, for one layer. A first run, which may compile kernels, does not count. */
static tandem_status time_layer(measurer *m, td_trial trial, double *out)
{
    double times[MAX_RUNS], taken_ns = 0;
    uint32_t runs = 0;
    TD_TRY(td_testbed_run(&m->bed, trial, &times[0], m->err));
    do {
        uint64_t start_ns = td_now_ns();
        TD_TRY(td_testbed_run(&m->bed, trial, &times[runs++], m->err));
        taken_ns += (double)(td_now_ns() - start_ns);
    } while (runs < m->effort.runs && taken_ns < m->effort.table_ns / 10);
    qsort(times, runs, sizeof(times[0]), by_value);
    m->spent_ns += taken_ns * (runs + 1) / runs;
    m->last_run_ns = TD_MAX(m->last_run_ns, taken_ns / runs);
    *out = times[(runs - 1) / 2] / m->bed.layers;
    return TANDEM_OK;
}

/* Measures the point of about the given size. */
typedef tandem_status point_fn(measurer *m, uint32_t size, double *x, double *ns);

/* Times never fall along a table: where one does, that is noise. */
static tandem_status fill(measurer *m, td_curve *curve, point_fn *point, uint32_t first,
                          uint32_t last)
{
    for (uint32_t size = TD_MIN(first, last);; size = TD_MIN(size * m->effort.growth, last)) {
        double *x = &curve->x[curve->count], *ns = &curve->ns[curve->count];
        m->last_run_ns = 0;
        TD_TRY(point(m, size, x, ns));
        *ns = TD_MAX(*ns, curve->count ? ns[-1] : 1);
        double next_ns = 2 * m->last_run_ns * m->effort.growth;
        if (++curve->count == TD_CURVE_POINTS || size == last ||
            m->spent_ns + next_ns > m->effort.table_ns)
            return TANDEM_OK;
    }
}

static tandem_status dense_point(measurer *m, uint32_t rows, double *x, double *ns)
{
    double whole, attend;
    TD_TRY(time_layer(m, (td_trial){TD_TRIAL_WHOLE, 1, rows, rows}, &whole));
    TD_TRY(time_layer(m, (td_trial){TD_TRIAL_ATTEND, 1, rows, rows}, &attend));
    *x = rows;
    *ns = TD_MAX(whole - attend, whole / 10) * m->dense_scale;
    return TANDEM_OK;
}

static tandem_status head_point(measurer *m, uint32_t rows, double *x, double *ns)
{
    TD_TRY(time_layer(m, (td_trial){TD_TRIAL_HEAD, rows, 1, 1}, ns));
    *x = rows;
    *ns *= m->bed.layers;
    return TANDEM_OK;
}

static tandem_status prefill_point(measurer *m, uint32_t context, double *x, double *ns)
{
    uint32_t rows = TD_MIN(context, m->bed.max_rows);
    uint64_t pairs = (uint64_t)rows * (2 * context - rows + 1) / 2;
    *x = (double)pairs;
    return time_layer(m, (td_trial){TD_TRIAL_ATTEND, 1, rows, context}, ns);
}

static tandem_status decode_point(measurer *m, td_trial_kind kind, uint32_t tokens, double *x,
                                  double *ns)
{
    const td_attention_cost *cost =
        kind == TD_TRIAL_HOST ? &m->costs->host_attention : &m->costs->device_attention;
    TD_TRY(time_layer(m, (td_trial){kind, FEW_REQUESTS, 1, tokens / FEW_REQUESTS}, ns));
    *x = tokens;
    *ns -= FEW_REQUESTS * cost->row_ns;
    return TANDEM_OK;
}

static tandem_status device_point(measurer *m, uint32_t tokens, double *x, double *ns)
{
    return decode_point(m, TD_TRIAL_ATTEND, tokens, x, ns);
}

static tandem_status host_point(measurer *m, uint32_t tokens, double *x, double *ns)
{
    return decode_point(m, TD_TRIAL_HOST, tokens, x, ns);
}

static tandem_status measure_decode(measurer *m, td_trial_kind kind, td_attention_cost *cost)
{
    uint32_t requests = TD_MIN(MANY_REQUESTS, m->bed.max_running);
    if (m->bed.layers < m->bed.sampled)
        requests = TD_MIN(requests, TD_TESTBED_STATES);
    uint32_t tokens = requests * TD_PAGE_TOKENS;
    double few, many;
    TD_TRY(time_layer(m, (td_trial){kind, 1, 1, tokens}, &few));
    TD_TRY(time_layer(m, (td_trial){kind, requests, 1, TD_PAGE_TOKENS}, &many));
    cost->row_ns = TD_MAX(many - few, 0) / TD_MAX(requests - 1, 1);
    m->spent_ns = 0;
    return fill(m, &cost->by_tokens, kind == TD_TRIAL_HOST ? host_point : device_point,
                FEW_REQUESTS * TD_PAGE_TOKENS, m->bed.pool_tokens);
}

static tandem_status measure_dense(measurer *m)
{
    const td_spec *spec = &m->bed.model->spec;
    m->costs->qkv_share = td_first_stage_share(spec);
    return fill(m, &m->costs->dense, dense_point, 1, m->bed.max_rows);
}

static tandem_status measure_head(measurer *m)
{
    return fill(m, &m->costs->head, head_point, 1, m->bed.max_running);
}

static tandem_status measure_prefill(measurer *m)
{
    return fill(m, &m->costs->prefill, prefill_point, TD_PAGE_TOKENS,
                TD_MIN(m->bed.pool_tokens, 8 * m->bed.max_rows));
}

static tandem_status measure_device_attention(measurer *m)
{
    return measure_decode(m, TD_TRIAL_ATTEND, &m->costs->device_attention);
}

static tandem_status measure_host_attention(measurer *m)
{
    return measure_decode(m, TD_TRIAL_HOST, &m->costs->host_attention);
}

static tandem_status measure_traffic(measurer *m)
{
    double ns[TD_TRIAL_STAGING + 1];
    for (td_trial_kind kind = 0; kind <= TD_TRIAL_STAGING; kind++) {
        if (kind != TD_TRIAL_HEAD && kind != TD_TRIAL_HOST)
            TD_TRY(time_layer(m, (td_trial){kind, 1, 1, 1}, &ns[kind]));
    }
    m->costs->bus_page_ns = ns[TD_TRIAL_BUS];
    m->costs->host_page_ns = ns[TD_TRIAL_STAGING];
    m->costs->launch_ns = TD_MAX(ns[TD_TRIAL_CUT] - ns[TD_TRIAL_WHOLE], 0);
    m->costs->hand_off_ns =
        (TD_MAX(ns[TD_TRIAL_PING] - ns[TD_TRIAL_ATTEND], 0) + ns[TD_TRIAL_HOST_PING]) / 2;
    return TANDEM_OK;
}

static tandem_status measure_all(measurer *m, const td_subject *subject)
{
    static const struct {
        const char *name;
        tandem_status (*measure)(measurer *m);
    } tables[] = {
        {"dense layers", measure_dense},
        {"logits", measure_head},
        {"prefill attention", measure_prefill},
        {"decode attention", measure_device_attention},
        {"attention on the CPU", measure_host_attention},
        {"copies and hand-offs", measure_traffic},
    };
    TD_TRY(td_testbed_open(&m->bed, subject, m->err));
    m->dense_scale =
        td_stage_weights(&subject->model->spec) / td_stage_weights(&m->bed.model->spec);
    for (size_t i = 0; i < TD_COUNT(tables); i++) {
        td_log(subject->params, TANDEM_LOG_INFO, "profiling %s, %zu of %zu: %s",
               td_device_id_of(subject->device).text, i + 1, TD_COUNT(tables), tables[i].name);
        m->spent_ns = 0;
        TD_TRY(tables[i].measure(m));
    }
    return TANDEM_OK;
}

tandem_status td_profile_measure(const td_subject *subject, bool is_quick, td_profile *out,
                                 tandem_error *err)
{
    static const effort quick = {0.3e9, 3, 4}, full = {5e9, MAX_RUNS, 2};
    *out = (td_profile){.key = td_profile_key_of(subject), .is_quick = is_quick};
    measurer m = {.effort = is_quick ? quick : full, .costs = &out->costs, .err = err};
    tandem_status status = measure_all(&m, subject);
    td_testbed_close(&m.bed);
    return status;
}

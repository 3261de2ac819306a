/* A step's time. For one mean layer, the cost tables give
 *
 *   D    the main rows' dense work on the device, with any visitors that join them
 *   A    their attention on the device: decodes, prefill, and host pages that stream
 *   S    the dense work of the side batch: the visitors as a batch of their own
 *   Hm   the CPU's attention for the main rows
 *   Hs   the CPU's attention for the visitors
 *   R    a round trip: a hand-off to the CPU, and one back
 *
 * The device and the CPU work side by side, so a step takes as long as its longest chain of work in
 * which each link waits for the one before. With L layers, and the head once:
 *
 *   device-only   L (D + A)
 *   split         L max(D + A, D + R + Hm + Hs)
 *   overlap       L max(D + A, D + R + Hm + Hs / L)
 *   stride:K      L/K max(K (D + A) + S,      the device's own work
 *                         K (D + Hm) + R,     the main rows' way through the CPU
 *                         S + Hs + R,         the side batch's way through the CPU
 *                         K Hm + Hs + R)      the CPU's own work
 *
 * `pipeline` is stride:1. A chain with no work for the CPU does not count, and under `overlap` that
 * is so unless the main rows have some: a late visitor stays parked, and holds nobody up.
 *
 * Copies for prefill run beside its arithmetic, and only what outlasts that is in A: for host pages
 * the attention to them, and for weights that stream all the work of their layers. A CPU that holds
 * weights is busy with those in D and S, so its own work then includes both. */
#include "sched/policy/forecast.h"

/* For a draft the CPU has only arithmetic to do, taken to be this share of a decode's time. */
#define REREAD_SHARE 0.5

typedef struct layer_times {
    double dense;                   /* D */
    double attention, prefill, bus; /* A is their sum */
    double device;                  /* D + A */
    double side;                    /* S */
    double host_main, host_side;    /* Hm and Hs */
    double round_trip;              /* R */
    td_cost_kind dense_kind;        /* whose factor corrects D */
} layer_times;

static bool streams_weights(const td_sched *sched, double rows, bool is_whole)
{
    const td_offload *offload = &sched->costs.tables.offload;
    return offload->stream_rows && rows >= offload->stream_rows &&
           (is_whole || offload->streams_when_cut);
}

static double dense_in_place_ns(const td_sched *sched, double rows)
{
    return td_curve_at(&sched->costs.tables.dense, rows) * sched->costs.scales[TD_COST_DENSE];
}

static double dense_streamed_ns(const td_sched *sched, double rows)
{
    const td_cost_model *model = &sched->costs;
    return td_curve_at(&model->tables.offload.dense, rows) * model->scales[TD_COST_PREFILL];
}

/* How long the GPU waits for weights that stream, if it has `work_ns` to do in a mean layer. */
static double upload_wait_ns(const td_sched *sched, double work_ns)
{
    const td_offload *offload = &sched->costs.tables.offload;
    double upload_ns = offload->upload_ns * sched->costs.scales[TD_COST_BUS];
    return TD_MAX(upload_ns - offload->layer_share * work_ns, 0);
}

double td_dense_ns(const td_sched *sched, double rows)
{
    if (!streams_weights(sched, rows, true))
        return dense_in_place_ns(sched, rows);
    double ns = dense_streamed_ns(sched, rows);
    return ns + upload_wait_ns(sched, ns);
}

double td_prefill_attention_ns(const td_sched *sched, double pairs)
{
    const td_costs *tables = &sched->costs.tables;
    const td_curve *curve =
        tables->offload.stream_rows ? &tables->offload.prefill : &tables->prefill;
    return td_curve_at(curve, pairs) * sched->costs.scales[TD_COST_PREFILL];
}

double td_decode_attention_ns(const td_sched *sched, td_tier tier, td_load load)
{
    const td_cost_model *model = &sched->costs;
    if (tier == TD_TIER_HOST) /* the CPU takes a prefill row as it would a decode */
        return td_attention_ns(&model->tables.host_attention, load.rows,
                               load.tokens + load.pairs + REREAD_SHARE * load.reread) *
               model->scales[TD_COST_HOST];
    return td_attention_ns(&model->tables.device_attention, load.rows, load.tokens) *
           model->scales[TD_COST_ATTENTION];
}

double td_page_move_ns(const td_sched *sched)
{
    const td_costs *tables = &sched->costs.tables;
    return (tables->bus_page_ns + tables->host_page_ns) * sched->costs.scales[TD_COST_BUS];
}

/* The rows in a mean stage of the main rows. */
static double rows_per_stage(const td_sched *sched, const td_step_shape *shape)
{
    double stages = sched->limits.layer_count + 1, rows = shape->main.rows;
    if (td_choice_rides(shape->choice, sched->limits.layer_count))
        return rows + shape->visitors.rows / stages;
    if (shape->choice.schedule == TD_SCHEDULE_SPLIT)
        return rows + shape->visitors.rows;
    return rows;
}

/* What gathering host pages and sending them adds to the attention to them. The two halves of the
 * copy take turns with two rings, and so overlap each other too. */
static double page_wait_ns(const td_sched *sched, const td_work *main)
{
    const td_costs *tables = &sched->costs.tables;
    if (main->streamed_pages <= 0)
        return 0;
    double page_ns = TD_MAX(tables->bus_page_ns, tables->host_page_ns);
    double pairs = TD_MIN(main->streamed_pages * TD_PAGE_TOKENS * main->rows,
                          main->attention[TD_TIER_DEVICE].pairs);
    return TD_MAX(main->streamed_pages * page_ns * sched->costs.scales[TD_COST_BUS] -
                      td_prefill_attention_ns(sched, pairs),
                  0);
}

static layer_times times_of(const td_sched *sched, const td_step_shape *shape)
{
    const td_cost_model *model = &sched->costs;
    const td_work *main = &shape->main;
    double pairs = main->attention[TD_TIER_DEVICE].pairs;
    layer_times t = {
        .attention = td_decode_attention_ns(sched, TD_TIER_DEVICE, main->attention[TD_TIER_DEVICE]),
        .bus = page_wait_ns(sched, main),
        .host_main = td_decode_attention_ns(sched, TD_TIER_HOST, main->attention[TD_TIER_HOST]),
        .host_side = td_decode_attention_ns(sched, TD_TIER_HOST, shape->visitors),
        .round_trip = 2 * model->tables.hand_off_ns * model->scales[TD_COST_HAND_OFF],
    };

    /* A step that is cut into stages launches each one apart. */
    bool is_whole = shape->choice.schedule == TD_SCHEDULE_DEVICE_ONLY;
    double launch = is_whole ? 0 : model->tables.launch_ns * model->scales[TD_COST_DENSE];
    double rows = rows_per_stage(sched, shape);
    if (streams_weights(sched, main->rows, is_whole)) {
        t.dense_kind = TD_COST_PREFILL;
        t.dense = dense_streamed_ns(sched, rows) + launch;
        t.prefill = td_prefill_attention_ns(sched, pairs);
        t.bus += upload_wait_ns(sched, t.dense + t.attention + t.prefill);
    } else if (rows > 0) {
        t.dense_kind = TD_COST_DENSE;
        t.dense = dense_in_place_ns(sched, rows) + launch;
        t.prefill = td_curve_at(&model->tables.prefill, pairs) * model->scales[TD_COST_PREFILL];
    }
    if (shape->visitors.rows > 0)
        t.side = dense_in_place_ns(sched, shape->visitors.rows) + launch;
    t.device = t.dense + t.attention + t.prefill + t.bus;
    return t;
}

/* `layers` (D + A) + `side`. */
static td_estimate device_chain(const layer_times *t, double layers, double side)
{
    td_estimate chain = {{[TD_COST_DENSE] = side,
                          [TD_COST_ATTENTION] = layers * t->attention,
                          [TD_COST_PREFILL] = layers * t->prefill,
                          [TD_COST_BUS] = layers * t->bus}};
    chain.ns[t->dense_kind] += layers * t->dense;
    return chain;
}

/* `dense` + `host` + R. */
static td_estimate host_chain(const layer_times *t, double dense, double host)
{
    if (host <= 0)
        return (td_estimate){{0}};
    return (td_estimate){
        {[TD_COST_DENSE] = dense, [TD_COST_HOST] = host, [TD_COST_HAND_OFF] = t->round_trip}};
}

/* Adds the longest chain `times` over. It is kept by kind of cost, so that a correction goes to the
 * costs that were on it. */
static void add_longest(td_estimate *sum, const td_estimate *chains, size_t count, double times)
{
    const td_estimate *longest = chains;
    for (size_t i = 1; i < count; i++) {
        if (td_estimate_ns(&chains[i]) > td_estimate_ns(longest))
            longest = &chains[i];
    }
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        sum->ns[kind] += times * longest->ns[kind];
}

td_estimate td_forecast_step(const td_sched *sched, const td_step_shape *shape)
{
    const td_cost_model *model = &sched->costs;
    const layer_times t = times_of(sched, shape);
    double layers = sched->limits.layer_count, stride = shape->choice.stride;
    td_estimate sum = {{[TD_COST_DENSE] = td_curve_at(&model->tables.head, shape->main.outputs) *
                                          model->scales[TD_COST_DENSE]}};

    bool shares_cpu = model->tables.offload.shares_cpu;
    bool has_side_batch = t.side > 0 && td_choice_has_visitors(shape->choice) &&
                          !td_choice_rides(shape->choice, sched->limits.layer_count);
    if (!has_side_batch) {
        /* The CPU works in order, so the main rows also wait for the visitors in their stage. */
        double for_visitors = 0;
        if (shape->choice.schedule == TD_SCHEDULE_SPLIT)
            for_visitors = t.host_side;
        else if (t.host_main > 0 || shares_cpu)
            for_visitors = t.host_side / layers;
        td_estimate chains[] = {device_chain(&t, 1, 0),
                                host_chain(&t, t.dense, t.host_main + for_visitors)};
        add_longest(&sum, chains, TD_COUNT(chains), layers);
        return sum;
    }

    /* Each chain leads from one stage of the side batch to its next. */
    td_estimate chains[] = {
        device_chain(&t, stride, t.side),
        host_chain(&t, stride * t.dense, stride * t.host_main),
        host_chain(&t, t.side, t.host_side),
        host_chain(&t, shares_cpu ? stride * t.dense + t.side : 0,
                   stride * t.host_main + t.host_side),
    };
    add_longest(&sum, chains, TD_COUNT(chains), layers / stride);

    /* That counted L/K side stages, and this step has a whole number of them. */
    sum.ns[TD_COST_DENSE] += (shape->side_stages - layers / stride) * t.side;
    return sum;
}

/*   split      A - R
 *   pipeline   (D + A - R) + max(S + min(A - R, 0), 0)
 *   stride:K   K (D + A) - R
 *   overlap    (L + 1) (D + A)
 *
 * Under `pipeline` the side batch's attention hides behind the main rows' layer, and that of the
 * main rows behind the side batch's stage. */
double td_forecast_hidden_ns(const td_sched *sched, const td_step_shape *shape)
{
    const layer_times t = times_of(sched, shape);
    uint32_t layers = sched->limits.layer_count;
    double attention = t.device - t.dense;
    if (td_choice_rides(shape->choice, layers))
        return t.device * (layers + 1);
    if (shape->choice.schedule == TD_SCHEDULE_SPLIT)
        return attention - t.round_trip;
    double for_side = shape->choice.stride * t.device - t.round_trip;
    if (shape->choice.schedule == TD_SCHEDULE_STRIDE)
        return for_side;
    return for_side + TD_MAX(t.side + TD_MIN(attention - t.round_trip, 0), 0);
}

/* The side batch takes all that hides behind the main rows' layer. If the load is more than both
 * batches can hide, it is divided in proportion to the device time that each has beside it. */
double td_forecast_side_share(const td_sched *sched, const td_step_shape *shape)
{
    const layer_times t = times_of(sched, shape);
    double beside_side = TD_MAX(t.device, t.side), beside_main = t.device - t.dense + t.side;
    double hidden = (t.device - t.round_trip) / TD_MAX(t.host_side, 1);
    double proportional = beside_side / TD_MAX(beside_side + beside_main, 1);
    return TD_MIN(TD_MAX(hidden, proportional), 1);
}

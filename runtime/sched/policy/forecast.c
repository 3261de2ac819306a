#include "sched/policy/forecast.h"

/* A mean layer's batches. */
typedef struct times {
    double dense, attention, prefill, bus; /* the main rows on the device */
    double layer;                          /* their sum */
    double side;                           /* an extra dense batch */
    double host_main, host_side;           /* the CPU's attention */
    double round_trip;
} times;

double td_dense_ns(const td_sched *sched, double rows)
{
    return td_curve_at(&sched->costs.tables.dense, rows) * sched->costs.scales[TD_COST_DENSE];
}

double td_decode_attention_ns(const td_sched *sched, td_tier tier, td_load load)
{
    const td_cost_model *model = &sched->costs;
    if (tier == TD_TIER_HOST)
        return td_attention_ns(&model->tables.host_attention, load.rows, load.tokens + load.pairs) *
               model->scales[TD_COST_HOST];
    return td_attention_ns(&model->tables.device_attention, load.rows, load.tokens) *
           model->scales[TD_COST_ATTENTION];
}

double td_page_move_ns(const td_sched *sched)
{
    const td_costs *tables = &sched->costs.tables;
    return (tables->bus_page_ns + tables->host_page_ns) * sched->costs.scales[TD_COST_BUS];
}

static times times_of(const td_sched *sched, const td_step_shape *shape)
{
    const td_cost_model *model = &sched->costs;
    const td_work *main = &shape->main;
    double stages = sched->limits.layer_count + 1, rows = main->rows;
    if (td_choice_rides(shape->choice, sched->limits.layer_count))
        rows += shape->visitors.rows / stages;
    else if (shape->choice.schedule == TD_SCHEDULE_SPLIT)
        rows += shape->visitors.rows;
    double launch = shape->choice.schedule == TD_SCHEDULE_DEVICE_ONLY
                        ? 0
                        : model->tables.launch_ns * model->scales[TD_COST_DENSE];
    times t = {
        .dense = rows > 0 ? td_dense_ns(sched, rows) + launch : 0,
        .attention = td_decode_attention_ns(sched, TD_TIER_DEVICE, main->attention[TD_TIER_DEVICE]),
        .prefill = td_curve_at(&model->tables.prefill, main->attention[TD_TIER_DEVICE].pairs) *
                   model->scales[TD_COST_PREFILL],
        .bus = main->streamed_pages * td_page_move_ns(sched),
        .side = shape->visitors.rows > 0 ? td_dense_ns(sched, shape->visitors.rows) + launch : 0,
        .host_main = td_decode_attention_ns(sched, TD_TIER_HOST, main->attention[TD_TIER_HOST]),
        .host_side = td_decode_attention_ns(sched, TD_TIER_HOST, shape->visitors),
        .round_trip = 2 * model->tables.hand_off_ns * model->scales[TD_COST_HAND_OFF],
    };
    t.layer = t.dense + t.attention + t.prefill + t.bus;
    return t;
}

/* Adds `count` times the longest of some paths, so that a correction goes to the costs on it. */
static void add_longest(td_estimate *sum, const td_estimate *paths, size_t path_count, double count)
{
    const td_estimate *longest = paths;
    for (size_t i = 1; i < path_count; i++)
        longest = td_estimate_ns(&paths[i]) > td_estimate_ns(longest) ? &paths[i] : longest;
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        sum->ns[kind] += count * longest->ns[kind];
}

static td_estimate device_path(const times *t, double layers, double side)
{
    return (td_estimate){{[TD_COST_DENSE] = layers * t->dense + side,
                          [TD_COST_ATTENTION] = layers * t->attention,
                          [TD_COST_PREFILL] = layers * t->prefill,
                          [TD_COST_BUS] = layers * t->bus}};
}

static td_estimate host_path(const times *t, double dense, double host)
{
    if (host <= 0)
        return (td_estimate){{0}};
    return (td_estimate){
        {[TD_COST_DENSE] = dense, [TD_COST_HOST] = host, [TD_COST_HAND_OFF] = t->round_trip}};
}

td_estimate td_forecast_step(const td_sched *sched, const td_step_shape *shape)
{
    const td_cost_model *model = &sched->costs;
    const times t = times_of(sched, shape);
    double layers = sched->limits.layer_count, stride = shape->choice.stride;
    td_estimate sum = {{[TD_COST_DENSE] = td_curve_at(&model->tables.head, shape->main.samples) *
                                          model->scales[TD_COST_DENSE]}};

    bool has_side = t.side > 0 && td_choice_has_visitors(shape->choice) &&
                    !td_choice_rides(shape->choice, sched->limits.layer_count);
    if (!has_side) {
        /* Main rows with host pages queue behind the visitors that ride. */
        double follows = shape->choice.schedule == TD_SCHEDULE_SPLIT ? t.host_side
                         : t.host_main > 0                           ? t.host_side / layers
                                                                     : 0;
        td_estimate paths[] = {device_path(&t, 1, 0),
                               host_path(&t, t.dense, t.host_main + follows)};
        add_longest(&sum, paths, TD_COUNT(paths), layers);
        return sum;
    }

    /* From one extra batch to the next. */
    td_estimate paths[] = {
        device_path(&t, stride, t.side),
        host_path(&t, stride * t.dense, stride * t.host_main),
        host_path(&t, t.side, t.host_side),
        host_path(&t, 0, stride * t.host_main + t.host_side),
    };
    add_longest(&sum, paths, TD_COUNT(paths), layers / stride);
    sum.ns[TD_COST_DENSE] += (shape->side_stages - layers / stride) * t.side;
    return sum;
}

double td_forecast_window_ns(const td_sched *sched, const td_step_shape *shape)
{
    const times t = times_of(sched, shape);
    uint32_t layers = sched->limits.layer_count;
    double attention = t.layer - t.dense;
    if (td_choice_rides(shape->choice, layers))
        return t.layer * (layers + 1);
    if (shape->choice.schedule == TD_SCHEDULE_SPLIT)
        return attention - t.round_trip;
    double side = shape->choice.stride * t.layer - t.round_trip;
    if (shape->choice.schedule == TD_SCHEDULE_STRIDE)
        return side;
    return side + TD_MAX(t.side + TD_MIN(attention - t.round_trip, 0), 0);
}

double td_forecast_side_share(const td_sched *sched, const td_step_shape *shape)
{
    const times t = times_of(sched, shape);
    double side = TD_MAX(t.layer, t.side), main = t.layer - t.dense + t.side;
    double fits = (t.layer - t.round_trip) / TD_MAX(t.host_side, 1);
    return TD_MIN(TD_MAX(fits, side / TD_MAX(side + main, 1)), 1);
}

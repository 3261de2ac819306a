/* The steady state of a schedule. Given are
 *
 *   Nd, Cd   the requests that decode on the device, and their mean context
 *   Nh, Ch   the same on the host
 *   k        the steps that a host request takes for a token: 1, K, or layers + 1
 *   p        the prompt rows to compute for each token generated
 *   G        the tokens that a request generates in all
 *
 * A step then generates Nd + Nh/k tokens, and needs p times as many rows of prefill. phases.c gives
 * its mean time T. If no request moved between the pools, that would be all:
 *
 *   rate = (Nd Cd + Nh/k Ch) / T          gap = k T
 *
 * But every request starts on the device. It moves to the host to make room, stays there for a
 * while, and comes back when there is room again. It generates nothing while it moves, and its
 * device pages serve nobody. With m steps for one move:
 *
 *   stay  = G x the host's share of all tokens, within [TD_SETTLE_TOKENS, G]
 *   joins = Nh/k / stay                       requests that reach the host in a step
 *   Nd'   = Nd - joins (2m + 1)               what the requests in transit leave of the device;
 *                                             m + 1 if they end on the host
 *   Th    = joins stay x stay / (stay + w/k)  host tokens in a step, where each stay begins with
 *   w     = m + (K - 1)/2                     steps of moving and of waiting for the side batch
 *
 *   rate = (Nd' Cd + Th Ch) / T           gap = (k + the wait for a first host token) T
 *
 * `joins` is capped, since requests in transit can fill only so much of the device pool. */
#include "sched/policy/throughput.h"

#include <math.h>

#include "sched/policy/phases.h"
#include "sched/policy/record.h"

/* The share of the device pool that requests on their way through it may fill. */
#define TRANSIT_SHARE 0.65

/* Keeps a step in which nobody generates from dividing by zero. */
#define LEAST_TOKENS 1e-3

/* Host rows lengthen the step, which then hides more of them. The search converges in this many. */
#define FIXED_POINT_ROUNDS 3
#define BISECTION_ROUNDS 6

td_step_shape td_steady_shape(const td_sched *sched, const td_workload *work, td_choice choice,
                              double host_rows)
{
    uint32_t layers = sched->limits.layer_count;
    double tokens = work->device.rows + host_rows / td_steps_per_token(choice, layers);
    double prefill_rows = tokens * work->prefill_per_token;
    td_load on_device = {.rows = work->device.rows,
                         .tokens = work->device.tokens,
                         .pairs = prefill_rows * work->pairs_per_row};
    return (td_step_shape){
        .choice = choice,
        .main = {.rows = (uint32_t)ceil(work->device.rows + prefill_rows),
                 .outputs = (uint32_t)ceil(tokens),
                 .attention = {[TD_TIER_DEVICE] = on_device, [TD_TIER_HOST] = work->pinned}},
        .visitors = {.rows = host_rows, .tokens = host_rows * work->request_tokens},
        .side_stages = (layers - 1.0) / choice.stride,
    };
}

/* Under PIPELINE, the host rows that the side batch cannot hide are main rows. */
static void balance_pipeline(const td_sched *sched, td_step_shape *shape)
{
    double share = td_forecast_side_share(sched, shape);
    double rows = floor(shape->visitors.rows * (1 - share) + 0.5);
    double tokens = shape->visitors.tokens * rows / shape->visitors.rows;
    shape->main.rows += (uint32_t)rows;
    shape->main.attention[TD_TIER_HOST].rows += rows;
    shape->main.attention[TD_TIER_HOST].tokens += tokens;
    shape->visitors.rows -= rows;
    shape->visitors.tokens -= tokens;
}

static double request_pages(const td_workload *work)
{
    return work->request_tokens / TD_PAGE_TOKENS + 1;
}

/* m, before it is rounded up. Either the staging buffer or the bus limits a move. */
static double move_steps(const td_sched *sched, const td_workload *work, double step_ns)
{
    double pages = request_pages(work);
    double by_staging = pages * sched->kv.group_count / sched->limits.max_migrations;
    double by_bus = pages * sched->limits.layer_count * td_page_move_ns(sched) / step_ns;
    return TD_MAX(by_staging, by_bus);
}

/* `stay`, where the host generates `host_share` of all tokens. */
static double stay_tokens(const td_workload *work, double host_share)
{
    return TD_MIN(work->output_tokens, TD_MAX(TD_SETTLE_TOKENS, work->output_tokens * host_share));
}

/* What happens in a mean step. */
typedef struct flow {
    double device_tokens, host_tokens; /* generated: Nd' and Th */
    double steps_per_token;            /* k */
    double joins, move_steps;
} flow;

/* Takes what moving costs off a flow in which nobody moves. */
static void charge_moves(const td_sched *sched, const td_workload *work, td_choice choice,
                         double step_ns, flow *f)
{
    double stay = stay_tokens(work, f->host_tokens / (f->host_tokens + f->device_tokens));
    f->move_steps = ceil(move_steps(sched, work, step_ns));
    double moves = stay < work->output_tokens ? 2 : 1;
    double transit_steps = moves * f->move_steps + 1;
    double prompt_tokens = TD_MAX(work->prefill_per_token * work->output_tokens, 1);
    double prompts_that_fit = work->device.tokens / prompt_tokens;
    f->joins = TD_MIN(f->host_tokens / stay, TRANSIT_SHARE * prompts_that_fit / transit_steps);
    f->device_tokens = TD_MAX(f->device_tokens - f->joins * transit_steps, 0);

    double wait_steps = f->move_steps + (choice.stride - 1) / 2.0;
    f->host_tokens = f->joins * stay * (stay / (stay + wait_steps / f->steps_per_token));
}

/* After a move in the middle of a reply the next token is late: the request has moved, and under
 * STRIDE it then waits 0 to K - 1 steps for the side batch to start a token. `share` of all gaps
 * are of this kind. Gives the steps that they add to all but the rarest gaps. */
static double joining_steps(td_choice choice, double share, double move_steps)
{
    if (share <= TD_RARE_GAPS)
        return 0;
    return move_steps + (choice.stride - 1) * (1 - TD_RARE_GAPS / share);
}

static td_step_shape balanced_shape(const td_sched *sched, const td_workload *work,
                                    td_choice choice, double host_rows)
{
    td_step_shape shape = td_steady_shape(sched, work, choice, host_rows);
    if (choice.schedule == TD_SCHEDULE_PIPELINE && host_rows > 0)
        balance_pipeline(sched, &shape);
    return shape;
}

static td_workload without_prefill(const td_workload *work)
{
    td_workload decodes = *work;
    decodes.prefill_per_token = 0;
    return decodes;
}

static flow flow_of(const td_sched *sched, const td_workload *work, td_choice choice,
                    double host_rows)
{
    uint32_t layers = sched->limits.layer_count;
    flow f = {.device_tokens = work->device.rows,
              .steps_per_token = td_steps_per_token(choice, layers)};
    if (host_rows <= 0)
        return f;
    td_step_shape shape = balanced_shape(sched, work, choice, host_rows);
    td_estimate estimate = td_forecast_step(sched, &shape);
    double step_ns = TD_MAX(td_estimate_ns(&estimate), 1);

    /* A CPU that cannot keep up with visitors that ride makes their tokens take more steps. */
    if (td_choice_rides(choice, layers)) {
        double cpu_ns = layers * td_decode_attention_ns(sched, TD_TIER_HOST, shape.visitors);
        f.steps_per_token = TD_MAX(f.steps_per_token, cpu_ns / step_ns);
    }
    f.host_tokens = host_rows / f.steps_per_token;
    if (work->output_tokens > 0)
        charge_moves(sched, work, choice, step_ns, &f);
    return f;
}

/* A few rows ride almost free beside decodes. But prompts come in a burst while the host fills, and
 * that would look like a loss unless a row were worth at least its arithmetic. */
static double prefill_row_worth_ns(const td_sched *sched, td_phases phases)
{
    double rows = sched->limits.max_rows;
    return TD_MAX(phases.row_ns, sched->limits.layer_count * td_dense_ns(sched, rows) / rows);
}

td_prediction td_predict(const td_sched *sched, const td_workload *work, td_choice choice,
                         double host_rows)
{
    flow f = flow_of(sched, work, choice, host_rows);
    double tokens = TD_MAX(f.device_tokens + f.host_tokens, LEAST_TOKENS);
    double longest_ns = work->gap_ns > 0 ? work->gap_ns / f.steps_per_token : INFINITY;
    td_workload decodes = without_prefill(work);
    td_step_shape shape = balanced_shape(sched, &decodes, choice, host_rows);
    td_phases phases = td_predict_phases(sched, work, &shape, tokens, longest_ns);

    double device_context = work->device.tokens / TD_MAX(work->device.rows, 1);
    double context =
        (f.device_tokens * device_context + f.host_tokens * work->request_tokens) / tokens;
    double late_share = sched->record.late_joins * f.joins / tokens;
    double gap_steps = f.steps_per_token + joining_steps(choice, late_share, f.move_steps);
    double gap_ns = gap_steps * phases.step_ns;
    if (phases.longest_ns > longest_ns + 1) /* even the smallest chunk breaks the limit */
        gap_ns = TD_MAX(gap_ns, f.steps_per_token * phases.longest_ns);

    double prefill_rows = phases.tokens * work->prefill_per_token;
    double pairs_ns = sched->limits.layer_count *
                      td_prefill_attention_ns(sched, prefill_rows * work->pairs_per_row);
    double row_ns = prefill_row_worth_ns(sched, phases);
    double decode_ns = phases.step_ns - prefill_rows * row_ns - pairs_ns;
    return (td_prediction){
        .goal = {.choice = choice,
                 .host_tokens = host_rows * work->request_tokens,
                 .prefill_rows = prefill_rows,
                 .step_ns = phases.step_ns},
        .rate = phases.tokens * context / phases.step_ns,
        .gap_ns = gap_ns,
        .worth = {decode_ns / TD_MAX(phases.tokens * context, 1), row_ns},
    };
}

double td_most_visitors(const td_sched *sched, td_choice choice)
{
    if (td_choice_rides(choice, sched->limits.layer_count))
        return INFINITY;
    return sched->limits.max_rows * TD_SIDE_BATCH_SHARE;
}

/* Nh = the CPU time that the schedule hides / the CPU time of one row. A CPU that holds weights
 * hides nothing, but reads them once for all rows, so it takes all that there are. */
static double full_rows(const td_sched *sched, const td_workload *work, td_choice choice)
{
    uint32_t layers = sched->limits.layer_count;
    double most = TD_MIN(work->most_host_rows, td_most_visitors(sched, choice));
    double stay = stay_tokens(work, 0.5), copy_ns_per_token = 0;
    if (stay > 0) {
        /* Each stay takes two moves. They share the bus, and their copies take the CPU's time. */
        double step_ns = TD_MAX(layers * td_dense_ns(sched, work->device.rows + 1), 1);
        double stay_steps = td_steps_per_token(choice, layers) * stay;
        most = TD_MIN(most, stay_steps / (2 * move_steps(sched, work, step_ns)));
        copy_ns_per_token = 2 * request_pages(work) * sched->costs.tables.host_page_ns / stay;
    }
    if (sched->costs.tables.offload.shares_cpu)
        return TD_MAX(most, 1);
    double rows = 1;
    for (int round = 0; round < FIXED_POINT_ROUNDS; round++) {
        td_step_shape shape = td_steady_shape(sched, work, choice, rows);
        double row_ns =
            td_decode_attention_ns(sched, TD_TIER_HOST, shape.visitors) / rows + copy_ns_per_token;
        double hidden_rows = td_forecast_hidden_ns(sched, &shape) / TD_MAX(row_ns, 1);
        rows = TD_MAX(TD_MIN(hidden_rows, most), 1);
    }
    return rows;
}

td_prediction td_predict_full(const td_sched *sched, const td_workload *work, td_choice choice)
{
    return td_predict(sched, work, choice, full_rows(sched, work, choice));
}

/* A mean step hides more than one without prefill does, so either load may be the better. */
static td_prediction predict_best(const td_sched *sched, const td_workload *work, td_choice choice)
{
    td_workload decodes = without_prefill(work);
    td_prediction heavy = td_predict_full(sched, work, choice);
    td_prediction light = td_predict(sched, work, choice, full_rows(sched, &decodes, choice));
    return light.rate > heavy.rate ? light : heavy;
}

/* The gap rises with the host rows, but by jumps where a move takes one step more, so
 * this bisects. */
td_prediction td_predict_within(const td_sched *sched, const td_workload *work, td_choice choice,
                                double gap_ns)
{
    td_prediction best = predict_best(sched, work, choice);
    if (best.gap_ns <= gap_ns)
        return best;
    double low = 1, high = best.goal.host_tokens / work->request_tokens;
    for (int round = 0; round < BISECTION_ROUNDS && high - low > 0.5; round++) {
        double rows = (low + high) / 2;
        td_prediction outcome = td_predict(sched, work, choice, rows);
        if (outcome.gap_ns > gap_ns) {
            high = rows;
        } else {
            low = rows;
            best = outcome;
        }
    }
    return best;
}

/* Choosing a schedule. Each step answers two questions. The goal: with the best load on the host,
 * which schedule would give the most tokens? Admission steers towards that load. The choice: which
 * gives the most with the load that is there now? */
#include <math.h>

#include "sched/planner.h"

/* A candidate must beat the one in use by this factor. */
#define HYSTERESIS 1.02

/* And by this one while visitors are halfway through a token, since they must regroup. */
#define MID_TOKEN_HYSTERESIS 1.15

/* Hybrid decode must promise this much over the device alone. */
#define LEAST_GAIN 1.04

/* Shares of the gap limit: the goal leaves room for loads and steps that vary around their mean. */
#define GOAL_GAP_SHARE 0.9
#define CHOICE_GAP_SHARE 0.94

/* The share of gaps that may exceed the limit. */
#define RARE_GAPS 0.009

/* A limit that the device alone cannot meet is raised to this many of its steps. */
#define LEAST_GAP_STEPS 1.25

/* Of a stage's rows, and of the host pool, that the goal may fill. */
#define COHORT_SHARE 0.8
#define HOST_POOL_SHARE 0.88

/* Every request starts on the device. Those on their way through can fill this much of its pool. */
#define TRANSIT_SHARE 0.65

/* The decodes of a step, and the requests that come after them. */
typedef struct situation {
    td_load device, pinned;
    double tokens; /* of a mean host request */
    double prefill_per_token, pairs_per_row;
    double output;    /* tokens that a request makes; 0: nobody moves */
    double most_rows; /* on the host */
} situation;

typedef struct outlook {
    td_goal goal;

    /* Of tokens, each weighted by its context. Counted plainly, short requests on the host would
     * look like a reason to leave the device waiting. */
    double rate;
    double gap_ns;
} outlook;

static td_step_shape shape_of(const td_sched *sched, const situation *s, td_choice choice,
                              double device_rows, double host_rows)
{
    uint32_t layers = sched->limits.layer_count;
    double tokens = device_rows + host_rows / td_steps_per_token(choice, layers);
    double prefill = tokens * s->prefill_per_token;
    td_step_shape shape = {
        .choice = choice,
        .main = {.rows = (uint32_t)ceil(device_rows + prefill),
                 .samples = (uint32_t)ceil(tokens),
                 .attention = {{device_rows, s->device.tokens, prefill * s->pairs_per_row},
                               s->pinned}},
        .visitors = {.rows = host_rows, .tokens = host_rows * s->tokens},
        .side_stages = (layers - 1.0) / choice.stride,
    };
    return shape;
}

static double step_ns(const td_sched *sched, const td_step_shape *shape)
{
    td_estimate estimate = td_forecast_step(sched, shape);
    return TD_MAX(td_estimate_ns(&estimate), 1);
}

/* Moves the second sub-batch's excess into the first. */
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

/* Steps that it takes to move one request. */
static double move_steps(const td_sched *sched, const situation *s, double step)
{
    double pages = s->tokens / TD_PAGE_TOKENS + 1;
    return TD_MAX(pages * sched->kv.group_count / sched->limits.max_migrations,
                  pages * sched->limits.layer_count * td_page_move_ns(sched) / step);
}

/* Tokens that a request makes on the host, where this share of all are made. */
static double stay_of(const situation *s, double share)
{
    return TD_MIN(s->output, TD_MAX(TD_SETTLE_TOKENS, s->output * share));
}

/* A request's first token on the host is late: it has moved, and under STRIDE it then waits for the
 * others to end theirs. Gives the steps that this adds to all but the rarest gaps. */
static double joining_steps(td_choice choice, double share, double moving)
{
    return share > RARE_GAPS ? moving + (choice.stride - 1) * (1 - RARE_GAPS / share) : 0;
}

static outlook predict(const td_sched *sched, const situation *s, td_choice choice,
                       double host_rows)
{
    uint32_t layers = sched->limits.layer_count;
    double steps = td_steps_per_token(choice, layers);
    td_step_shape shape = shape_of(sched, s, choice, s->device.rows, host_rows);
    if (choice.schedule == TD_SCHEDULE_PIPELINE && host_rows > 0)
        balance_pipeline(sched, &shape);
    double step = step_ns(sched, &shape), device_rows = s->device.rows;
    if (td_choice_rides(choice, layers))
        steps = TD_MAX(steps,
                       layers * td_decode_attention_ns(sched, TD_TIER_HOST, shape.visitors) / step);

    /* A request that passes through the host rests while it moves, and so does its device room. */
    double host_tokens = host_rows / steps, moving = 0, joins = 0;
    if (s->output > 0 && host_rows > 0) {
        double stay = stay_of(s, host_tokens / (host_tokens + device_rows));
        moving = ceil(move_steps(sched, s, step));
        double prompts = s->device.tokens / TD_MAX(s->prefill_per_token * s->output, 1);
        joins = TD_MIN(host_tokens / stay, TRANSIT_SHARE * prompts / (2 * moving + 1));
        host_tokens = joins * stay;
        device_rows = TD_MAX(device_rows - joins * (2 * moving + 1), 0);
        host_tokens *= stay / (stay + (moving + (choice.stride - 1) / 2.0) / steps);
    }

    /* Tokens that are not made need no prefill either. */
    double tokens = device_rows + host_tokens,
           planned = s->device.rows + host_rows / td_steps_per_token(choice, layers);
    double prefill = tokens * s->prefill_per_token;
    if (tokens < planned) {
        double rows = shape.main.rows, fewer = rows - (planned - tokens) * s->prefill_per_token;
        step -= layers * (td_dense_ns(sched, rows) - td_dense_ns(sched, fewer)) / 2;
    }
    return (outlook){
        .goal = {choice, host_rows * s->tokens, prefill, step},
        .rate =
            (device_rows * s->device.tokens / TD_MAX(s->device.rows, 1) + host_tokens * s->tokens) /
            step,
        .gap_ns = host_rows > 0
                      ? (steps + joining_steps(choice, joins / TD_MAX(tokens, 1), moving)) * step
                      : step,
    };
}

/* Visitors that go together share a stage with the main rows, and must leave those room. */
static double most_together(const td_sched *sched, td_choice choice)
{
    return td_choice_rides(choice, sched->limits.layer_count)
               ? INFINITY
               : sched->limits.max_rows * COHORT_SHARE;
}

/* With as many host rows as the schedule hides. More rows make longer steps, so finding how many
 * takes some rounds. */
static outlook predict_full(const td_sched *sched, const situation *s, td_choice choice)
{
    double layers = sched->limits.layer_count,
           steps = td_steps_per_token(choice, sched->limits.layer_count);
    double most = TD_MIN(s->most_rows, most_together(sched, choice)), copies = 0;
    double stay = stay_of(s, 0.5);
    if (stay > 0) {
        /* Moves out and back share the bus, and their copies take the CPU's time. */
        double step = TD_MAX(layers * td_dense_ns(sched, s->device.rows + 1), 1);
        most = TD_MIN(most, steps * stay / (2 * move_steps(sched, s, step)));
        copies = 2 * (s->tokens / TD_PAGE_TOKENS + 1) * sched->costs.tables.host_page_ns / stay;
    }
    double rows = 1;
    for (int round = 0; round < 3; round++) {
        td_step_shape shape = shape_of(sched, s, choice, s->device.rows, rows);
        double row_ns = td_decode_attention_ns(sched, TD_TIER_HOST, shape.visitors) / rows + copies;
        double hidden = td_forecast_window_ns(sched, &shape) / TD_MAX(row_ns, 1);
        rows = TD_MAX(TD_MIN(hidden, most), 1);
    }
    return predict(sched, s, choice, rows);
}

/* SPLIT, PIPELINE, strides that rise by about an eighth, OVERLAP; then AUTO, for no more. */
static td_choice next_candidate(td_choice choice, uint32_t layers)
{
    if (choice.schedule == TD_SCHEDULE_DEVICE_ONLY)
        return (td_choice){TD_SCHEDULE_SPLIT, 1};
    if (choice.schedule == TD_SCHEDULE_SPLIT)
        return (td_choice){TD_SCHEDULE_PIPELINE, 1};
    if (choice.schedule == TD_SCHEDULE_OVERLAP)
        return (td_choice){TD_SCHEDULE_AUTO, 1};
    uint32_t stride = choice.stride + TD_MAX(choice.stride / 6, 1);
    return stride < layers ? (td_choice){TD_SCHEDULE_STRIDE, stride}
                           : (td_choice){TD_SCHEDULE_OVERLAP, 1};
}

static bool is_same(td_choice a, td_choice b)
{
    return a.schedule == b.schedule && a.stride == b.stride;
}

static const td_choice device_only = {TD_SCHEDULE_DEVICE_ONLY, 1};

/* With the most host rows that keep to the gap, if any do. Their prefill makes steps longer, and
 * the gap jumps where a move takes one step more, so this bisects. */
static outlook predict_within(const td_sched *sched, const situation *s, td_choice choice,
                              double gap_ns)
{
    outlook best = predict_full(sched, s, choice);
    double low = 1, high = best.goal.host_tokens / s->tokens;
    for (int round = best.gap_ns > gap_ns ? 6 : 0; round > 0 && high - low > 0.5; round--) {
        double rows = (low + high) / 2;
        outlook o = predict(sched, s, choice, rows);
        *(o.gap_ns > gap_ns ? &high : &low) = rows;
        best = o.gap_ns > gap_ns ? best : o;
    }
    return best;
}

static td_goal best_goal(const td_planner *planner, const situation *s, outlook alone)
{
    const td_sched *sched = planner->sched;
    uint32_t layers = sched->limits.layer_count;
    td_choice held = sched->policy.goal.choice, choice = device_only;
    td_goal best = alone.goal;
    double to_beat = alone.rate * LEAST_GAIN;
    double gap_ns = planner->gap_ns > 0 ? planner->gap_ns * GOAL_GAP_SHARE : INFINITY;
    while (s->most_rows >= 1 &&
           (choice = next_candidate(choice, layers)).schedule != TD_SCHEDULE_AUTO) {
        if (td_steps_per_token(choice, layers) * alone.gap_ns >= gap_ns)
            break;
        outlook o = predict_within(sched, s, choice, gap_ns);
        double score = o.rate * (is_same(held, choice) ? HYSTERESIS : 1);
        if (score > to_beat && o.gap_ns <= gap_ns) {
            best = o.goal;
            to_beat = score;
        }
    }
    return best;
}

/* The most tokens within the gap limit. The load is there whether or not it fits, so an excess is
 * only penalised: the shortest gap at any price would idle the device, which the load needs to
 * drain. */
static td_choice best_choice(const td_planner *planner, const situation *s)
{
    const td_sched *sched = planner->sched;
    td_choice choice = device_only, best = {TD_SCHEDULE_SPLIT, 1};
    double to_beat = -INFINITY;
    while ((choice = next_candidate(choice, sched->limits.layer_count)).schedule !=
           TD_SCHEDULE_AUTO) {
        if (planner->summary.host.rows * COHORT_SHARE > most_together(sched, choice))
            continue;
        outlook o = predict(sched, s, choice, planner->summary.host.rows);
        double bonus = !is_same(choice, sched->policy.choice) ? 1
                       : sched->policy.side_stage             ? MID_TOKEN_HYSTERESIS
                                                              : HYSTERESIS;
        double within =
            planner->gap_ns > 0 ? TD_MIN(planner->gap_ns * CHOICE_GAP_SHARE / o.gap_ns, 1) : 1;
        double score = o.rate * bonus * within * within * within * within * within;
        if (score > to_beat) {
            best = choice;
            to_beat = score;
        }
    }
    return best;
}

/* While requests wait and the host is still filling, a choice that suits its light load would make
 * longer steps, which admit fewer requests, and so keep the load light. */
static bool follows_goal(const td_planner *planner, const situation *now)
{
    const td_batch_summary *summary = &planner->summary;
    const td_goal *goal = &planner->plan->policy.goal;
    return summary->first_waiting && summary->host.tokens <= goal->host_tokens &&
           (planner->gap_ns <= 0 ||
            predict(planner->sched, now, goal->choice, summary->host.rows).gap_ns <=
                planner->gap_ns * CHOICE_GAP_SHARE);
}

/* APEX's rule: pipeline if Ng/Nc < 2 Tl/Ta + 3 + Ta/Tl. */
static td_choice apex_choice(const td_sched *sched, const situation *s)
{
    double linear = td_dense_ns(sched, s->device.rows);
    double attention = td_decode_attention_ns(sched, TD_TIER_DEVICE, s->device);
    double host = td_decode_attention_ns(sched, TD_TIER_HOST, s->device);
    bool pipelines = !(linear > 0 && attention > 0) ||
                     host / attention < 2 * linear / attention + 3 + attention / linear;
    return (td_choice){pipelines ? TD_SCHEDULE_PIPELINE : TD_SCHEDULE_OVERLAP, 1};
}

static situation situation_now(const td_planner *planner)
{
    const td_batch_summary *c = &planner->summary;
    bool is_fed = c->count > 0 && (c->first_waiting || c->prefill_rows);
    return (situation){
        .device = c->device,
        .pinned = c->pinned,
        .tokens = c->host.tokens / TD_MAX(c->host.rows, 1),
        .prefill_per_token = is_fed ? c->prompt_tokens / TD_MAX(c->output_tokens, c->count) : 0,
        .pairs_per_row =
            is_fed ? td_tokens_seen(planner->sched, (uint32_t)(c->prompt_tokens / c->count / 2))
                   : 0,
    };
}

/* With the device as full of requests like these as they can make it. */
static situation situation_ahead(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *c = &planner->summary;
    situation s = situation_now(planner);
    s.pinned = (td_load){0};
    if (c->count <= 0)
        return s;

    double fit[TD_TIERS] = {sched->limits.max_rows, INFINITY};
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            fit[tier] = TD_MIN(fit[tier], sched->kv.pools[group][tier].capacity * c->count /
                                              (c->pages[group] + c->count));
    }
    double requests = TD_MIN(planner->running + sched->waiting_count, sched->limits.max_running);
    double rows = TD_MIN(TD_MAX(fit[TD_TIER_DEVICE] - 0.5, 1), requests);
    s.tokens = c->tokens / c->count;
    s.device = (td_load){.rows = rows, .tokens = rows * s.tokens};
    s.output = TD_MAX(c->output_tokens / c->count, 1);
    s.most_rows = TD_MIN(requests - rows, HOST_POOL_SHARE * fit[TD_TIER_HOST]);
    return s;
}

static td_choice named_choice(const td_sched_limits *limits)
{
    if (limits->schedule == TD_SCHEDULE_AUTO)
        return device_only;
    if (limits->schedule == TD_SCHEDULE_STRIDE)
        return (td_choice){TD_SCHEDULE_STRIDE,
                           TD_MIN(TD_MAX(limits->stride, 1), limits->layer_count)};
    return (td_choice){
        limits->schedule == TD_SCHEDULE_APEX ? TD_SCHEDULE_OVERLAP : limits->schedule, 1};
}

static void choose_by_costs(td_planner *planner, td_policy_state *policy)
{
    const td_sched *sched = planner->sched;
    situation ahead = situation_ahead(planner), now = situation_now(planner);
    outlook alone = predict(sched, &ahead, device_only, 0);
    if (sched->limits.schedule == TD_SCHEDULE_AUTO) {
        if (sched->limits.max_gap_ns)
            planner->gap_ns =
                TD_MAX((double)sched->limits.max_gap_ns, LEAST_GAP_STEPS * alone.gap_ns);
        policy->goal = best_goal(planner, &ahead, alone);
        if (planner->summary.host.rows > 0)
            policy->choice =
                follows_goal(planner, &now) ? policy->goal.choice : best_choice(planner, &now);
    } else if (sched->limits.schedule == TD_SCHEDULE_DEVICE_ONLY) {
        policy->goal = alone.goal;
    } else {
        if (sched->limits.schedule == TD_SCHEDULE_APEX)
            policy->choice = apex_choice(sched, &ahead);
        policy->goal = predict_full(sched, &ahead, policy->choice).goal;
    }
    if (policy->choice.schedule == TD_SCHEDULE_PIPELINE) {
        td_step_shape shape =
            shape_of(sched, &now, policy->choice, now.device.rows, planner->summary.host.rows);
        planner->side_share = td_forecast_side_share(sched, &shape);
    }
}

void td_choose(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_policy_state *policy = &planner->plan->policy;
    policy->choice = named_choice(&sched->limits);
    policy->goal = (td_goal){.choice = policy->choice,
                             .host_tokens = is_same(policy->choice, device_only) ? 0 : INFINITY};
    planner->side_share = 0.5;
    if (sched->has_costs)
        choose_by_costs(planner, policy);
    if (is_same(policy->choice, device_only))
        policy->choice.schedule = TD_SCHEDULE_SPLIT;
    planner->spills = !is_same(policy->goal.choice, device_only) || planner->summary.on_host > 0;
}

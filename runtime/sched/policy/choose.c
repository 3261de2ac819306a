/* Choosing a schedule. Before each step, `auto` answers two questions with the predictions of
 * throughput.c. The candidates are `split`, `pipeline`, a range of strides, and `overlap`.
 *
 * First the *goal*: once the device pool is full of requests like these, which candidate, with how
 * much load on the host, gives the most throughput within the gap limit? It must beat the device
 * alone by LEAST_GAIN, or the goal is `device-only`. The goal runs no step: migrate.c moves
 * requests towards its load. Every few steps it is predicted afresh, and held against the next few
 * candidates in turn. record.c checks the outcome, and can overrule the predictions.
 *
 * Then the *choice*: how does this step run the requests that are on the host now? While requests
 * wait and the host is still filling, as the goal would, if that keeps to the limit. Otherwise by
 * the nearby candidate that scores best on today's load. With nobody on the host the step is
 * `device-only`, or `split` for an oversized request. Requests that are on the host only because
 * the device ran out of pages may *rest* there, if their tokens would cost more than they are
 * worth.
 *
 * A named schedule is its own choice, and its goal is all the load that it can hide. Without costs
 * nothing is predicted: a named schedule's goal is then unbounded, and that of `auto` is
 * `device-only`. */
#include <math.h>

#include "sched/planner.h"
#include "sched/policy/record.h"
#include "sched/policy/throughput.h"

/* Hybrid decode must promise this much over the device alone. */
#define LEAST_GAIN 1.1

/* The goal or the choice that is in use gets this bonus, so that noise does not change it. */
#define HYSTERESIS 1.02

/* The choice's bonus while a side batch is halfway through a token, since it would have
 * to regroup. */
#define MID_TOKEN_HYSTERESIS 1.15

/* Shares of the gap limit. They leave room for loads and steps that vary around their mean. */
#define GOAL_GAP_SHARE 0.9
#define CHOICE_GAP_SHARE 0.94

/* The goal is reviewed once in so many steps, and held against so many other candidates. */
#define REVIEW_STEPS 4U
#define CHALLENGERS 3

/* A choice gives way to one whose tokens take up to this many times more steps, or fewer. */
#define NEAR_STEPS 1.35

/* A request that rests still gets a token within this many gap limits. */
#define LONGEST_REST_GAPS 5

/* The gap limit is raised to at least this many of the device's own steps without prefill. */
#define LEAST_GAP_STEPS 1.25

/* A gap 15% over the limit halves a choice's score. */
#define GAP_PENALTY_EXPONENT 5

/* The share of the host pool that the goal may fill. */
#define HOST_POOL_SHARE 0.88

static const td_choice device_only = {TD_SCHEDULE_DEVICE_ONLY, 1};

/* Steps from `device_only` through the candidates, by rising token gap. Strides grow by about a
 * sixth. False after the last. */
static bool next_candidate(td_choice *choice, uint32_t layers)
{
    uint32_t stride = choice->stride + TD_MAX(choice->stride / 6, 1);
    if (choice->schedule == TD_SCHEDULE_OVERLAP)
        return false;
    if (choice->schedule == TD_SCHEDULE_DEVICE_ONLY)
        *choice = (td_choice){TD_SCHEDULE_SPLIT, 1};
    else if (choice->schedule == TD_SCHEDULE_SPLIT)
        *choice = (td_choice){TD_SCHEDULE_PIPELINE, 1};
    else if (stride < layers)
        *choice = (td_choice){TD_SCHEDULE_STRIDE, stride};
    else
        *choice = (td_choice){TD_SCHEDULE_OVERLAP, 1};
    return true;
}

/* The requests as they are. Prefill counts only while there is some to do. */
static td_workload workload_now(const td_planner *planner)
{
    const td_batch_summary *all = &planner->summary;
    td_workload work = {
        .device = all->device,
        .pinned = all->pinned,
        .request_tokens = all->host.tokens / TD_MAX(all->host.rows, 1),
    };
    if (all->count > 0 && (all->first_waiting || all->prefill_rows)) {
        uint32_t mid_prompt = (uint32_t)(all->prompt_tokens / all->count / 2);
        work.prefill_per_token = all->prompt_tokens / TD_MAX(all->output_tokens, all->count);
        work.pairs_per_row = td_tokens_seen(planner->sched, mid_prompt);
        work.rows_at_once = all->prompt_tokens / all->count;
    }
    return work;
}

/* How many mean requests a pool holds, each with a page to grow into. */
static double requests_that_fit(const td_planner *planner, td_tier tier)
{
    const td_batch_summary *all = &planner->summary;
    const td_kv *kv = &planner->sched->kv;
    double fit = INFINITY;
    for (uint32_t group = 0; group < kv->group_count; group++)
        fit = TD_MIN(fit, kv->pools[group][tier].capacity * all->count /
                              (all->pages[group] + all->count));
    return fit;
}

/* With the device as full of requests like these as the running and waiting ones can make it. */
static td_workload workload_ahead(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *all = &planner->summary;
    td_workload work = workload_now(planner);
    work.pinned = (td_load){0};
    if (all->count <= 0)
        return work;

    double requests = TD_MIN(planner->running + sched->waiting_count, sched->limits.max_running);
    if (td_kv_has_states(&sched->kv))
        requests = TD_MIN(requests, sched->limits.states[TD_TIER_DEVICE]);
    double on_device = requests_that_fit(planner, TD_TIER_DEVICE);
    double on_host = HOST_POOL_SHARE * requests_that_fit(planner, TD_TIER_HOST);
    on_device = TD_MIN(on_device, sched->limits.max_rows) - 0.5; /* half a request goes unused */
    on_device = TD_MIN(TD_MAX(on_device, 1), requests);
    work.request_tokens = all->tokens / all->count;
    work.device = (td_load){.rows = on_device, .tokens = on_device * work.request_tokens};
    work.output_tokens = TD_MAX(all->output_tokens / all->count, 1);
    work.most_host_rows = TD_MIN(requests - on_device, on_host);
    return work;
}

/* The next in turn of the candidates that could keep the gap at some load. */
static td_choice next_challenger(td_choice choice, uint32_t layers, double most_steps)
{
    if (!next_candidate(&choice, layers) || td_steps_per_token(choice, layers) >= most_steps)
        return (td_choice){TD_SCHEDULE_SPLIT, 1};
    return choice;
}

/* `alone` is the prediction for `device_only`, and `step_ns` its step without prefill. */
static td_goal best_goal(td_planner *planner, const td_workload *ahead, td_prediction alone,
                         double step_ns)
{
    const td_sched *sched = planner->sched;
    td_policy_state *policy = &planner->plan->policy;
    if (ahead->most_host_rows < 1 || sched->record.is_losing)
        return alone.goal;
    policy->steps_to_review = (policy->steps_to_review + REVIEW_STEPS - 1) % REVIEW_STEPS;
    if (policy->steps_to_review > 0)
        return td_choice_is(sched->policy.goal.choice, device_only) ? alone.goal
                                                                    : sched->policy.goal;

    td_goal best = alone.goal;
    double to_beat = alone.rate * LEAST_GAIN;
    double gap_ns = planner->gap_ns > 0 ? planner->gap_ns * GOAL_GAP_SHARE : INFINITY;
    for (int turn = 0; turn <= CHALLENGERS; turn++) {
        td_choice choice = sched->policy.goal.choice;
        if (turn > 0)
            choice = policy->challenger =
                next_challenger(policy->challenger, sched->limits.layer_count, gap_ns / step_ns);
        if (td_choice_is(choice, device_only))
            continue;
        td_prediction outcome = td_predict_within(sched, ahead, choice, gap_ns);
        double score = turn == 0 ? outcome.rate * HYSTERESIS : outcome.rate;
        if (score > to_beat && outcome.gap_ns <= gap_ns) {
            best = outcome.goal;
            to_beat = score;
        }
    }
    return best;
}

/* The load is there whether or not it keeps to the limit, so a gap that is too long only lowers the
 * score. The shortest gap at any price would idle the device, which the load needs to drain. */
static double score_of(const td_planner *planner, const td_workload *now, td_choice choice)
{
    const td_policy_state *policy = &planner->sched->policy;
    td_prediction outcome = td_predict(planner->sched, now, choice, planner->summary.host.rows);
    double score = outcome.rate, gap_ns = planner->gap_ns * CHOICE_GAP_SHARE;
    if (td_choice_is(choice, policy->choice))
        score *= policy->side_stage ? MID_TOKEN_HYSTERESIS : HYSTERESIS;
    if (gap_ns > 0 && outcome.gap_ns > gap_ns)
        score *= pow(gap_ns / outcome.gap_ns, GAP_PENALTY_EXPONENT);
    return score;
}

/* The choice climbs from where it is, and can always jump to the goal's or its challenger's. */
static bool is_worth_scoring(const td_planner *planner, td_choice choice)
{
    const td_policy_state *policy = &planner->plan->policy;
    uint32_t layers = planner->sched->limits.layer_count;
    double steps = td_steps_per_token(choice, layers);
    double now = td_steps_per_token(planner->sched->policy.choice, layers);
    return TD_MAX(steps, now) <= NEAR_STEPS * TD_MIN(steps, now) + 1 ||
           td_choice_is(choice, policy->goal.choice) || td_choice_is(choice, policy->challenger);
}

static td_choice best_choice(const td_planner *planner, const td_workload *now)
{
    const td_sched *sched = planner->sched;
    td_choice best = {TD_SCHEDULE_SPLIT, 1};
    double to_beat = -INFINITY;
    for (td_choice choice = device_only; next_candidate(&choice, sched->limits.layer_count);) {
        /* A goal keeps to a share of the rows, but a load that is there may take them all. */
        if (planner->summary.host.rows * TD_SIDE_BATCH_SHARE > td_most_visitors(sched, choice))
            continue;
        if (to_beat > -INFINITY && !is_worth_scoring(planner, choice))
            continue;
        double score = score_of(planner, now, choice);
        if (score > to_beat) {
            best = choice;
            to_beat = score;
        }
    }
    return best;
}

/* While requests wait and the host is still filling, the choice that suits its light load would
 * make longer steps, which admit fewer requests, and so would keep the load light. */
static bool follows_goal(const td_planner *planner, const td_workload *now)
{
    const td_batch_summary *summary = &planner->summary;
    const td_goal *goal = &planner->plan->policy.goal;
    if (!summary->first_waiting || summary->host.tokens > goal->host_tokens)
        return false;
    return planner->gap_ns <= 0 ||
           td_predict(planner->sched, now, goal->choice, summary->host.rows).gap_ns <=
               planner->gap_ns * CHOICE_GAP_SHARE;
}

/* Whether the device has work that it can do without the host's requests. */
static bool device_can_go_on(const td_planner *planner)
{
    const td_batch_summary *summary = &planner->summary;
    if (summary->device.rows > 0)
        return true;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        if (summary->owed[group] > planner->free[group][TD_TIER_DEVICE])
            return false;
    }
    return summary->prefill_rows > 0 && !summary->oversized;
}

/* `token_ns` is how long the host's requests would take for a token. */
static bool may_rest(const td_planner *planner, double token_ns)
{
    double longest_ns = LONGEST_REST_GAPS * (double)planner->sched->limits.max_gap_ns;
    return planner->plan->policy.goal.choice.schedule == TD_SCHEDULE_DEVICE_ONLY &&
           device_can_go_on(planner) &&
           (longest_ns <= 0 || (double)planner->summary.longest_wait_ns + token_ns < longest_ns);
}

/* A rest makes one late token for each request. That must stay rare, unless they are late anyway.
 */
static bool should_rest(const td_planner *planner, const td_workload *now)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    const td_policy_state *policy = &planner->plan->policy;
    if (!may_rest(planner, 0))
        return false;
    td_prediction with = td_predict(sched, now, policy->choice, summary->host.rows);
    if (!may_rest(planner, with.gap_ns))
        return false;
    if (policy->gap_ns > 0 && with.gap_ns > policy->gap_ns)
        return true;
    bool is_late = (double)summary->longest_wait_ns > policy->gap_ns;
    if (!is_late && !td_record_affords_late(&sched->record, summary->host.rows))
        return false;
    return summary->prefill_rows > 0 || td_predict(sched, now, device_only, 0).rate > with.rate;
}

static double decode_step_ns(const td_sched *sched, td_workload work)
{
    work.prefill_per_token = 0;
    return td_predict(sched, &work, device_only, 0).goal.step_ns;
}

static void choose_automatically(td_planner *planner, td_workload *now, td_workload *ahead)
{
    const td_sched *sched = planner->sched;
    td_policy_state *policy = &planner->plan->policy;
    double step_ns = decode_step_ns(sched, *ahead);
    if (sched->limits.max_gap_ns)
        policy->gap_ns = TD_MAX((double)sched->limits.max_gap_ns, LEAST_GAP_STEPS * step_ns);
    ahead->gap_ns = policy->gap_ns * CHOICE_GAP_SHARE;
    td_prediction alone = td_predict(sched, ahead, device_only, 0);
    policy->worth = alone.worth;

    planner->gap_ns = policy->gap_ns * td_record_gap_share(&sched->record);
    now->gap_ns = ahead->gap_ns = planner->gap_ns * CHOICE_GAP_SHARE;
    policy->goal = best_goal(planner, ahead, alone, step_ns);
    if (planner->summary.host.rows <= 0)
        return;

    /* Unless the goal makes room for them, those that wait will not start soon. */
    if (td_choice_is(policy->goal.choice, device_only) && planner->summary.prefill_rows == 0)
        now->prefill_per_token = 0;
    policy->choice = follows_goal(planner, now) ? policy->goal.choice : best_choice(planner, now);
    planner->rests = should_rest(planner, now);
}

/* APEX's rule: `pipeline` if Ng/Nc < 2 Tl/Ta + 3 + Ta/Tl, else `overlap`. Ng/Nc is how much faster
 * the device attends than the CPU, and Tl and Ta are its dense and its attention time. */
static td_choice apex_choice(const td_sched *sched, const td_workload *work)
{
    double dense = td_dense_ns(sched, work->device.rows);
    double attention = td_decode_attention_ns(sched, TD_TIER_DEVICE, work->device);
    double on_host = td_decode_attention_ns(sched, TD_TIER_HOST, work->device);
    if (dense > 0 && attention > 0 &&
        on_host / attention >= 2 * dense / attention + 3 + attention / dense)
        return (td_choice){TD_SCHEDULE_OVERLAP, 1};
    return (td_choice){TD_SCHEDULE_PIPELINE, 1};
}

static void choose_by_costs(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_policy_state *policy = &planner->plan->policy;
    td_workload now = workload_now(planner), ahead = workload_ahead(planner);
    if (sched->limits.schedule == TD_SCHEDULE_AUTO) {
        choose_automatically(planner, &now, &ahead);
    } else if (sched->limits.schedule == TD_SCHEDULE_DEVICE_ONLY) {
        policy->goal = td_predict(sched, &ahead, device_only, 0).goal;
    } else {
        if (sched->limits.schedule == TD_SCHEDULE_APEX)
            policy->choice = apex_choice(sched, &ahead);
        policy->goal = td_predict_full(sched, &ahead, policy->choice).goal;
    }
    if (policy->choice.schedule == TD_SCHEDULE_PIPELINE) {
        td_step_shape shape =
            td_steady_shape(sched, &now, policy->choice, planner->summary.host.rows);
        planner->side_share = td_forecast_side_share(sched, &shape);
    }
}

/* What the limits' schedule stands for, before any cost is looked at. */
static td_choice named_choice(const td_sched_limits *limits)
{
    if (limits->schedule == TD_SCHEDULE_AUTO)
        return device_only;
    if (limits->schedule == TD_SCHEDULE_APEX)
        return (td_choice){TD_SCHEDULE_OVERLAP, 1};
    if (limits->schedule == TD_SCHEDULE_STRIDE)
        return (td_choice){TD_SCHEDULE_STRIDE,
                           TD_MIN(TD_MAX(limits->stride, 1), limits->layer_count)};
    return (td_choice){limits->schedule, 1};
}

/* Whether a token's KV takes less to move to the host and attend to there than to compute again.
 * Only a CPU that is slower than a disk fails this. */
static bool swapping_pays(const td_sched *sched)
{
    if (!sched->has_costs)
        return true;
    double rows = sched->limits.max_rows;
    td_load load = {.rows = 1, .tokens = rows};
    return rows / TD_PAGE_TOKENS * td_page_move_ns(sched) +
               td_decode_attention_ns(sched, TD_TIER_HOST, load) <
           td_dense_ns(sched, rows);
}

void td_choose(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_policy_state *policy = &planner->plan->policy;
    policy->choice = named_choice(&sched->limits);
    policy->goal = (td_goal){.choice = policy->choice};
    if (!td_choice_is(policy->choice, device_only))
        policy->goal.host_tokens = INFINITY;
    policy->uses_host = planner->summary.on_host > 0;
    policy->gap_ns = 0;
    policy->worth = (td_worth){0};
    planner->side_share = 0.5;
    if (sched->has_costs)
        choose_by_costs(planner);
    else if (sched->limits.schedule == TD_SCHEDULE_AUTO)
        planner->rests = may_rest(planner, 0);

    /* The choice is only for rows with host pages, and those need the CPU. A step that turns out to
     * have none is `device-only` whatever is chosen here (td_shape_so_far()). */
    if (td_choice_is(policy->choice, device_only))
        policy->choice.schedule = TD_SCHEDULE_SPLIT;
    planner->spills = !td_choice_is(policy->goal.choice, device_only) || policy->uses_host ||
                      (sched->limits.schedule == TD_SCHEDULE_AUTO && swapping_pays(sched));
}

/* One pass over the running requests, for the decisions that follow; and what they ask of a single
 * request. planner.h defines the terms. */
#include "sched/planner.h"

uint32_t td_pages_needed(const td_sched *sched, const td_sched_request *request, uint32_t group)
{
    uint32_t pages = td_pages_for(request->issued + td_request_ready(request));
    uint32_t window = sched->kv.windows[group];
    if (window == 0)
        return pages;
    uint32_t rows = TD_MIN(td_request_ready(request), sched->limits.max_rows);
    uint32_t for_window = td_pages_for(window + rows) + 1; /* which may start within a page */
    if (sched->limits.max_index_bytes)
        for_window++; /* the window as it was at the last full page, for reuse */
    return TD_MIN(pages, for_window);
}

bool td_is_oversized(const td_sched *sched, const td_sched_request *request)
{
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_pool *pools = sched->kv.pools[group];
        if (pools[TD_TIER_HOST].capacity &&
            td_pages_needed(sched, request, group) > pools[TD_TIER_DEVICE].capacity)
            return true;
    }
    return false;
}

bool td_is_all_on_host(const td_sched *sched, const td_sched_request *request)
{
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_page_table *table = &request->kv.tables[group];
        if (table->on_host < table->end - table->first)
            return false;
    }
    return request->home == TD_TIER_HOST;
}

/* An oversized request that has begun to spill goes on there, unless it is settling on
 * the device. */
bool td_grows_on_host(const td_sched *sched, const td_sched_request *request)
{
    return request->home == TD_TIER_HOST || (td_kv_uses_host(&sched->kv, &request->kv) &&
                                             !request->moved_at && td_is_oversized(sched, request));
}

static uint32_t seen_in(const td_sched *sched, uint32_t group, uint32_t position)
{
    uint32_t window = sched->kv.windows[group];
    return window ? TD_MIN(position + 1, window) : position + 1;
}

double td_tokens_seen(const td_sched *sched, uint32_t position)
{
    double tokens = 0;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        tokens += sched->group_shares[group] * seen_in(sched, group, position);
    return tokens;
}

double td_host_tokens_seen(const td_sched *sched, const td_sched_request *request)
{
    double tokens = 0;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_page_table *table = &request->kv.tables[group];
        uint32_t seen = seen_in(sched, group, request->issued);
        uint32_t held = table->on_host * TD_PAGE_TOKENS;
        bool has_all = table->on_host && table->on_host == table->end - table->first;
        tokens += sched->group_shares[group] * (has_all ? seen : TD_MIN(seen, held));
    }
    return tokens;
}

static void add_load(td_load *load, double tokens)
{
    load->rows++;
    load->tokens += tokens;
}

static void count_lengths(td_batch_summary *summary, const td_sched *sched,
                          const td_sched_request *request)
{
    summary->count++;
    summary->tokens += td_tokens_seen(sched, request->issued + td_request_ready(request));
    summary->prompt_tokens += request->prompt;
    summary->output_tokens += TD_SUB_OR_ZERO(request->limit, request->prompt) + 1;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        summary->pages[group] += td_pages_needed(sched, request, group);
}

static void count_visitor(td_batch_summary *summary, const td_sched *sched,
                          const td_sched_request *request, double tokens)
{
    uint32_t stages = sched->limits.layer_count + 1, cursor = sched->policy.side_stage;
    uint32_t stage = td_stage_after(request->resume_layer);
    if (stage < cursor)
        stage += stages; /* its turn comes after the side batch has gone round */
    summary->side_stage = TD_MIN(summary->side_stage, stage);
    summary->parked += request->resume_layer != TD_NO_LAYER;
    summary->longest_wait_ns =
        TD_MAX(summary->longest_wait_ns, sched->record.busy_ns - request->token_at_ns);
    add_load(&summary->host, tokens);
}

/* A short cut for count_running(), since most of a thousand requests are parked, and much is known
 * of those without looking. False if the request is not one of them. */
static bool count_parked(td_batch_summary *summary, const td_sched *sched,
                         td_sched_request *request)
{
    const td_page_table *tables = request->kv.tables;
    if (request->resume_layer == TD_NO_LAYER || request->issued >= summary->least_oversized)
        return false;
    summary->count++;
    summary->tokens += request->parked_tokens;
    summary->prompt_tokens += request->prompt;
    summary->output_tokens += request->limit - request->prompt + 1;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        summary->pages[group] += tables[group].on_host;
    summary->on_host++;
    if (!summary->oldest_on_host)
        summary->oldest_on_host = request;
    count_visitor(summary, sched, request, request->parked_tokens);
    return true;
}

static void count_resident(td_batch_summary *summary, const td_sched *sched,
                           const td_sched_request *request, bool is_oversized)
{
    summary->residents++;
    for (uint32_t group = 0; !is_oversized && group < sched->kv.group_count; group++) {
        const td_page_table *table = &request->kv.tables[group];
        uint32_t ahead = td_pages_for(request->issued + td_request_ready(request)) - table->end;
        summary->returning[group] += table->on_host;
        summary->owed[group] +=
            table->on_host + TD_MIN(ahead, td_pages_needed(sched, request, group));
    }
}

static void count_decode(td_batch_summary *summary, const td_sched *sched,
                         const td_sched_request *request, double tokens)
{
    if (td_is_all_on_host(sched, request)) {
        count_visitor(summary, sched, request, tokens);
    } else if (!td_kv_uses_host(&sched->kv, &request->kv)) {
        add_load(&summary->device, tokens);
    } else if (!td_is_oversized(sched, request)) { /* it is moving, and counts where it will be */
        add_load(request->home == TD_TIER_HOST ? &summary->host : &summary->device, tokens);
    } else {
        double on_host = td_host_tokens_seen(sched, request);
        add_load(&summary->pinned, on_host);
        add_load(&summary->device, tokens - on_host);
    }
}

static bool is_all_at_home(const td_sched *sched, const td_sched_request *request)
{
    if (request->home == TD_TIER_HOST)
        return td_is_all_on_host(sched, request);
    return !td_kv_uses_host(&sched->kv, &request->kv);
}

static void count_running(td_batch_summary *summary, const td_sched *sched,
                          td_sched_request *request)
{
    bool is_oversized = td_is_oversized(sched, request), is_decode = td_is_decode(request);
    if (is_oversized)
        summary->oversized++;
    else
        count_lengths(summary, sched, request);

    if (!td_grows_on_host(sched, request)) {
        count_resident(summary, sched, request, is_oversized);
    } else if (!is_oversized) {
        summary->on_host++;
        if (!summary->oldest_on_host && is_decode)
            summary->oldest_on_host = request;
    }
    if (request->branches[TD_BRANCH_AWAITED])
        summary->awaits_snapshot = true;
    if (!is_all_at_home(sched, request))
        summary->in_transit++;
    if (is_decode) {
        count_decode(summary, sched, request, td_tokens_seen(sched, request->issued));
    } else if (td_request_ready(request)) {
        if (summary->prefill_rows == 0)
            summary->prefill_position = request->issued;
        summary->prefill_rows += td_request_ready(request);
    }
}

void td_summarise_batch(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_batch_summary *summary = &planner->summary;
    *summary = (td_batch_summary){.side_stage = UINT32_MAX, .least_oversized = UINT32_MAX};
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        summary->least_oversized =
            TD_MIN(summary->least_oversized,
                   sched->kv.pools[group][TD_TIER_DEVICE].capacity * TD_PAGE_TOKENS);

    td_sched_request *request = sched->oldest;
    for (; request && request->state == TD_REQUEST_RUNNING; request = request->newer) {
        if (!count_parked(summary, sched, request))
            count_running(summary, sched, request);
        planner->newest_running = request;
        planner->running++;
    }
    summary->first_waiting = request;
    if (request && !td_is_oversized(sched, request))
        count_lengths(summary, sched, request);
    if (summary->side_stage == UINT32_MAX)
        summary->side_stage = 0;
    summary->side_stage %= sched->limits.layer_count + 1;

    /* What requests may generate is only a bound; those that have ended show what they do. */
    const td_history *history = &sched->history;
    if (history->requests >= TD_ENOUGH_HISTORY) {
        double scale = summary->count / history->requests;
        summary->prompt_tokens = history->prompt_tokens * scale;
        summary->output_tokens = TD_MIN(summary->output_tokens, history->output_tokens * scale);
    }
}

/* One pass over the running requests, for the decisions that follow. */
#include "sched/planner.h"

uint32_t td_pages_needed(const td_sched *sched, const td_sched_request *request, uint32_t group)
{
    uint32_t pages = td_pages_for(request->issued + td_request_ready(request));
    uint32_t window = sched->kv.windows[group];
    if (window == 0)
        return pages;
    uint32_t rows = TD_MIN(td_request_ready(request), sched->limits.max_rows);
    return TD_MIN(pages, td_pages_for(window + rows) + 1 + (sched->limits.max_kept > 0));
}

bool td_is_giant(const td_sched *sched, const td_sched_request *request)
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

bool td_grows_on_host(const td_sched *sched, const td_sched_request *request)
{
    return request->home == TD_TIER_HOST || (td_kv_uses_host(&sched->kv, &request->kv) &&
                                             !request->moved_at && td_is_giant(sched, request));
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

static void count_lengths(td_census *census, const td_sched *sched, const td_sched_request *request)
{
    census->count++;
    census->tokens += td_tokens_seen(sched, request->issued + td_request_ready(request));
    census->prompt_tokens += request->prompt;
    census->output_tokens += TD_SUB_OR_ZERO(request->limit, request->prompt) + 1;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        census->pages[group] += td_pages_needed(sched, request, group);
}

static void count_visitor(td_census *census, const td_sched *sched, const td_sched_request *request,
                          double tokens)
{
    uint32_t stages = sched->limits.layer_count + 1, cursor = sched->course.side_stage;
    uint32_t stage = td_stage_after(request->resume_layer);
    census->side_stage = TD_MIN(census->side_stage, stage < cursor ? stage + stages : stage);
    add_load(&census->host, tokens);
}

/* Most of a thousand requests are parked, and much is known of those without looking. */
static bool count_parked(td_census *census, const td_sched *sched, td_sched_request *request)
{
    const td_page_table *tables = request->kv.tables;
    if (request->resume_layer == TD_NO_LAYER || request->issued >= census->least_giant)
        return false;
    census->count++;
    census->tokens += request->parked_tokens;
    census->prompt_tokens += request->prompt;
    census->output_tokens += request->limit - request->prompt + 1;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        census->pages[group] += tables[group].on_host;
    census->on_host++;
    census->oldest_on_host = census->oldest_on_host ? census->oldest_on_host : request;
    count_visitor(census, sched, request, request->parked_tokens);
    return true;
}

static void count_resident(td_census *census, const td_sched *sched,
                           const td_sched_request *request, bool is_giant)
{
    census->residents++;
    for (uint32_t group = 0; !is_giant && group < sched->kv.group_count; group++) {
        const td_page_table *table = &request->kv.tables[group];
        uint32_t ahead = td_pages_for(request->issued + td_request_ready(request)) - table->end;
        census->owed[group] +=
            table->on_host + TD_MIN(ahead, td_pages_needed(sched, request, group));
    }
}

static void count_decode(td_census *census, const td_sched *sched, const td_sched_request *request,
                         double tokens)
{
    if (td_is_all_on_host(sched, request)) {
        count_visitor(census, sched, request, tokens);
    } else if (!td_kv_uses_host(&sched->kv, &request->kv)) {
        add_load(&census->device, tokens);
    } else if (!td_is_giant(sched, request)) {
        add_load(request->home == TD_TIER_HOST ? &census->host : &census->device, tokens);
    } else {
        double on_host = td_host_tokens_seen(sched, request);
        add_load(&census->pinned, on_host);
        add_load(&census->device, tokens - on_host);
    }
}

static void count_running(td_census *census, const td_sched *sched, td_sched_request *request)
{
    bool is_giant = td_is_giant(sched, request), is_decode = td_is_decode(request);
    if (is_giant)
        census->giants++;
    else
        count_lengths(census, sched, request);

    if (!td_grows_on_host(sched, request)) {
        count_resident(census, sched, request, is_giant);
    } else if (!is_giant) {
        census->on_host++;
        if (!census->oldest_on_host && is_decode)
            census->oldest_on_host = request;
    }
    census->strays += request->home == TD_TIER_HOST ? !td_is_all_on_host(sched, request)
                                                    : td_kv_uses_host(&sched->kv, &request->kv);
    if (is_decode) {
        count_decode(census, sched, request, td_tokens_seen(sched, request->issued));
    } else if (td_request_ready(request)) {
        census->prefill_position =
            census->prefill_rows ? census->prefill_position : request->issued;
        census->prefill_rows += td_request_ready(request);
    }
}

void td_take_census(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_census *census = &planner->census;
    *census = (td_census){.side_stage = UINT32_MAX, .least_giant = UINT32_MAX};
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        census->least_giant = TD_MIN(
            census->least_giant, sched->kv.pools[group][TD_TIER_DEVICE].capacity * TD_PAGE_TOKENS);

    td_sched_request *request = sched->oldest;
    for (; request && request->state == TD_REQUEST_RUNNING; request = request->newer) {
        if (!count_parked(census, sched, request))
            count_running(census, sched, request);
        planner->newest_running = request;
        planner->running++;
    }
    census->first_waiting = request;
    if (request && !td_is_giant(sched, request))
        count_lengths(census, sched, request);
    census->side_stage =
        census->side_stage == UINT32_MAX ? 0 : census->side_stage % (sched->limits.layer_count + 1);

    /* What requests may generate is only a bound; those that have ended show what they do. */
    const td_history *history = &sched->history;
    if (history->requests >= TD_ENOUGH_HISTORY) {
        double scale = census->count / history->requests;
        census->prompt_tokens = history->prompt_tokens * scale;
        census->output_tokens = TD_MIN(census->output_tokens, history->output_tokens * scale);
    }
}

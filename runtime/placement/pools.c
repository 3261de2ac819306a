/* Sizing the KV pools, the pools of states, and the staging that goes with them.
 *
 * A state is as large as some thousands of tokens of KV, so the two compete: pages bound a text's
 * length, and states the number of requests and snapshots. Both grow together, in a fixed
 * proportion, and whatever one of them has no use for then goes to the other. */
#include "placement/fitter.h"

/* For migrations each way: 128 MiB at the usual step size, and less when memory is short. */
#define STAGING_BYTES_PER_ROW (256 * TD_KIB)

/* A ring's attention ends in a merge for each row, so more rows get a longer one. */
#define LEAST_RING_PAGES 64U
#define ROWS_PER_RING_PAGE 8U

/* Beside layers that see everything, those with a window get at least this share of their pages:
 * requests shorter than the window need as many in both. */
#define LEAST_WINDOW_SHARE 4U

/* Enough for one request, with a snapshot of its prompt and one of its reply. */
#define LEAST_STATES 3U

/* States for snapshots that no running request left, when a GPU has room for all. */
#define EXTRA_STATES 5U

/* States take one byte for this many that pages take; or as many as pages, until they suffice for
 * the requests that the user has asked to run at once. */
#define PAGE_BYTES_PER_STATE_BYTE 3U

/* What one request can hold at once: with a window, that and two steps in flight. */
static uint64_t pages_for_one(const td_fitter *f, uint32_t group)
{
    uint32_t window = f->spec->groups[group].window, all = td_pages_for(f->fit.wanted_context);
    return window ? TD_MIN(td_pages_for(window + 2 * f->fit.placement.shape.max_rows) + 2, all)
                  : all;
}

/* More could never be filled. */
static uint64_t pages_for_all(const td_fitter *f, uint32_t group)
{
    const td_exec_shape *shape = &f->fit.placement.shape;
    uint32_t window = f->spec->groups[group].window, context = f->fit.wanted_context;
    uint64_t each = td_pages_for(window ? TD_MIN(window + TD_PAGE_TOKENS, context) : context) + 1;
    return shape->max_running * each + (window ? pages_for_one(f, group) : 0);
}

/* Of the group that needs the most. */
static uint64_t most_of(const td_fitter *f, uint64_t (*pages)(const td_fitter *, uint32_t))
{
    uint64_t most = 0;
    for (uint32_t group = 0; group < f->spec->group_count; group++)
        most = TD_MAX(most, pages(f, group));
    return most;
}

static uint64_t least_binding_pages(const td_fitter *f)
{
    const td_device_list *devices = f->in->devices;
    uint64_t least = UINT64_MAX;
    for (uint32_t site = 0; site < devices->count; site++)
        least = TD_MIN(least, devices->of[site].max_binding_bytes / td_largest_page_bytes(f->spec));
    return least;
}

static void set_staging(td_fitter *f)
{
    td_exec_shape *shape = &f->fit.placement.shape;
    uint32_t on_device = 0;
    for (uint32_t group = 0; group < f->spec->group_count; group++)
        on_device = TD_MAX(on_device, shape->pages[group][TD_TIER_DEVICE]);
    uint64_t staged = STAGING_BYTES_PER_ROW * TD_MIN(shape->max_rows, TD_USUAL_ROWS) /
                      td_layers_page_bytes(f->spec, 0, f->spec->layer_count);
    if (shape->max_rows > TD_USUAL_ROWS) /* one step must make room for a whole chunk */
        staged = TD_MAX(staged, (uint64_t)td_pages_for(shape->max_rows) * f->spec->group_count);
    uint64_t ring = TD_MAX(LEAST_RING_PAGES, shape->max_rows / ROWS_PER_RING_PAGE);
    ring = TD_MIN(TD_MIN(ring, on_device), least_binding_pages(f));
    shape->max_migrations = f->has_host_pool ? (uint32_t)TD_MIN(on_device, TD_MAX(staged, 1)) : 0;
    shape->ring_pages = f->has_host_pool ? (uint32_t)ring : 0;
}

/* The device that can have the fewest pages in a pool of the tier. */
static const td_device_info *narrowest(const td_fitter *f, td_tier tier)
{
    const td_device_list *devices = f->in->devices;
    const td_device_info *least = &devices->of[TD_CPU_SITE];
    for (uint32_t site = 1; tier == TD_TIER_DEVICE && site < devices->count; site++) {
        if (devices->of[site].max_binding_bytes <= least->max_binding_bytes)
            least = &devices->of[site];
    }
    return least;
}

static uint64_t state_bytes(const td_fitter *f)
{
    return td_layers_state_bytes(f->spec, 0, f->spec->layer_count);
}

/* Memory is committed there only as it is used, so room for snapshots costs nothing until then. */
static bool is_in_ram(const td_fitter *f, td_tier tier)
{
    return tier == TD_TIER_HOST || f->in->devices->count == 1;
}

static uint32_t states_for_running(const td_fitter *f)
{
    return LEAST_STATES * f->fit.placement.shape.max_running + EXTRA_STATES;
}

/* That are of any use, and that a pool can hold. Each snapshot has a page that no other has. */
static uint32_t most_states(const td_fitter *f, td_tier tier)
{
    uint64_t largest = 0;
    for (uint32_t layer = 0; layer < f->spec->layer_count; layer++)
        largest = TD_MAX(largest, td_layers_state_bytes(f->spec, layer, layer + 1));
    uint32_t useful = tier == TD_TIER_DEVICE ? states_for_running(f) : 0;
    if (is_in_ram(f, tier) && !f->in->states)
        useful = TD_MAX(useful, f->fit.placement.shape.pages[0][tier]);
    return TD_MIN(useful, td_max_pool_pages(narrowest(f, tier), largest));
}

static uint32_t states_beside_pages(const td_fitter *f, td_tier tier)
{
    const td_exec_shape *shape = &f->fit.placement.shape;
    if (state_bytes(f) == 0)
        return 0;
    if (tier == TD_TIER_DEVICE && f->device_states)
        return f->device_states;
    uint64_t page_bytes = 0;
    for (uint32_t group = 0; group < f->spec->group_count; group++)
        page_bytes += shape->pages[group][tier] * f->spec->groups[group].page_bytes;
    uint64_t as_large = page_bytes / state_bytes(f), states = as_large / PAGE_BYTES_PER_STATE_BYTE;
    if (tier == TD_TIER_DEVICE) {
        /* Pages whose number the user has set may leave no room for more. */
        if (f->asked_pages[tier])
            return LEAST_STATES;
        uint32_t asked = f->in->params->max_running + LEAST_STATES - 1;
        states = TD_MAX(TD_MAX(states, TD_MIN(as_large, asked)), LEAST_STATES);
        states = TD_MIN(states, states_for_running(f)); /* more come only from what pages leave */
    }
    return (uint32_t)TD_MIN(states, most_states(f, tier));
}

double td_bytes_for_states(const td_fitter *f, double room)
{
    double each = (double)state_bytes(f);
    double least = each * f->fit.placement.shape.pages[TD_STATE_GROUP][TD_TIER_DEVICE];
    if (f->device_states || f->asked_pages[TD_TIER_DEVICE])
        return least;
    double due = room / (1 + PAGE_BYTES_PER_STATE_BYTE);
    return TD_MAX(TD_MIN(due, each * states_for_running(f)), least);
}

/* A group with a window does without the pages that the longest request would have given back.
 * In RAM it also keeps snapshots, for the texts that the other groups hold beyond that request. */
void td_set_pools(td_fitter *f, td_tier tier, uint64_t pages)
{
    uint64_t longest = most_of(f, pages_for_one);
    for (uint32_t group = 0; group < f->spec->group_count; group++) {
        uint64_t one = pages_for_one(f, group), due = pages;
        if (one < longest) {
            due = TD_MAX(TD_SUB_OR_ZERO(pages, longest - one), pages / LEAST_WINDOW_SHARE);
            uint64_t useful = pages_for_all(f, group);
            if (is_in_ram(f, tier))
                useful += TD_SUB_OR_ZERO(pages, longest) / LEAST_WINDOW_SHARE;
            due = TD_MIN(TD_MAX(due, one), TD_MIN(pages, useful));
        }
        f->fit.placement.shape.pages[group][tier] = (uint32_t)due;
    }
    f->fit.placement.shape.pages[TD_STATE_GROUP][tier] = states_beside_pages(f, tier);
    set_staging(f);
}

static uint64_t most_pages(const td_fitter *f, td_tier tier)
{
    return td_max_pool_pages(narrowest(f, tier), td_largest_page_bytes(f->spec));
}

tandem_status td_check_asked_pools(const td_fitter *f)
{
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        uint64_t most = most_pages(f, tier);
        if (f->asked_pages[tier] > most || most == 0)
            return td_fail(f->err, TANDEM_E_NO_MEMORY,
                           "a pool on %s holds at most %" PRIu64 " tokens of this model; lower %s",
                           td_device_id_of(narrowest(f, tier)).text, most * TD_PAGE_TOKENS,
                           tier == TD_TIER_HOST ? TD_PARAM(host_kv_tokens)
                                                : TD_PARAM(device_kv_tokens));
    }
    if (state_bytes(f) && most_states(f, TD_TIER_DEVICE) < LEAST_STATES)
        return td_fail(f->err, TANDEM_E_NO_MEMORY,
                       "a layer's recurrent state exceeds the binding limit of %s; "
                       "use " TD_PARAM(device) " = cpu",
                       td_device_id_of(narrowest(f, TD_TIER_DEVICE)).text);
    return TANDEM_OK;
}

/* The largest pool that fits with the host's use up to `host_end`. */
static tandem_status grow(td_fitter *f, td_tier tier, uint64_t host_end, td_pool_limit *limit)
{
    const td_room *host = &f->fit.rooms[TD_CPU_SITE];
    uint64_t ample = most_of(f, pages_for_all);
    uint64_t fitting = 1, too_many = TD_MIN(ample, most_pages(f, tier)) + 1;
    *limit = too_many > ample ? TD_POOL_IS_AMPLE : TD_POOL_FILLS_DEVICE;
    for (uint64_t pages = too_many - 1; pages > fitting; pages = (fitting + too_many) / 2) {
        td_set_pools(f, tier, pages);
        TD_TRY(td_fitter_measure(f));
        if (td_all_fits(f) && host->used <= host_end) {
            fitting = pages;
        } else {
            too_many = pages;
            *limit = host->used > host_end ? TD_POOL_FILLS_HOST : TD_POOL_FILLS_DEVICE;
        }
    }
    td_set_pools(f, tier, fitting);
    return td_fitter_measure(f);
}

void td_limit_running(const td_fitter *f, td_exec_shape *shape)
{
    if (state_bytes(f) == 0)
        return;
    shape->max_running = TD_MIN(shape->max_running, shape->pages[TD_STATE_GROUP][TD_TIER_DEVICE]);
    shape->extra_outputs = td_extra_outputs(f, shape);
}

/* Settles the device's states: as many more as fit, with the host's use up to `host_end`. */
static tandem_status grow_states(td_fitter *f, uint64_t host_end)
{
    td_exec_shape *shape = &f->fit.placement.shape;
    uint32_t *states = &shape->pages[TD_STATE_GROUP][TD_TIER_DEVICE];
    uint32_t fitting = *states, too_many = most_states(f, TD_TIER_DEVICE) + 1;
    while (fitting + 1 < too_many) {
        *states = (fitting + too_many) / 2;
        TD_TRY(td_fitter_measure(f));
        if (td_all_fits(f) && f->fit.rooms[TD_CPU_SITE].used <= host_end)
            fitting = *states;
        else
            too_many = *states;
    }
    f->device_states = *states = fitting;
    td_limit_running(f, shape);
    return td_fitter_measure(f);
}

static void cut_context(td_fitter *f)
{
    td_exec_shape *shape = &f->fit.placement.shape;
    for (uint32_t group = 0; group < f->spec->group_count; group++) {
        uint32_t pages = shape->pages[group][TD_TIER_DEVICE] + shape->pages[group][TD_TIER_HOST];
        if (pages < pages_for_one(f, group))
            shape->context = TD_MIN(shape->context, pages * TD_PAGE_TOKENS);
    }
}

tandem_status td_grow_pools(td_fitter *f, td_pool_limit *out)
{
    bool sizes_host = f->has_host_pool && !f->asked_pages[TD_TIER_HOST];
    td_pool_limit unused;
    const td_room *host = &f->fit.rooms[TD_CPU_SITE];
    uint64_t host_end = host->used + td_host_share(f) / (sizes_host ? 2 : 1);
    if (!f->asked_pages[TD_TIER_DEVICE])
        TD_TRY(grow(f, TD_TIER_DEVICE, host_end, out));
    if (state_bytes(f) && !f->device_states) {
        TD_TRY(grow_states(f, host_end));
        if (!f->asked_pages[TD_TIER_DEVICE]) /* fewer requests leave room */
            TD_TRY(grow(f, TD_TIER_DEVICE, host_end, out));
    }
    if (f->asked_pages[TD_TIER_DEVICE]) /* only now is it known how many requests can run */
        *out = f->asked_pages[TD_TIER_DEVICE] >= most_of(f, pages_for_all) ? TD_POOL_IS_AMPLE
                                                                           : TD_POOL_FILLS_DEVICE;
    if (sizes_host)
        TD_TRY(grow(f, TD_TIER_HOST, host->used + td_host_share(f), &unused));
    cut_context(f);
    return td_fitter_measure(f);
}

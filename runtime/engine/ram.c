#include "engine/ram.h"

#include "os/pages.h"

/* The reserve must hold what other processes commit between two looks, such as a step each. It is a
 * share of what was free at the start, within bounds. That is less than the pools were planned to
 * leave, so an engine that has the machine to itself can fill them. */
#define RESERVE_SHARE 6U
#define LEAST_RESERVE (16 * TD_MIB)
#define MOST_RESERVE (512 * TD_MIB)

/* It looks again once the pools have grown by this share of the reserve. */
#define LOOK_SHARE 8U

/* Memory is short when less than this many reserves are free. */
#define SHORT_RESERVES 2U

/* Idle prefixes keep at most this share of what was free at the start. */
#define IDLE_SHARE 16U

/* A page's memory goes back once the page has been free for one or two of these. Sooner, and a busy
 * engine would keep faulting the same pages in. */
#define SWEEP_PERIOD_NS (4 * TD_RAM_PERIOD_NS)

/* With huge pages, one token may commit this much in each layer. They are used only while there is
 * room for several such jumps. */
#define HUGE_PAGE_BYTES (2 * TD_MIB)
#define HUGE_JUMPS 8U

static bool is_in_ram(const td_exec_memory *memory, uint32_t layer, td_tier tier)
{
    const td_share *cpu = &memory->placement.shares[TD_CPU_SITE];
    return tier == TD_TIER_HOST || (layer >= cpu->first_layer && layer < cpu->end_layer);
}

void td_ram_keeper_init(td_ram_keeper *keeper, td_sched *sched, const td_exec_memory *memory,
                        bool is_sized, uint64_t (*free_bytes)(void))
{
    uint64_t free = free_bytes();
    *keeper = (td_ram_keeper){
        .sched = sched,
        .memory = memory,
        .free_bytes = free_bytes,
        .reserve = TD_MIN(TD_MAX(free / RESERVE_SHARE, LEAST_RESERVE), MOST_RESERVE),
        .most_idle_bytes = is_sized ? UINT64_MAX : free / IDLE_SHARE,
    };
    const td_spec *spec = memory->spec;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++) {
            if (is_in_ram(memory, layer, tier))
                keeper->page_bytes[td_pool_group(spec, layer)][tier] +=
                    td_pool_item_bytes(spec, layer);
        }
    }
}

static uint32_t idle_pages(const td_pool *pool)
{
    return pool->idle;
}

static uint32_t withheld_pages(const td_pool *pool)
{
    return pool->withheld;
}

static uint32_t committed_pages(const td_pool *pool)
{
    return pool->in_use + td_pool_spare(pool);
}

static uint32_t uncommitted_pages(const td_pool *pool)
{
    return pool->capacity - committed_pages(pool);
}

static uint64_t bytes_of(const td_ram_keeper *keeper, uint32_t (*pages)(const td_pool *))
{
    const td_kv *kv = &keeper->sched->kv;
    uint64_t bytes = 0;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            bytes += pages(&kv->pools[group][tier]) * keeper->page_bytes[group][tier];
    }
    return bytes;
}

/* With the other snapshots of its text, each of which has a window and a state of its own. */
static uint64_t latest_prefix_bytes(const td_ram_keeper *keeper)
{
    const td_kv *kv = &keeper->sched->kv;
    const td_prefix *latest = keeper->sched->prefixes.newest;
    if (!latest)
        return 0;
    uint64_t bytes =
        TD_SNAPSHOTS_PER_REQUEST * keeper->page_bytes[TD_STATE_GROUP][latest->kv.state.page.tier];
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &latest->kv.tables[group];
        uint32_t on_device = table->end - table->first - table->on_host;
        uint32_t copies = kv->windows[group] && table->first ? TD_SNAPSHOTS_PER_REQUEST : 1;
        bytes += copies * (on_device * keeper->page_bytes[group][TD_TIER_DEVICE] +
                           table->on_host * keeper->page_bytes[group][TD_TIER_HOST]);
    }
    return bytes;
}

/* Cuts the least recently used prefixes short. A cut frees pages of every group, so each pool in
 * turn gives up only what is still missing.
 *
 * Snapshots go whole instead. Those of one conversation share most of their pages, so asking for
 * pages would take them all, where dropping the oldest frees its state and its window. */
static void limit_idle(td_ram_keeper *keeper, uint64_t most_bytes)
{
    td_sched *sched = keeper->sched;
    if (td_kv_forgets(&sched->kv)) {
        while (sched->prefixes.oldest && bytes_of(keeper, idle_pages) > most_bytes)
            td_prefix_drop_oldest(&sched->prefixes, &sched->kv);
        return;
    }
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++) {
            const td_pool *pool = &sched->kv.pools[group][tier];
            uint64_t excess = TD_SUB_OR_ZERO(bytes_of(keeper, idle_pages), most_bytes);
            uint64_t page_bytes = keeper->page_bytes[group][tier];
            if (excess == 0 || page_bytes == 0)
                continue;
            uint32_t pages = (uint32_t)TD_MIN(pool->idle, TD_DIV_UP(excess, page_bytes));
            td_prefix_reclaim(&sched->prefixes, &sched->kv, group, tier,
                              td_pool_free(pool) + pages);
        }
    }
}

/* Of the pages [first, end) in one layer. */
static void discard_run(const td_pages *pages, uint64_t page_bytes, uint32_t first, uint32_t end)
{
    while (first < end) {
        uint32_t bank = first / pages->pages_per_bank, in_bank = first % pages->pages_per_bank;
        uint32_t count = TD_MIN(end - first, pages->pages_per_bank - in_bank);
        char *start = td_span_mapped(pages->banks[bank]);
        td_pages_discard(start + in_bank * page_bytes, count * page_bytes);
        first += count;
    }
}

static void give_back(const td_ram_keeper *keeper, uint32_t group, td_tier tier, uint32_t count)
{
    const td_exec_memory *memory = keeper->memory;
    const uint32_t *pages = td_pool_discard(&keeper->sched->kv.pools[group][tier], count);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        end = first + 1;
        while (end < count && pages[end] + 1 == pages[end - 1])
            end++;
        for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++) {
            uint64_t bytes = td_pool_item_bytes(memory->spec, layer);
            if (bytes && td_pool_group(memory->spec, layer) == group &&
                is_in_ram(memory, layer, tier))
                discard_run(&memory->pools[tier][layer], bytes, pages[end - 1], pages[first] + 1);
        }
    }
}

/* Gives back the spare pages that nobody has needed for a whole period, or else all of them. */
static void sweep(td_ram_keeper *keeper, uint64_t now_ns, bool takes_all)
{
    bool is_due = takes_all || now_ns >= keeper->swept_ns + SWEEP_PERIOD_NS;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++) {
            const td_pool *pool = &keeper->sched->kv.pools[group][tier];
            uint32_t *least = &keeper->least_spare[group][tier];
            *least = TD_MIN(*least, td_pool_spare(pool));
            if (!is_due || keeper->page_bytes[group][tier] == 0)
                continue;
            give_back(keeper, group, tier, takes_all ? td_pool_spare(pool) : *least);
            *least = td_pool_spare(pool);
        }
    }
    if (is_due)
        keeper->swept_ns = now_ns;
}

/* Lets the pools commit `room` more bytes in all: each the same share of what it has not yet. */
static void allow(td_ram_keeper *keeper, uint64_t room)
{
    uint64_t uncommitted = bytes_of(keeper, uncommitted_pages);
    double withheld_share = room < uncommitted ? 1 - (double)room / (double)uncommitted : 0;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++) {
            td_pool *pool = &keeper->sched->kv.pools[group][tier];
            if (keeper->page_bytes[group][tier])
                pool->withheld = (uint32_t)(uncommitted_pages(pool) * withheld_share);
        }
    }
}

/* Only a device pool has them. */
static void use_huge_pages(td_ram_keeper *keeper, bool is_wanted)
{
    const td_exec_memory *memory = keeper->memory;
    if (is_wanted == !keeper->avoids_huge_pages)
        return;
    keeper->avoids_huge_pages = !is_wanted;
    for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++) {
        const td_span *banks = memory->pools[TD_TIER_DEVICE][layer].banks;
        for (size_t i = 0; is_in_ram(memory, layer, TD_TIER_DEVICE) && i < TD_MAX_BANKS; i++) {
            if (banks[i].buffer)
                td_pages_advise_huge(td_span_mapped(banks[i]), banks[i].size, is_wanted);
        }
    }
}

/* `unwritten` bytes belong to a step in flight, so the system may not count them yet. */
static void look(td_ram_keeper *keeper, uint64_t now_ns, uint64_t unwritten)
{
    uint64_t free = keeper->free_bytes();
    uint64_t missing = TD_SUB_OR_ZERO(SHORT_RESERVES * keeper->reserve, free);
    if (missing) {
        limit_idle(keeper, TD_SUB_OR_ZERO(bytes_of(keeper, idle_pages), missing));
        sweep(keeper, now_ns, true);
        free = keeper->free_bytes();
    }
    uint64_t room = TD_SUB_OR_ZERO(free, keeper->reserve + unwritten);
    allow(keeper, room);
    use_huge_pages(keeper,
                   room >= HUGE_JUMPS * HUGE_PAGE_BYTES * keeper->memory->spec->layer_count);
    keeper->looked_ns = now_ns;
    keeper->committed_then = bytes_of(keeper, committed_pages);
}

void td_ram_keeper_tend(td_ram_keeper *keeper, uint64_t now_ns)
{
    /* Rolling snapshots are idle too, but the bound is not for what running requests have. */
    uint64_t rolling_bytes =
        td_sched_running(keeper->sched) * keeper->page_bytes[TD_STATE_GROUP][TD_TIER_DEVICE];
    if (keeper->most_idle_bytes != UINT64_MAX)
        limit_idle(keeper,
                   TD_MAX(keeper->most_idle_bytes, latest_prefix_bytes(keeper)) + rolling_bytes);
    sweep(keeper, now_ns, false);
    uint64_t committed = bytes_of(keeper, committed_pages);
    if (committed + bytes_of(keeper, uncommitted_pages) == 0)
        return; /* all the pools are on GPUs */
    if (now_ns >= keeper->looked_ns + TD_RAM_PERIOD_NS ||
        committed >= keeper->committed_then + keeper->reserve / LOOK_SHARE)
        look(keeper, now_ns,
             keeper->sched->steps_in_flight ? TD_SUB_OR_ZERO(committed, keeper->committed_then)
                                            : 0);
}

bool td_ram_keeper_has_work(const td_ram_keeper *keeper)
{
    return bytes_of(keeper, committed_pages) > 0;
}

bool td_ram_keeper_withholds(const td_ram_keeper *keeper)
{
    return bytes_of(keeper, withheld_pages) > 0;
}

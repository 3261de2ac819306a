#include "cpu/team.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "os/host.h"

/* Covers the serial stretches between the loops of a step, but not a wait for a GPU. */
#define SPIN_NS 100000

/* Long beside the waking of the next leader, and short beside what a reader of tokens notices. */
#define TURN_NS 10000000

#define OWN_LINES_BYTES 128

typedef struct member {
    /* The end of its items above the next, in one word: whoever takes an item thereby knows that
     * the loop is still open. So the leader waits for items, never for a sleeping thread. */
    _Atomic uint64_t items;
    td_team *team;
    td_thread thread;
    char own_cache_lines[OWN_LINES_BYTES];
} member;

struct td_team {
    uint32_t size;
    td_topology topology;
    td_item_fn *run;
    const void *context;
    _Atomic uint32_t unfinished, sleepers;
    _Atomic bool stopping;
    td_monitor monitor;

    td_monitor turns;
    _Atomic uint32_t turns_asked, turns_ended;
    uint64_t turn_began_ns;

    char own_cache_lines[OWN_LINES_BYTES];
    member members[]; /* the leader is first */
};

static bool has_items(uint64_t items)
{
    return (uint32_t)items < items >> 32;
}

static void take_from(td_team *team, member *owner, bool from_end)
{
    uint32_t taken = 0;
    for (uint64_t items = owner->items; has_items(items);) {
        uint64_t rest = from_end ? items - ((uint64_t)1 << 32) : items + 1;
        if (!atomic_compare_exchange_weak(&owner->items, &items, rest))
            continue;
        team->run(team->context, (uint32_t)(from_end ? rest >> 32 : items));
        taken++;
        items = owner->items;
    }
    if (taken)
        team->unfinished -= taken;
}

/* Neighbours first, since they are on the same node. */
static void take_items(member *self)
{
    td_team *team = self->team;
    take_from(team, self, false);
    size_t index = (size_t)(self - team->members);
    for (size_t i = 1; i < team->size && team->unfinished; i++) {
        size_t step = i % 2 ? (i + 1) / 2 : team->size - i / 2;
        take_from(team, &team->members[(index + step) % team->size], true);
    }
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_for_items(member *self)
{
    td_team *team = self->team;
    for (uint64_t until = td_now_ns() + SPIN_NS; td_now_ns() < until; relax()) {
        if (has_items(self->items))
            return;
    }
    td_monitor_lock(&team->monitor);
    team->sleepers++;
    if (!has_items(self->items) && !team->stopping)
        td_monitor_wait(&team->monitor, TD_FOREVER);
    team->sleepers--;
    td_monitor_unlock(&team->monitor);
}

static void *help(void *argument)
{
    member *self = argument;
    while (!self->team->stopping) {
        wait_for_items(self);
        take_items(self);
    }
    return NULL;
}

static void wake_helpers(td_team *team)
{
    td_monitor_lock(&team->monitor);
    td_monitor_wake_all(&team->monitor);
    td_monitor_unlock(&team->monitor);
}

void td_team_run(td_team *team, uint32_t count, td_item_fn *run, const void *context)
{
    if (count <= 1 || team->size == 1) {
        for (uint32_t item = 0; item < count; item++)
            run(context, item);
        return;
    }
    team->run = run;
    team->context = context;
    team->unfinished = count;
    for (uint64_t i = 0, first = 0; i < team->size; i++) {
        uint64_t end = TD_DIV_UP((i + 1) * count, team->size);
        if (end > first)
            atomic_store_explicit(&team->members[i].items, end << 32 | first, memory_order_release);
        first = end;
    }
    /* A write, so that a helper that is falling asleep either sees its items or is seen. */
    if (atomic_fetch_add(&team->sleepers, 0))
        wake_helpers(team);

    take_items(team->members);
    for (uint64_t until = td_now_ns() + SPIN_NS; team->unfinished; relax()) {
        if (td_now_ns() > until)
            td_thread_yield();
    }
}

void td_team_begin_turn(td_team *team)
{
    td_monitor_lock(&team->turns);
    uint32_t turn = team->turns_asked++;
    while (team->turns_ended != turn)
        td_monitor_wait(&team->turns, TD_FOREVER);
    td_monitor_unlock(&team->turns);
    team->turn_began_ns = td_now_ns();
}

void td_team_end_turn(td_team *team)
{
    td_monitor_lock(&team->turns);
    team->turns_ended++;
    td_monitor_wake_all(&team->turns);
    td_monitor_unlock(&team->turns);
}

void td_team_offer_turn(td_team *team)
{
    bool is_awaited = team->turns_asked - team->turns_ended > 1;
    if (is_awaited && td_now_ns() > team->turn_began_ns + TURN_NS) {
        td_team_end_turn(team);
        td_team_begin_turn(team);
    }
}

typedef struct near_loop {
    const td_topology *topology;
    uint32_t count;
    td_item_fn *run;
    td_item_memory_fn *memory;
    const void *context;
} near_loop;

/* The items are listed once for each node, in the order of the threads, and count on their own. */
static void run_if_home(const void *context, uint32_t listed)
{
    const near_loop *loop = context;
    uint32_t item = listed % loop->count;
    if (td_topology_home(loop->topology, loop->memory(loop->context, item)) == listed / loop->count)
        loop->run(loop->context, item);
}

void td_team_run_near(td_team *team, uint32_t count, td_item_fn *run, td_item_memory_fn *memory,
                      const void *context)
{
    uint32_t nodes = team->topology.node_count;
    if (nodes == 1)
        td_team_run(team, count, run, context);
    else
        td_team_run(team, nodes * count, run_if_home,
                    &(near_loop){&team->topology, count, run, memory, context});
}

uint32_t td_team_size(const td_team *team)
{
    return team->size;
}

const td_topology *td_team_topology(const td_team *team)
{
    return &team->topology;
}

uint32_t td_team_default_size(void)
{
    td_topology topology;
    td_topology_read("", &topology);
    uint32_t cpus = td_host_cpu_count("");
    return TD_MIN(cpus, topology.cores);
}

void td_team_destroy(td_team *team)
{
    if (!team)
        return;
    team->stopping = true;
    wake_helpers(team);
    for (uint32_t i = 1; i < team->size; i++)
        td_thread_join(&team->members[i].thread);
    td_monitor_destroy(&team->monitor);
    td_monitor_destroy(&team->turns);
    td_free(team);
}

tandem_status td_team_create_on(const td_topology *topology, uint32_t threads, td_team **out,
                                tandem_error *err)
{
    *out = NULL;
    td_team *team = td_zalloc(sizeof(*team) + threads * sizeof(member));
    if (!team)
        return td_fail_no_memory(err);
    td_monitor_init(&team->monitor);
    td_monitor_init(&team->turns);
    team->size = threads;
    team->topology = *topology;
    for (uint32_t i = 0; i < threads; i++)
        team->members[i].team = team;

    for (uint32_t i = 1; i < threads; i++) {
        member *helper = &team->members[i];
        tandem_status status = td_thread_start(&helper->thread, help, helper, err);
        if (status) {
            td_team_destroy(team);
            return status;
        }
        td_topology_bind(topology, &helper->thread, i * topology->node_count / threads);
    }
    *out = team;
    return TANDEM_OK;
}

tandem_status td_team_create(uint32_t threads, td_team **out, tandem_error *err)
{
    td_topology topology;
    td_topology_read("", &topology);
    return td_team_create_on(&topology, threads, out, err);
}

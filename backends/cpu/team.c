#include "cpu/team.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "os/thread.h"

/* Covers the serial stretches between the loops of a step, but not a wait for a GPU. */
#define SPIN_NS 100000

struct td_team {
    /* The loop's count above the next item, in one word: whoever takes an item thereby knows that
     * the loop is still open. So the leader waits for items, never for a sleeping thread. */
    _Atomic uint64_t claims;
    char own_cache_line[64];
    _Atomic uint32_t finished, sleepers;
    _Atomic bool stopping;
    td_item_fn *run;
    const void *context;

    td_monitor monitor;
    uint32_t size;
    td_thread helpers[];
};

static bool has_items(uint64_t claims)
{
    return (uint32_t)claims < claims >> 32;
}

static void take_items(td_team *team)
{
    uint64_t claims = team->claims;
    while (has_items(claims)) {
        if (!atomic_compare_exchange_weak(&team->claims, &claims, claims + 1))
            continue;
        team->run(team->context, (uint32_t)claims);
        team->finished++;
        claims = team->claims;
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

static void wait_for_items(td_team *team)
{
    for (uint64_t until = td_now_ns() + SPIN_NS; td_now_ns() < until; relax()) {
        if (has_items(team->claims))
            return;
    }
    td_monitor_lock(&team->monitor);
    team->sleepers++;
    if (!has_items(team->claims) && !team->stopping)
        td_monitor_wait(&team->monitor, TD_FOREVER);
    team->sleepers--;
    td_monitor_unlock(&team->monitor);
}

static void *help(void *argument)
{
    td_team *team = argument;
    while (!team->stopping) {
        wait_for_items(team);
        take_items(team);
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
    team->finished = 0;
    team->claims = (uint64_t)count << 32;
    if (team->sleepers)
        wake_helpers(team);

    take_items(team);
    for (uint64_t until = td_now_ns() + SPIN_NS; team->finished < count; relax()) {
        if (td_now_ns() > until)
            td_thread_yield();
    }
}

uint32_t td_team_size(const td_team *team)
{
    return team->size;
}

void td_team_destroy(td_team *team)
{
    if (!team)
        return;
    team->stopping = true;
    wake_helpers(team);
    for (uint32_t i = 0; i + 1 < team->size; i++)
        td_thread_join(&team->helpers[i]);
    td_monitor_destroy(&team->monitor);
    td_free(team);
}

tandem_status td_team_create(uint32_t threads, td_team **out, tandem_error *err)
{
    *out = NULL;
    td_team *team = td_zalloc(sizeof(*team) + threads * sizeof(td_thread));
    if (!team)
        return td_fail_no_memory(err);
    td_monitor_init(&team->monitor);
    team->size = threads;

    for (uint32_t i = 0; i + 1 < threads; i++) {
        tandem_status status = td_thread_start(&team->helpers[i], help, team, err);
        if (status) {
            td_team_destroy(team);
            return status;
        }
    }
    *out = team;
    return TANDEM_OK;
}

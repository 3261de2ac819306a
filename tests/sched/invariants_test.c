/* Random workloads with cancellations, shared prefixes and two steps in flight. Pages hold labels
 * in place of keys, so a page that is lost, reused too early or moved wrongly shows as a wrong
 * label. */
#include "sched/sched.h"
#include "support/test.h"

#define WORLDS 1500
#define REQUESTS 24
#define MAX_PAGES 40
#define MAX_TOKENS (MAX_PAGES * TD_PAGE_TOKENS)
#define GROUPS 2

typedef struct request {
    td_sched_request sched;
    uint32_t labels[MAX_TOKENS];
    uint32_t came_back_at[GROUPS][MAX_PAGES]; /* tokens computed then; 0: it has not */
    bool has_ended;
} request;

typedef struct world {
    td_sched sched;
    td_plan plans[TD_MAX_STEPS_IN_FLIGHT];
    uint32_t committed, completed, arrived, capacity;
    request requests[REQUESTS];
    uint32_t memory[GROUPS][TD_TIERS][MAX_PAGES][TD_PAGE_TOKENS];
} world;

static struct {
    uint64_t preemptions, migrations[TD_TIERS], copies, queued_behind, ended_in_flight;
} seen;

static uint32_t *page_of(world *w, uint32_t group, td_page page)
{
    return w->memory[group][page.tier][page.number];
}

static void check_pages_are_conserved(const world *w)
{
    const td_kv *kv = &w->sched.kv;
    uint32_t references[GROUPS][TD_TIERS][MAX_PAGES] = {{{0}}};
    for (const request *r = w->requests; r < w->requests + w->arrived; r++) {
        for (uint32_t group = 0; group < kv->group_count; group++) {
            const td_page_table *table = &r->sched.kv.tables[group];
            uint32_t on_host = 0;
            for (uint32_t i = table->first; i < table->end; i++) {
                references[group][table->pages[i].tier][table->pages[i].number]++;
                on_host += table->pages[i].tier == TD_TIER_HOST;
            }
            assert_int_equal(on_host, table->on_host);
        }
    }
    for (uint32_t step = w->completed; step < w->committed; step++) {
        const td_plan *plan = &w->plans[step % 2];
        for (const td_migration *m = plan->migrations; m < plan->migrations + plan->migration_count;
             m++)
            references[m->move.group][m->move.to.tier][m->move.to.number]++;
        for (const td_page_move *m = plan->copies; m < plan->copies + plan->copy_count; m++)
            references[m->group][m->from.tier][m->from.number]++;
    }
    for (uint32_t i = 0; i < kv->group_count * TD_TIERS; i++) {
        const td_pool *pool = &kv->pools[i / 2][i % 2];
        uint32_t held = 0;
        for (uint32_t page = 0; page < pool->capacity; page++) {
            assert_int_equal(references[i / 2][i % 2][page], pool->references[page]);
            held += pool->references[page] > 0;
        }
        assert_int_equal(held, pool->in_use);
    }
}

/* The work happens as late as it can: just before the step is reported done. */
static void execute(world *w, const td_plan *plan)
{
    const td_kv *kv = &w->sched.kv;
    for (const td_page_move *m = plan->copies; m < plan->copies + plan->copy_count; m++)
        memcpy(page_of(w, m->group, m->to), page_of(w, m->group, m->from),
               sizeof(w->memory[0][0][0]));
    for (const td_migration *m = plan->migrations; m < plan->migrations + plan->migration_count;
         m++) {
        memcpy(page_of(w, m->move.group, m->move.to), page_of(w, m->move.group, m->move.from),
               sizeof(w->memory[0][0][0]));
        uint32_t *came_back_at =
            &((request *)m->request)->came_back_at[m->move.group][m->move.index];
        CHECK(!*came_back_at || m->request->computed >= *came_back_at + 64,
              "a page goes back and forth");
        *came_back_at = m->move.to.tier == TD_TIER_DEVICE ? m->request->computed : 0;
        seen.migrations[m->move.to.tier]++;
    }
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        const request *r = (const request *)e->request;
        for (uint32_t group = 0; group < kv->group_count; group++) {
            const td_page_table *table = &r->sched.kv.tables[group];
            for (uint32_t at = td_kv_window_start(kv, group, e->position);
                 at < e->position + e->count; at++) {
                assert_in_range(at / TD_PAGE_TOKENS, table->first, table->end - 1);
                uint32_t *place =
                    &page_of(w, group, table->pages[at / TD_PAGE_TOKENS])[at % TD_PAGE_TOKENS];
                if (at >= e->position)
                    *place = r->labels[at];
                CHECK(*place == r->labels[at], "position %u holds another token", at);
            }
        }
    }
}

static void end(world *w, request *r)
{
    if (r->has_ended)
        return;
    r->has_ended = true;
    td_sched_apply(&w->sched, (td_event){TD_EVENT_ENDED, .request = &r->sched});
    seen.ended_in_flight += r->sched.state == TD_REQUEST_ENDING;
}

static void complete(world *w)
{
    const td_plan *plan = &w->plans[w->completed++ % 2];
    execute(w, plan);
    td_sched_apply(&w->sched, (td_event){TD_EVENT_STEP_DONE, .step = plan});
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->request->computed == e->request->limit)
            end(w, (request *)e->request);
    }
}

static bool commit(world *w)
{
    td_plan spare = {0},
            *plan = w->committed - w->completed < 2 ? &w->plans[w->committed % 2] : &spare;
    if (!td_sched_plan(&w->sched, plan))
        return false;
    uint32_t rows = 0;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++)
        rows += e->count;
    assert_in_range(rows, 0, w->sched.limits.max_rows);
    seen.queued_behind += w->committed++ > w->completed;
    td_sched_commit(&w->sched, plan);
    seen.preemptions += plan->preemptions;
    seen.copies += plan->copy_count;
    for (request *r = w->requests; r < w->requests + w->arrived; r++) {
        if (r->sched.state == TD_REQUEST_WAITING)
            memset(r->came_back_at, 0, sizeof(r->came_back_at));
    }
    return true;
}

static void arrive(world *w, bool may_share)
{
    const request *parent = w->arrived ? &w->requests[w->arrived - 1] : NULL;
    request *r = &w->requests[w->arrived++];
    r->sched = (td_sched_request){.limit = 1 + test_below(w->capacity),
                                  .samples_on_host = test_below(8) == 0};
    r->sched.known = 1 + test_below(r->sched.limit);
    assert_true(td_kv_sequence_init(&r->sched.kv, w->sched.kv.group_count, MAX_TOKENS));
    for (uint32_t at = 0; at < MAX_TOKENS; at++)
        r->labels[at] = w->arrived << 16 | at;

    if (may_share && parent && !parent->has_ended && parent->sched.uses == 0 &&
        parent->sched.computed < r->sched.known) {
        r->sched.computed = parent->sched.computed;
        memcpy(r->labels, parent->labels, r->sched.computed * sizeof(uint32_t));
        td_kv_share(&w->sched.kv, &parent->sched.kv, r->sched.computed, &r->sched.kv);
    }
    td_sched_apply(&w->sched, (td_event){TD_EVENT_ARRIVED, .request = &r->sched});
}

static void create(world *w)
{
    td_sched_limits limits = {.schedule = (td_schedule)test_below(3),
                              1 + test_below(12),
                              0,
                              1 + test_below(20000),
                              1 + test_below(6)};
    limits.max_rows = limits.max_running + test_below(100);
    td_kv_group groups[GROUPS];
    w->capacity = MAX_TOKENS;
    for (size_t i = 0; i < GROUPS; i++) {
        uint32_t host =
            limits.schedule == TD_SCHEDULE_DEVICE_ONLY ? 0 : 1 + test_below(MAX_PAGES / 2);
        groups[i] =
            (td_kv_group){i ? 1 + test_below(70) : 0, {1 + test_below(MAX_PAGES / 2), host}};
        w->capacity =
            TD_MIN(w->capacity, (groups[i].pages[TD_TIER_DEVICE] + host) * TD_PAGE_TOKENS);
    }
    assert_true(td_sched_init(&w->sched, &limits, groups, 1 + test_below(GROUPS)));
    assert_true(td_plan_init(&w->plans[0], &w->sched) && td_plan_init(&w->plans[1], &w->sched));
}

static void run_world(world *w, bool shares)
{
    create(w);
    for (uint32_t turn = 0; w->arrived < REQUESTS || w->sched.oldest || w->committed > w->completed;
         turn++) {
        CHECK(turn < 200000, "the requests never finish");
        if (w->arrived < REQUESTS && test_below(12) == 0)
            arrive(w, shares);
        if (w->arrived && test_below(300) == 0)
            end(w, &w->requests[test_below(w->arrived)]);
        bool advanced = commit(w);
        check_pages_are_conserved(w);
        if (w->committed > w->completed && (!advanced || test_below(2)))
            complete(w);
        else
            CHECK(advanced || !w->sched.oldest, "there is work, but no plan");
        check_pages_are_conserved(w);
    }
    assert_int_equal(w->sched.free_slot_count, w->sched.limits.max_running);
    for (request *r = w->requests; r < w->requests + REQUESTS; r++) {
        assert_int_equal(r->sched.state, TD_REQUEST_GONE);
        assert_int_equal(r->sched.kv.tables[0].end, 0);
        td_kv_sequence_destroy(&r->sched.kv);
    }
    td_plan_destroy(&w->plans[0]);
    td_plan_destroy(&w->plans[1]);
    td_sched_destroy(&w->sched);
}

static void test_random_worlds(void **state)
{
    (void)state;
    static world w;
    for (int i = 0; i < WORLDS; i++) {
        memset(&w, 0, sizeof(w));
        run_world(&w, i % 2);
    }
    /* The workloads must reach every mechanism that they are meant to check. */
    assert_true(seen.preemptions && seen.migrations[TD_TIER_HOST] &&
                seen.migrations[TD_TIER_DEVICE]);
    assert_true(seen.copies && seen.queued_behind && seen.ended_in_flight);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_worlds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

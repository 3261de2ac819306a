/* The scheduler's decisions in small scenes. A plan is written as its entries, "request:count" with
 * "h" if new pages are on the host, then "-request" or "+request" for each page that goes down or
 * comes up, then "!" for each preemption. */
#include "sched/sched.h"
#include "support/test.h"

typedef struct scene {
    const char *name;
    td_schedule schedule;
    uint32_t device_pages, host_pages, max_rows, max_running, max_attended;
    struct {
        uint32_t prompt, limit;
    } requests[3];
    const char *plans[8];
} scene;

static void describe(const td_plan *plan, const td_sched_request *requests, char *text,
                     size_t capacity)
{
    FILE *out = fmemopen(text, capacity, "w");
    assert_non_null(out);
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++)
        fprintf(out, "%c:%u%s ", (int)('a' + (e->request - requests)), e->count,
                e->tiers[0] == TD_TIER_HOST ? "h" : "");
    for (const td_migration *m = plan->migrations; m < plan->migrations + plan->migration_count;
         m++)
        fprintf(out, "%c%c ", m->move.to.tier == TD_TIER_HOST ? '-' : '+',
                (int)('a' + (m->request - requests)));
    for (uint32_t i = 0; i < plan->preemptions; i++)
        fputs("! ", out);
    fputc('.', out);
    fclose(out);
}

static void play(const scene *s)
{
    td_sched sched;
    td_plan plan;
    td_sched_request requests[3] = {0};
    td_sched_limits limits = {.schedule = s->schedule,
                              s->max_running,
                              s->max_rows,
                              s->max_attended ? s->max_attended : 1 << 20,
                              8};
    assert_true(
        td_sched_init(&sched, &limits, &(td_kv_group){0, {s->device_pages, s->host_pages}, 0}, 1) &&
        td_plan_init(&plan, &sched));
    for (size_t i = 0; i < 3 && s->requests[i].prompt; i++) {
        requests[i] =
            (td_sched_request){.known = s->requests[i].prompt, .limit = s->requests[i].limit};
        assert_true(td_kv_sequence_init(&requests[i].kv, 1, requests[i].limit));
        td_sched_apply(&sched, (td_event){TD_EVENT_ARRIVED, .request = &requests[i]});
    }

    for (size_t step = 0; step < TD_COUNT(s->plans) && s->plans[step]; step++) {
        char got[128] = "";
        td_sched_plan(&sched, &plan);
        describe(&plan, requests, got, sizeof(got));
        CHECK(strcmp(got, s->plans[step]) == 0, "%s: step %zu is \"%s\", not \"%s\"", s->name, step,
              got, s->plans[step]);
        td_sched_commit(&sched, &plan);
        td_sched_apply(&sched, (td_event){TD_EVENT_STEP_DONE, .step = &plan});
        for (const td_entry *e = plan.entries; e < plan.entries + plan.entry_count; e++) {
            if (e->request->computed == e->request->limit)
                td_sched_apply(&sched, (td_event){TD_EVENT_ENDED, .request = e->request});
        }
    }
    for (size_t i = 0; i < 3; i++)
        td_kv_sequence_destroy(&requests[i].kv);
    td_plan_destroy(&plan);
    td_sched_destroy(&sched);
}

static void test_scenes(void **state)
{
    (void)state;
    const td_schedule only = TD_SCHEDULE_DEVICE_ONLY, split = TD_SCHEDULE_SPLIT,
                      automatic = TD_SCHEDULE_AUTO;
    /* clang-format off */
    const scene scenes[] = {
        /* schedule, device and host pages, rows, running, attended; {prompt, limit}; plans */
        {"decodes run beside a chunked prefill", only, 99, 0, 32, 4, 0, {{4, 7}, {70, 71}},
         {"a:4 b:28 .", "a:1 b:31 .", "a:1 b:11 .", "a:1 b:1 .", "."}},
        {"a slot passes on once it is free", only, 99, 0, 32, 2, 0, {{2, 2}, {2, 4}, {3, 3}},
         {"a:2 b:2 .", "b:1 c:3 .", "b:1 .", "."}},
        {"chunks shrink with depth", only, 99, 0, 64, 1, 4200, {{200, 200}},
         {"a:64 .", "a:32 .", "a:26 ."}},
        {"nobody overtakes one that waits", only, 4, 0, 64, 4, 0, {{20, 21}, {40, 40}, {1, 1}},
         {"a:20 .", "a:1 .", "b:40 .", "c:1 .", "."}},
        {"the newest is preempted, and computes again", only, 3, 0, 64, 4, 0, {{15, 18}, {15, 18}},
         {"a:15 b:15 .", "a:1 b:1 .", "a:1 ! .", "a:1 .", "b:17 .", "b:1 .", "."}},
        {"split sends that request to the host", split, 3, 9, 64, 4, 0, {{15, 18}, {15, 18}},
         {"a:15 b:15 .", "a:1 b:1 .", "a:1 -b .", "a:1 b:1h .", "+b +b .", "b:1 .", "."}},
        {"under auto it rests there", automatic, 3, 9, 64, 4, 0, {{15, 18}, {15, 18}},
         {"a:15 b:15 .", "a:1 b:1 .", "a:1 -b .", "a:1 .", "+b .", "b:1 .", "b:1 .", "."}},
        {"a request makes way, and comes back", split, 5, 9, 64, 4, 0, {{50, 99}, {40, 40}},
         {"a:50 .", "-a -a -a -a .", "a:1h b:40 .", "+a +a +a +a .", "a:1 ."}},
        {"one request outgrows the device", automatic, 2, 9, 64, 1, 0, {{70, 71}},
         {"a:32 .", "-a -a .", "a:32 .", "-a .", "a:6 .", "a:1h .", "."}},
    };
    /* clang-format on */
    for (size_t i = 0; i < TD_COUNT(scenes); i++)
        play(&scenes[i]);
}

static void advance(td_sched *sched, td_plan *plan)
{
    assert_true(td_sched_plan(sched, plan));
    td_sched_commit(sched, plan);
    td_sched_apply(sched, (td_event){TD_EVENT_STEP_DONE, .step = plan});
}

/* The long request's pages go to the host for a second one, and come back when that ends. */
static void test_a_promoted_request_does_not_keep_others_out(void **state)
{
    (void)state;
    td_sched sched;
    td_plan plan;
    td_sched_request requests[3] = {
        {.known = 120, .limit = 9000}, {.known = 60, .limit = 60}, {.known = 40, .limit = 40}};
    td_sched_limits limits = {.schedule = TD_SCHEDULE_SPLIT, 4, 512, 1 << 20, 8};
    assert_true(td_sched_init(&sched, &limits, &(td_kv_group){0, {9, 999}, 0}, 1) &&
                td_plan_init(&plan, &sched));
    for (size_t i = 0; i < 3; i++)
        assert_true(td_kv_sequence_init(&requests[i].kv, 1, requests[i].limit));
    td_sched_apply(&sched, (td_event){TD_EVENT_ARRIVED, .request = &requests[0]});
    td_sched_apply(&sched, (td_event){TD_EVENT_ARRIVED, .request = &requests[1]});
    while (requests[1].computed < 60)
        advance(&sched, &plan);
    td_sched_apply(&sched, (td_event){TD_EVENT_ENDED, .request = &requests[1]});
    advance(&sched, &plan);
    assert_int_equal(requests[0].kv.tables[0].on_host, 0);

    td_sched_apply(&sched, (td_event){TD_EVENT_ARRIVED, .request = &requests[2]});
    uint32_t steps = 0;
    for (; requests[2].computed < 40; steps++)
        advance(&sched, &plan);
    assert_in_range(steps, 64, 67);
    for (size_t i = 0; i < 3; i++)
        td_kv_sequence_destroy(&requests[i].kv);
    td_plan_destroy(&plan);
    td_sched_destroy(&sched);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scenes),
        cmocka_unit_test(test_a_promoted_request_does_not_keep_others_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

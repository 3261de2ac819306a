/* How much of a prompt is taken from earlier requests. The random worlds check that what is taken
 * is right; these check that it is taken. A text is written a letter a page, and a capital differs
 * from its small letter only in the page's last token. A bar ends the start that its owner expects
 * others to share. */
#include <ctype.h>

#include "sched/sched.h"
#include "support/test.h"

#define MOST 4

typedef struct scene {
    const char *name;
    uint32_t device_pages, host_pages, window, index_kib;
    bool at_once;
    const char *prompts[MOST]; /* each has three more tokens, and gets two */
    uint32_t reused_pages[MOST];
} scene;

typedef struct request {
    td_sched_request sched;
    int32_t tokens[300];
} request;

static void arrive(td_sched *sched, request *r, const char *prompt)
{
    uint32_t length = 0, shared_start = 0;
    for (; *prompt; prompt++) {
        if (*prompt == '|') {
            shared_start = length;
            continue;
        }
        for (uint32_t i = 1; i <= TD_PAGE_TOKENS; i++)
            r->tokens[length++] = i < TD_PAGE_TOKENS ? tolower(*prompt) : *prompt;
    }
    r->sched = (td_sched_request){.known = length + 3,
                                  .limit = length + 4,
                                  .tokens = r->tokens,
                                  .shared_start = shared_start};
    assert_true(td_kv_sequence_init(&r->sched.kv, 1, r->sched.limit));
    td_sched_apply(sched, (td_event){TD_EVENT_ARRIVED, .request = &r->sched});
}

static void run(td_sched *sched, td_plan *plan)
{
    while (td_sched_plan(sched, plan)) {
        td_sched_commit(sched, plan);
        td_sched_apply(sched, (td_event){TD_EVENT_STEP_DONE, .step = plan});
        for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
            if (e->request->computed == e->request->limit)
                td_sched_apply(sched, (td_event){TD_EVENT_ENDED, .request = e->request});
        }
    }
}

/* With states, the model is recurrent. */
static void play(const scene *s, uint32_t device_states, uint32_t host_states)
{
    td_sched sched;
    td_plan plan;
    request requests[MOST] = {0};
    td_sched_limits limits = {.max_running = 4,
                              .max_rows = 32,
                              .max_attended = 1 << 20,
                              .max_migrations = 8,
                              .max_index_bytes = s->index_kib * TD_KIB,
                              .states = {device_states, host_states}};
    assert_true(td_sched_init(&sched, &limits,
                              &(td_kv_group){s->window, {s->device_pages, s->host_pages}, 0}, 1) &&
                td_plan_init(&plan, &sched));
    for (size_t i = 0; i < MOST && s->prompts[i]; i++) {
        arrive(&sched, &requests[i], s->prompts[i]);
        if (!s->at_once)
            run(&sched, &plan);
    }
    run(&sched, &plan);
    for (size_t i = 0; i < MOST && s->prompts[i]; i++) {
        assert_int_equal(requests[i].sched.state, TD_REQUEST_GONE);
        td_kv_sequence_destroy(&requests[i].sched.kv);
    }
    uint32_t pages = 0;
    for (size_t i = 0; i < MOST; i++)
        pages += s->reused_pages[i];
    CHECK(sched.reused_tokens == (uint64_t)pages * TD_PAGE_TOKENS,
          "%s: %" PRIu64 " tokens are reused", s->name, sched.reused_tokens);
    td_plan_destroy(&plan);
    td_sched_destroy(&sched);
}

static void test_scenes(void **state)
{
    (void)state;
    /* clang-format off */
    static const scene scenes[] = {
        /* device and host pages, window, KiB of index, at once; prompts; pages that each reuses */
        {"a conversation grows", 30, 0, 0, 1, false, {"ab", "abcd", "abcde"}, {0, 2, 4}},
        {"one token ends the match", 30, 0, 0, 8, false, {"abc", "aBc", "Abc"}, {0, 1, 0}},
        {"the longest match wins", 30, 0, 0, 8, false, {"abc", "ax", "abcd"}, {0, 1, 3}},
        {"a batch shares its start", 30, 0, 0, 8, true, {"abcdx", "abcdy", "abcdz"}, {0, 4, 4}},
        {"switched off", 30, 0, 0, 0, false, {"ab", "ab"}, {0, 0}},
        {"a full index forgets the oldest", 30, 0, 0, 1, false, {"abcde", "fghij", "klmno", "abcde"}, {0}},
        {"room is taken from the end", 6, 0, 0, 8, false, {"abcd", "xyz", "abcd"}, {0, 0, 2}},
        {"with a host pool nothing is lost", 6, 9, 0, 8, false, {"abcd", "xyz", "abcd"}, {0, 0, 4}},
        {"a window is kept at the end", 30, 0, 20, 8, false, {"abcde", "abcdef"}, {0, 5}},
        {"and near the prompt's", 30, 0, 20, 8, false, {"abcde", "abcx"}, {0, 3}},
        {"but not before that", 30, 0, 20, 8, false, {"abcdefgh", "abcxyzuv"}, {0, 0}},
        {"until two have parted there", 60, 0, 20, 8, false, {"abcdefgh", "abcxyzuv", "abcmnopq"}, {0, 0, 3}},
        {"or the first says where", 60, 0, 20, 8, false, {"abc|defgh", "abcxyzuv"}, {0, 3}},
        {"past texts that are of no use", 90, 0, 20, 8, false, {"abc|defghij", "abcdzzuvw"}, {0, 3}},
        {"a batch waits for it", 60, 0, 20, 8, true, {"abcdefgh", "abcxyzuv", "abcmnopq"}, {0, 3, 3}},
        {"shared pages go to the host", 8, 40, 20, 8, false, {"abcde", "vwxyz", "abcdef"}, {0, 0, 5}},
    };
    /* clang-format on */
    for (size_t i = 0; i < TD_COUNT(scenes); i++)
        play(&scenes[i], 0, 0);
}

static void test_snapshots_of_states(void **state)
{
    (void)state;
    /* clang-format off */
    static const struct {
        uint32_t device_states, host_states;
        scene scene;
    } cases[] = {
        {3, 0, {"a reply is continued", 60, 0, 0, 8, false, {"abcde", "abcdef"}, {0, 5}}},
        {3, 0, {"a prompt's end is rewritten", 60, 0, 0, 8, false, {"abcde", "abcdExy"}, {0, 3}}},
        {9, 0, {"a start is seen to be shared", 60, 0, 0, 8, false, {"abcdefgh", "abcxyzuv", "abcmnopq"}, {0, 0, 3}}},
        {9, 0, {"or is said to be", 60, 0, 0, 8, false, {"abc|defgh", "abcxyzuv"}, {0, 3}}},
        {9, 0, {"a batch computes it once", 60, 0, 0, 8, true, {"abcdefgh", "abcxyzuv", "abcmnopq"}, {0, 3, 3}}},
        {9, 0, {"as do several replies", 60, 0, 0, 8, true, {"abcdef", "abcdef", "abcdef"}, {0, 4, 6}}},
        {1, 0, {"one state only runs", 60, 0, 0, 8, true, {"abcde", "abcdef"}, {0, 0}}},
        {3, 0, {"snapshots give way", 60, 0, 0, 8, false, {"abcde", "vwxyz", "abcdef"}, {0, 0, 0}}},
        {3, 4, {"or go to the host", 60, 9, 0, 8, false, {"abcde", "vwxyz", "abcdef"}, {0, 0, 5}}},
        {9, 0, {"beside a window", 60, 0, 20, 8, false, {"abcde", "abcdExy", "abcdExyz"}, {0, 3, 7}}},
    };
    /* clang-format on */
    for (size_t i = 0; i < TD_COUNT(cases); i++)
        play(&cases[i].scene, cases[i].device_states, cases[i].host_states);
}

/* Each has two turns, and comes round again only after all the others. */
static void converse(uint32_t window, uint32_t states)
{
    enum {
        CONVERSATIONS = 300
    };
    td_sched sched;
    td_plan plan;
    td_sched_limits limits = {.max_running = 1,
                              .max_rows = 32,
                              .max_attended = 1 << 20,
                              .max_index_bytes = TD_MIB,
                              .states = {states}};
    td_kv_group pool = {window, {8 * CONVERSATIONS}, 0};
    assert_true(td_sched_init(&sched, &limits, &pool, 1) && td_plan_init(&plan, &sched));
    for (uint32_t i = 0; i < 2 * CONVERSATIONS; i++) {
        uint32_t number = i * 7 % CONVERSATIONS;
        char prompt[8];
        snprintf(prompt, sizeof(prompt), "%c%ccd%s", 'a' + number % 26, 'a' + number / 26,
                 i < CONVERSATIONS ? "" : "e");
        if (i == CONVERSATIONS)
            sched.reused_tokens = 0;
        request r = {0};
        arrive(&sched, &r, prompt);
        run(&sched, &plan);
        td_kv_sequence_destroy(&r.sched.kv);
    }
    assert_int_equal(sched.reused_tokens, CONVERSATIONS * 4 * TD_PAGE_TOKENS);
    td_plan_destroy(&plan);
    td_sched_destroy(&sched);
}

static void test_only_memory_limits_the_conversations(void **state)
{
    (void)state;
    converse(0, 0);
    converse(20, 0);
    converse(0, 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_scenes),
                                       cmocka_unit_test(test_snapshots_of_states),
                                       cmocka_unit_test(test_only_memory_limits_the_conversations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

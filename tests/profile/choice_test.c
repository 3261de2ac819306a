/* `--device auto` by stored profiles, on cards that the CPU stands in for. */
#include <unistd.h>

#include "engine/backends.h"
#include "engine/model.h"
#include "engine/setup.h"
#include "os/cache.h"
#include "support/model.h"
#include "support/spy.h"
#include "support/test.h"

static tandem_model *model;
static char cache[] = "/tmp/tandem-choice-XXXXXX";

/* Every table is in proportion to `ns`. */
static td_costs flat_costs(double ns)
{
    td_curve curve = {1, {1}, {ns}};
    return (td_costs){.dense = {1, {1}, {1000 * ns}},
                      .head = curve,
                      .prefill = curve,
                      .device_attention.by_tokens = curve,
                      .host_attention.by_tokens = curve};
}

static td_path store(const td_setup *setup, const td_device_list *list, uint32_t site, double ns)
{
    td_subject subject = {setup->model, NULL, &list->of[site], &list->of[0], &setup->params};
    td_profile profile = {td_profile_key_of(&subject), true, flat_costs(ns)};
    td_path path = td_profile_path(&profile.key);
    if (ns > 0)
        CHECK_OK(td_profile_write(path.text, &profile, &err));
    return path;
}

static void test_the_fastest_is_taken(void **state)
{
    (void)state;
    static const struct {
        const char *name, *schedule;
        td_device_kind kind;
        double ns[3]; /* of the CPU and two cards; 0: no profile */
        uint64_t second_bytes;
        const char *want;
    } cases[] = {
        {"the second card", NULL, TD_DEVICE_DISCRETE, {100, 20, 10}, TD_GIB, "second"},
        {"the first card", NULL, TD_DEVICE_DISCRETE, {100, 10, 20}, TD_GIB, "first"},
        {"the CPU", NULL, TD_DEVICE_DISCRETE, {10, 20, 30}, TD_GIB, "CPU"},
        {"an integrated GPU", NULL, TD_DEVICE_INTEGRATED, {100, 50, 60}, TD_GIB, "first"},
        {"a fast card that holds too little",
         NULL,
         TD_DEVICE_DISCRETE,
         {100, 20, 10},
         TD_MIB,
         "first"},
        {"a fast card that holds nothing", NULL, TD_DEVICE_DISCRETE, {100, 20, 10}, 999, "first"},
        {"a hybrid schedule needs a GPU",
         "overlap",
         TD_DEVICE_DISCRETE,
         {10, 30, 20},
         TD_GIB,
         "second"},
        {"an unmeasured card", NULL, TD_DEVICE_DISCRETE, {0}, TD_GIB, "first"},
        {"an unmeasured integrated GPU", NULL, TD_DEVICE_INTEGRATED, {0}, TD_GIB, "CPU"},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        td_device_info card = spy_on(td_cpu_info());
        card.kind = cases[c].kind;
        td_device_list list = {3, {td_cpu_info(), card, card}, false};
        static const char *const names[] = {"CPU", "first", "second"};
        td_setup *setup = test_alloc(1, sizeof(*setup));
        tandem_engine_params params = {.schedule = cases[c].schedule};
        CHECK_OK(td_setup_init(setup, model->network, &params, TD_PROFILING_STORED, &err));
        list.of[2].free_bytes = cases[c].second_bytes;
        td_path paths[3];
        for (uint32_t site = 0; site < TD_COUNT(names); site++) {
            snprintf(list.of[site].name, sizeof(list.of[site].name), "%s", names[site]);
            paths[site] = store(setup, &list, site, cases[c].ns[site]);
        }
        CHECK_OK(td_setup_use_fastest(setup, &list, &err));
        const char *got = setup->devices.of[setup->devices.count - 1].name;
        CHECK(strcmp(got, cases[c].want) == 0, "%s: %s, %s", cases[c].name, got, setup->why);
        assert_int_equal(spy.calls, 0);
        td_setup_destroy(setup);
        for (uint32_t site = 0; site < list.count; site++)
            unlink(paths[site].text);
    }
}

/* The first choice measures both devices; the second opens neither. */
static void test_a_first_choice_measures_and_stores(void **state)
{
    (void)state;
    td_device_list list = {2, {td_cpu_info(), spy_on(td_cpu_info())}, false};
    snprintf(list.of[1].name, sizeof(list.of[1].name), "card");
    td_setup *setup = test_alloc(1, sizeof(*setup));
    for (int round = 0; round < 2; round++) {
        spy.calls = 0;
        CHECK_OK(td_setup_init(setup, model->network, &(tandem_engine_params){0},
                               TD_PROFILING_QUICK, &err));
        CHECK_OK(td_setup_use_fastest(setup, &list, &err));
        assert_true((spy.calls > 0) == (round == 0));
        const char *why = setup->why;
        CHECK(strstr(why, "cpu should take") && strstr(why, "cpu:0 should take"), "%s", why);
        for (uint32_t site = 0; round == 1 && site < list.count; site++)
            assert_int_equal(unlink(store(setup, &list, site, 0).text), 0);
        td_setup_destroy(setup);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_fastest_is_taken),
        cmocka_unit_test(test_a_first_choice_measures_and_stores),
    };
    CHECK_OK(tandem_model_open(test_model(), &model, &err));
    CHECK(mkdtemp(cache) && setenv("XDG_CACHE_HOME", cache, 1) == 0, "no folder for the cache");
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(td_cache_path("profiles").text);
    rmdir(td_cache_path("").text);
    rmdir(cache);
    tandem_model_close(model);
    return failed;
}

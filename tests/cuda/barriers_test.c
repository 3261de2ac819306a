/* The barriers that a work-group of each small kernel passes, as the stand-in counts them. */
/* Devices: cuda. */
#include <unistd.h>

#include "reference/scenes.h"
#include "support/device.h"

static td_device_info device_info;
static char path[] = "/tmp/tandem-barriers-XXXXXX";

/* Plays a scene, which also judges the results. Its launches replace those in the file. */
static void play(td_variant variant, td_scene_fn *scene_fn, const void *scene)
{
    CHECK(truncate(path, 0) == 0, "%s cannot be emptied", path);
    td_device_info info = device_info;
    td_variant_isolate(&info, variant);
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_outcome outcome;
    td_fixture_try(dev, 1, scene_fn, scene, &outcome);
    td_device_close(dev);
    CHECK(outcome.verdict == TD_VERDICT_RIGHT, "%s", outcome.why.message);
}

/* The most in any launch whose symbol starts so; -1 if there was none. */
static long barriers_of(const char *symbol)
{
    long most = -1;
    FILE *file = fopen(path, "re");
    CHECK(file, "%s is gone", path);
    for (char line[512]; fgets(line, sizeof(line), file);) {
        if (strncmp(line, symbol, strlen(symbol)) == 0)
            most = TD_MAX(most, strtol(strrchr(line, ' '), NULL, 10));
    }
    CHECK(fclose(file) == 0, "%s cannot be closed", path);
    return most;
}

/* A NORM is one reduction. The routers are Qwen3-30B-A3B's and, with a narrower input, those of
 * Qwen3.5-35B-A3B and Qwen3-Next. */
static void test_norm_and_route(void **state)
{
    (void)state;
    const td_folds_scene routers[] = {{1, 1, 2048, .experts = 128, .picks = 8},
                                      {1, 1, 64, .experts = 256, .picks = 8},
                                      {1, 1, 64, .experts = 512, .picks = 10}};
    for (size_t i = 0; i < TD_COUNT(routers); i++) {
        play(TD_VARIANT_PORTABLE, td_play_folds, &routers[i]);
        assert_int_equal(barriers_of("td_norm"), 2);
        assert_int_equal(barriers_of("td_route"), 2);
    }
}

/* At an 8B model's width: two to stage the inputs, and three for the results. */
static void test_a_folded_norm_adds_none(void **state)
{
    (void)state;
    td_folds_scene scene = {1, 1, 4096, 256, 16, .format = td_format_by_name("Q4_K")};
    play(TD_VARIANT_GEMV, td_play_folds, &scene);
    assert_int_equal(barriers_of("td_norm"), -1);
    assert_int_equal(barriers_of("td_gemv"), 5);
}

/* Two of Qwen3.5-27B's heads, and their channels. */
static void test_recurrent_mixers(void **state)
{
    (void)state;
    static const uint32_t row_counts[] = {1, 16, 32};
    for (size_t i = 0; i < TD_COUNT(row_counts); i++) {
        td_recurrent_scene batch = {.runs = {{row_counts[i], TD_START_IN_PLACE}}};
        play(TD_VARIANT_PORTABLE, td_play_conv, &(td_conv_scene){512, 4, true, batch});
        assert_int_equal(barriers_of("td_conv"), 0);
        play(TD_VARIANT_PORTABLE, td_play_delta_rule,
             &(td_delta_scene){{1, 2, 128, 128, false}, batch});
        assert_int_equal(barriers_of("td_delta_rule"), 3 * TD_DIV_UP(row_counts[i], 4));
    }
}

int main(int argc, char **argv)
{
    if (getenv("TANDEM_TEST_CUDA_CARD")) {
        puts("Only the stand-in counts.");
        return 77;
    }
    if (close(mkstemp(path)) || setenv("STANDIN_TRAFFIC", path, 1))
        return 1;
    device_info = test_device(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_norm_and_route),
                                       cmocka_unit_test(test_a_folded_norm_adds_none),
                                       cmocka_unit_test(test_recurrent_mixers)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}

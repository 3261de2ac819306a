/* f16 on a driver that flushes its subnormals, as the harsh layer (tests/vulkan/) makes any do. */
#include "engine/backends.h"
#include "reference/scenes.h"
#include "support/test.h"
#include "vulkan/internal.h"

static td_verdict multiply_f16_weights(td_device_info info, bool heeds_the_driver)
{
    td_variant_isolate(&info, TD_VARIANT_PORTABLE);
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    ((td_vk_device *)dev)->adapter.may_flush_f16 &= heeds_the_driver;
    td_matmul_scene scene = {1, 1, {256}, 512, .formats = {td_format_by_name("F16")}};
    td_outcome outcome;
    td_fixture_try(dev, 1, td_play_matmul, &scene, &outcome);
    td_device_close(dev);
    return outcome.verdict;
}

static void test_subnormal_weights_survive(void **state)
{
    (void)state;
    td_device_info info;
    tandem_error why;
    if (td_device_choose("vulkan", &info, &why))
        test_skip_all(why.message);
    CHECK(strstr(info.driver, "(harsh)"), "XDG_CONFIG_DIRS must name the build's tests/");
    assert_int_equal(multiply_f16_weights(info, false), TD_VERDICT_WRONG);
    assert_int_equal(multiply_f16_weights(info, true), TD_VERDICT_RIGHT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_subnormal_weights_survive)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

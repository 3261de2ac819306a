#include "base/half.h"
#include "support/test.h"

/* IEEE 754's definition. */
static double value_of(uint32_t bits)
{
    int exponent = (int)(bits >> 10), fraction = (int)(bits & 1023);
    return exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
}

static void test_every_value_and_every_tie(void **state)
{
    (void)state;
    for (td_f16 bits = 0; bits < 0x7bff; bits++) {
        float value = (float)value_of(bits),
              tie = (float)((value_of(bits) + value_of(bits + 1U)) / 2);
        CHECK(td_f32_from_f16(bits) == value && td_f32_from_f16(bits | 0x8000) == -value, "%#x",
              bits);
        CHECK(td_f16_from_f32(value) == bits && td_f16_from_f32(-value) == (bits | 0x8000), "%#x",
              bits);
        CHECK(td_f16_from_f32(tie) == bits + bits % 2, "the tie above %#x", bits);
        CHECK(td_f16_from_f32(nextafterf(tie, 0)) == bits &&
                  td_f16_from_f32(nextafterf(tie, 1e9F)) == bits + 1,
              "beside the tie above %#x", bits);
    }
}

static void test_beyond_the_range(void **state)
{
    (void)state;
    assert_true(td_f32_from_f16(td_f16_from_f32(-68706)) == -65504);
    assert_true(td_f32_from_f16(td_f16_from_f32(INFINITY)) == 65504);
    assert_true(isnan(td_f32_from_f16(td_f16_from_f32(NAN))));
    assert_true(isinf(td_f32_from_f16(0x7c00)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_value_and_every_tie),
                                       cmocka_unit_test(test_beyond_the_range)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

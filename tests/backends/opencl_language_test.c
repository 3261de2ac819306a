/* What the OpenCL C specification says of the kernels' source, and compilers here do not enforce.
 */
#include <regex.h>

#include "engine/backends.h"
#include "opencl/internal.h"
#include "reference/scenes.h"
#include "support/test.h"

/* Its table of reserved types. */
#define RESERVED \
    "(quad(2|3|4|8|16)?|bool(2|3|4|8|16)|complex|imaginary|(float|double)[0-9]+x[0-9]+)"

/* As a declaration or a parameter has it, after a type. Comments have no such phrases. */
#define DECLARED "(uint|int|bool|float)[0-9]* " RESERVED "( =|[,;)[])"

static void test_a_reserved_name_is_renamed(void **state)
{
    (void)state;
    regex_t declared;
    assert_int_equal(regcomp(&declared, DECLARED, REG_EXTENDED), 0);
    size_t seen = 0;
    for (const td_blob *source = td_cl_sources; source->name; source++) {
        regmatch_t found[3];
        for (const char *at = source->start; !regexec(&declared, at, TD_COUNT(found), found, 0);
             at += found[0].rm_eo) {
            char renaming[64];
            snprintf(renaming, sizeof(renaming), "#define %.*s ",
                     (int)(found[2].rm_eo - found[2].rm_so), at + found[2].rm_so);
            CHECK(strstr(source->start, renaming), "%s lacks %s", source->name, renaming);
            seen++;
        }
    }
    regfree(&declared);
    assert_true(seen > 0);
}

static td_cl real;
static char options[1024];

static cl_int with_dot_product(cl_device_id device, cl_device_info name, size_t size, void *value,
                               size_t *used)
{
    if (name != CL_DEVICE_EXTENSIONS)
        return real.GetDeviceInfo(device, name, size, value, used);
    snprintf(value, size, "cl_khr_icd cl_khr_integer_dot_product");
    return CL_SUCCESS;
}

static cl_int noting_options(cl_program program, cl_uint count, const cl_device_id *devices,
                             const char *given, void (*notify)(cl_program, void *), void *user)
{
    snprintf(options, sizeof(options), "%s", given);
    return real.BuildProgram(program, count, devices, given, notify, user);
}

static void test_the_packed_dot_product_gets_the_language_that_shows_it(void **state)
{
    (void)state;
    td_device_info info;
    tandem_error why;
    if (td_device_choose("opencl", &info, &why))
        test_skip_all(why.message);
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_cl_device *gpu = (td_cl_device *)dev;
    real = gpu->cl;
    gpu->cl.GetDeviceInfo = with_dot_product;
    gpu->cl.BuildProgram = noting_options;
    CHECK_OK(td_cl_find_adapter(&gpu->cl, info.index, &gpu->adapter, &err));

    td_elementwise_scene scene = {{TD_FUNCTION_SILU, TD_UPDATE_MULTIPLY, 8, .scale = 1},
                                  .count = 1};
    td_outcome outcome;
    td_fixture_try(dev, 1, td_play_elementwise, &scene, &outcome);
    CHECK(!outcome.verdict, "%s", outcome.why.message);
    CHECK(strstr(options, "-cl-std=CL3.0"), "%s", options);
    td_device_close(dev);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reserved_name_is_renamed),
        cmocka_unit_test(test_the_packed_dot_product_gets_the_language_that_shows_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

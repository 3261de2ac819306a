/* The checks that device.c makes above every backend. `tandem conform` tests the ops themselves. */
#include "engine/backends.h"
#include "support/test.h"

#define ROW_BYTES 48U

static td_device *dev;
static td_buffer *buffer;

static int open_device(void **state)
{
    (void)state;
    td_device_info info = td_cpu_info();
    CHECK_OK(td_device_open(&info, &dev, &err));
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_DEVICE, 4096, &buffer, &err));
    return 0;
}

static int close_device(void **state)
{
    (void)state;
    td_buffer_destroy(buffer);
    td_device_close(dev);
    return 0;
}

static void test_bad_ops_are_refused(void **state)
{
    (void)state;
    td_op good = {TD_OP_NORM,
                  .table = {buffer, 0, 8},
                  .max_rows = 2,
                  .in = {{buffer, 256, 2 * ROW_BYTES}, ROW_BYTES / 4},
                  .out = {{buffer, 512, 2 * ROW_BYTES}, ROW_BYTES / 4},
                  .norm = {.weight = {buffer, 768, 32}, .width = 8}};
    td_program *program;
    CHECK_OK(td_program_create(dev, &good, 1, &program, &err));
    td_program_destroy(dev, program);

    td_op ops[] = {good, good, good, good, good, good};
    ops[0].max_rows = 3;
    ops[1].out.span.offset += 4;
    ops[2].norm.weight.buffer = NULL;
    ops[3].in.stride = 6;
    ops[4].list = 1;
    ops[5].out.span.size = 1 << 20;
    const char *const faults[] = {"NORM: in is too small",       "out is not aligned",
                                  "the weight is missing",       "in has a bad stride",
                                  "the step table is too small", "out overruns its buffer"};
    for (size_t i = 0; i < TD_COUNT(ops); i++) {
        tandem_error err;
        assert_int_equal(td_program_create(dev, &ops[i], 1, &program, &err), TANDEM_E_INVALID);
        CHECK(strstr(err.message, faults[i]), "%s", err.message);
    }
}

static void test_bad_tickets_and_copies_are_refused(void **state)
{
    (void)state;
    td_ticket ticket, unissued = {1, TD_QUEUE_COMPUTE};
    td_copy overrun = {buffer, buffer, 8, 0, buffer->size};
    assert_int_equal(td_device_wait(dev, unissued, 0, NULL), TANDEM_E_INVALID);
    assert_int_equal(
        td_device_copy(dev, TD_QUEUE_COMPUTE, &overrun, 1, (td_ticket){0}, &ticket, NULL),
        TANDEM_E_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_ops_are_refused),
        cmocka_unit_test(test_bad_tickets_and_copies_are_refused),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}

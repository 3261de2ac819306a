#include "support/failures.h"

#include "engine/backends.h"
#include "support/test.h"

/* An empty list of rows is moved. */
static tandem_status use(td_device *dev, td_buffer **buffer, td_program **program,
                         tandem_error *err)
{
    TD_TRY(td_buffer_create(dev, TD_MEMORY_UPLOAD, 3 * TD_SPAN_ALIGN, buffer, err));
    memset((*buffer)->mapped, 0, 3 * TD_SPAN_ALIGN);
    td_op op = {TD_OP_MOVE_ROWS,
                {*buffer, 0, 8},
                .max_rows = 1,
                .in = {{*buffer, TD_SPAN_ALIGN, 16}, 4},
                .out = {{*buffer, 2 * TD_SPAN_ALIGN, 16}, 4},
                .move = {4}};
    td_ticket ticket;
    TD_TRY(td_program_create(dev, &op, 1, program, err));
    TD_TRY(td_device_run(dev, *program, (td_ticket){0}, &ticket, err));
    return td_device_wait(dev, ticket, UINT64_MAX, err);
}

static tandem_status use_with(td_device *dev, const driver_failure *failure, tandem_error *err)
{
    td_symbol real, *place = (td_symbol *)((char *)dev + failure->offset);
    real = *place;
    *place = failure->replacement ? failure->replacement : real;
    td_buffer *buffer = NULL;
    td_program *program = NULL;
    tandem_status status = use(dev, &buffer, &program, err);
    *place = real;
    td_device_drain(dev);
    td_program_destroy(dev, program);
    td_buffer_destroy(buffer);
    return status;
}

void expect_failures(const char *device, const driver_failure *failures, size_t count)
{
    td_device_info info;
    tandem_error why;
    if (td_device_choose(device, &info, &why))
        test_skip_all(why.message);
    for (const driver_failure *failure = failures; failure < failures + count; failure++) {
        td_device *dev;
        CHECK_OK(td_device_open(&info, &dev, &err));
        CHECK(use_with(dev, failure, &why) == failure->status && why.status == failure->status,
              "%s", failure->message);
        CHECK(strstr(why.message, td_device_id_of(&info).text) == why.message &&
                  strstr(why.message, failure->message),
              "%s", why.message);
        tandem_status again = use_with(dev, &(driver_failure){.offset = failure->offset}, &why);
        CHECK(again == (failure->status == TANDEM_E_DEVICE_LOST ? failure->status : TANDEM_OK),
              "after %s: %s", failure->message, why.message);
        td_device_close(dev);
    }
}

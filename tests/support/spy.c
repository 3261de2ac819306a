#include "support/spy.h"

spy_state spy;
static td_backend real, spying;
static const td_buffer *owned[256];

static tandem_status count_call(tandem_error *err)
{
    return ++spy.calls == spy.fail_at ? td_fail(err, spy.failure, "a planted fault") : TANDEM_OK;
}

static tandem_status spy_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                       td_buffer **out, tandem_error *err)
{
    spy.creations++;
    TD_TRY(count_call(err));
    TD_TRY(real.buffer_create(dev, kind, bytes, borrow, out, err));
    for (size_t i = 0; !borrow && i < TD_COUNT(owned); i++) {
        if (!owned[i]) {
            owned[i] = *out;
            spy.held_bytes += bytes;
            break;
        }
    }
    return TANDEM_OK;
}

static void spy_buffer_destroy(td_device *dev, td_buffer *buffer)
{
    for (size_t i = 0; i < TD_COUNT(owned); i++) {
        spy.held_bytes -= owned[i] == buffer ? buffer->size : 0;
        owned[i] = owned[i] == buffer ? NULL : owned[i];
    }
    real.buffer_destroy(dev, buffer);
}

static tandem_status spy_program_create(td_device *dev, const td_op *ops, size_t count,
                                        td_program **out, tandem_error *err)
{
    spy.creations++;
    TD_TRY(count_call(err));
    return real.program_create(dev, ops, count, out, err);
}

static tandem_status spy_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                             tandem_error *err)
{
    spy.submissions++;
    TD_TRY(count_call(err));
    return real.run(dev, program, after, ticket, err);
}

static tandem_status spy_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                              td_ticket ticket, tandem_error *err)
{
    spy.submissions++;
    TD_TRY(count_call(err));
    for (size_t i = 0; ticket.queue == TD_QUEUE_TRANSFER && i < count; i++)
        spy.transferred_bytes += copies[i].size;
    return real.copy(dev, copies, count, after, ticket, err);
}

/* A planted fault comes after the real wait: a device that is lost has stopped working. */
static tandem_status spy_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                              uint64_t *busy_ns, tandem_error *err)
{
    TD_TRY(real.wait(dev, ticket, timeout_ns, busy_ns, err));
    if (timeout_ns == 0 || !err)
        return TANDEM_OK;
    spy.blocking_waits++;
    spy.queued_behind_waits += ticket.serial < dev->issued[ticket.queue];
    return count_call(err);
}

td_device_info spy_on(td_device_info info)
{
    spy = (spy_state){0};
    spying = real = *info.backend;
    spying.buffer_create = spy_buffer_create;
    spying.buffer_destroy = spy_buffer_destroy;
    spying.program_create = spy_program_create;
    spying.run = spy_run;
    spying.copy = spy_copy;
    spying.wait = spy_wait;
    info.backend = &spying;
    info.variants |= info.kind == TD_DEVICE_CPU ? TD_VARIANT_BIT(TD_VARIANT_DIRECT) : 0;
    info.kind = TD_DEVICE_DISCRETE;
    return info;
}

#include "device/device.h"

#include <stdio.h>
#include <string.h>

#include "device/check.h"

td_device_id td_device_id_of(const td_device_info *info)
{
    td_device_id id;
    if (info->kind == TD_DEVICE_CPU)
        snprintf(id.text, sizeof(id.text), "%s", info->backend->name);
    else
        snprintf(id.text, sizeof(id.text), "%s:%" PRIu32, info->backend->name, info->index);
    return id;
}

/* Every backend result passes through here. */
static tandem_status result(td_device *dev, tandem_status status, tandem_error *err)
{
    dev->lost |= status == TANDEM_E_DEVICE_LOST;
    if (!status || !err)
        return status;
    td_device_id id = td_device_id_of(&dev->info);
    if (strncmp(err->message, id.text, strlen(id.text)) != 0) /* a backend may call back here */
        td_error_prefix(err, "%s", id.text);
    return status;
}

static tandem_status check_usable(td_device *dev, td_ticket ticket, tandem_error *err)
{
    if (dev->lost)
        return result(dev, td_fail(err, TANDEM_E_DEVICE_LOST, "the device was lost"), err);
    if (ticket.serial > dev->issued[ticket.queue])
        return result(dev, td_fail(err, TANDEM_E_INVALID, "the ticket was never issued"), err);
    return TANDEM_OK;
}

tandem_status td_device_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    *out = NULL;
    tandem_status status = info->backend->open(info, out, err);
    if (status)
        return td_context(err, status, "%s", td_device_id_of(info).text);
    **out = (td_device){.info = *info};
    return TANDEM_OK;
}

void td_device_close(td_device *dev)
{
    td_device_drain(dev);
    if (dev && !dev->is_hung)
        dev->info.backend->close(dev);
}

static tandem_status create_buffer(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                   td_buffer **out, tandem_error *err)
{
    if (bytes == 0 || bytes > dev->info.max_buffer_bytes)
        return td_fail(err, TANDEM_E_NO_MEMORY, "cannot make a buffer of %s; the limit is %s",
                       td_size(bytes).text, td_size(dev->info.max_buffer_bytes).text);
    TD_TRY(dev->info.backend->buffer_create(dev, kind, bytes, borrow, out, err));
    (*out)->device = dev;
    (*out)->size = bytes;
    return TANDEM_OK;
}

tandem_status td_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, td_buffer **out,
                               tandem_error *err)
{
    *out = NULL;
    TD_TRY(check_usable(dev, (td_ticket){0}, err));
    return result(dev, create_buffer(dev, kind, bytes, NULL, out, err), err);
}

tandem_status td_buffer_borrow(td_device *cpu, td_span span, td_buffer **out, tandem_error *err)
{
    *out = NULL;
    if (cpu->info.kind != TD_DEVICE_CPU || !span.buffer->mapped)
        return td_fail(err, TANDEM_E_INVALID, "only the CPU borrows, and only mapped memory");
    void *memory = td_span_mapped(span);
    return result(cpu, create_buffer(cpu, TD_MEMORY_DEVICE, span.size, memory, out, err), err);
}

void td_buffer_destroy(td_buffer *buffer)
{
    while (buffer && !buffer->device->is_hung) {
        td_buffer *shadow = buffer->shadow;
        buffer->device->info.backend->buffer_destroy(buffer->device, buffer);
        buffer = shadow;
    }
}

tandem_status td_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                tandem_error *err)
{
    *out = NULL;
    TD_TRY(check_usable(dev, (td_ticket){0}, err));
    for (size_t i = 0; i < count; i++)
        TD_TRY(result(dev, td_check_op(dev, &ops[i], err), err));
    return result(dev, dev->info.backend->program_create(dev, ops, count, out, err), err);
}

void td_program_destroy(td_device *dev, td_program *program)
{
    if (program && !dev->is_hung)
        dev->info.backend->program_destroy(dev, program);
}

tandem_status td_device_run(td_device *dev, td_program *program, td_ticket after, td_ticket *out,
                            tandem_error *err)
{
    TD_TRY(check_usable(dev, after, err));
    td_ticket ticket = {dev->issued[TD_QUEUE_COMPUTE] + 1, TD_QUEUE_COMPUTE};
    TD_TRY(result(dev, dev->info.backend->run(dev, program, after, ticket, err), err));
    dev->issued[TD_QUEUE_COMPUTE]++;
    *out = ticket;
    return TANDEM_OK;
}

tandem_status td_device_copy(td_device *dev, td_queue queue, const td_copy *copies, size_t count,
                             td_ticket after, td_ticket *out, tandem_error *err)
{
    TD_TRY(check_usable(dev, after, err));
    for (size_t i = 0; i < count; i++)
        TD_TRY(result(dev, td_check_copy(dev, &copies[i], err), err));
    td_ticket ticket = {dev->issued[queue] + 1, queue};
    TD_TRY(result(dev, dev->info.backend->copy(dev, copies, count, after, ticket, err), err));
    dev->issued[queue]++;
    *out = ticket;
    return TANDEM_OK;
}

static tandem_status wait_within_limit(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                                       uint64_t *busy_ns, tandem_error *err)
{
    uint64_t limit_ns = dev->wait_limit_ns;
    if (!limit_ns || timeout_ns <= limit_ns)
        return dev->info.backend->wait(dev, ticket, timeout_ns, busy_ns, err);
    tandem_status status = dev->info.backend->wait(dev, ticket, limit_ns, busy_ns, err);
    if (status != TANDEM_E_TIMEOUT)
        return status;
    dev->is_hung = dev->lost = true;
    return td_fail(err, TANDEM_E_DEVICE_LOST, "the device has hung: its work did not end in %g s",
                   (double)limit_ns / 1e9);
}

tandem_status td_device_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                             tandem_error *err)
{
    return td_device_wait_timed(dev, ticket, timeout_ns, NULL, err);
}

tandem_status td_device_wait_timed(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                                   uint64_t *busy_ns, tandem_error *err)
{
    if (busy_ns)
        *busy_ns = 0;
    TD_TRY(check_usable(dev, ticket, err));
    if (ticket.serial == 0)
        return TANDEM_OK;
    return result(dev, wait_within_limit(dev, ticket, timeout_ns, busy_ns, err), err);
}

td_ticket td_device_latest(const td_device *dev, td_queue queue)
{
    return (td_ticket){dev->issued[queue], queue};
}

/* Asks the backend even about a lost device, which may still be touching memory. */
void td_device_drain(td_device *dev)
{
    for (td_queue queue = TD_QUEUE_COMPUTE; dev && queue <= TD_QUEUE_TRANSFER; queue++) {
        if (dev->issued[queue] && !dev->is_hung)
            wait_within_limit(dev, td_device_latest(dev, queue), UINT64_MAX, NULL, NULL);
    }
}

/* The checking front end over every backend; backend.h has each call's contract.
 * Errors name the device. Destroy calls take NULL, and need the device to be done with
 * the object. */
#ifndef TD_DEVICE_DEVICE_H
#define TD_DEVICE_DEVICE_H

#include "device/backend.h"

/* What a user types to choose the device: "cpu", "vulkan:0". */
typedef struct td_device_id {
    char text[32];
} td_device_id;

td_device_id td_device_id_of(const td_device_info *info);

tandem_status td_device_open(const td_device_info *info, td_device **out, tandem_error *err);
void td_device_close(td_device *dev);

tandem_status td_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, td_buffer **out,
                               tandem_error *err);

/* Shows the CPU device a span of another device's upload or readback memory. */
tandem_status td_buffer_borrow(td_device *cpu, td_span span, td_buffer **out, tandem_error *err);
void td_buffer_destroy(td_buffer *buffer);

static inline void *td_span_mapped(td_span span)
{
    return (char *)span.buffer->mapped + span.offset;
}

tandem_status td_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                tandem_error *err);
void td_program_destroy(td_device *dev, td_program *program);

tandem_status td_device_run(td_device *dev, td_program *program, td_ticket after, td_ticket *out,
                            tandem_error *err);
tandem_status td_device_copy(td_device *dev, td_queue queue, const td_copy *copies, size_t count,
                             td_ticket after, td_ticket *out, tandem_error *err);

/* TANDEM_E_TIMEOUT if the work is not complete in time. */
tandem_status td_device_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                             tandem_error *err);

/* The same, and gives the device's time on that submission. That is 0 if it was not measured: for
 * a GPU's copies, for a program that has been run again since, or TD_TIMED_RUNS runs later. */
tandem_status td_device_wait_timed(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                                   uint64_t *busy_ns, tandem_error *err);

/* The ticket of all that a queue has been given so far. */
td_ticket td_device_latest(const td_device *dev, td_queue queue);

/* Waits until the device is idle or lost. Takes NULL. */
void td_device_drain(td_device *dev);

#endif

#include "diagnostics/simulate/hollow.h"

#include "base/alloc.h"
#include "diagnostics/simulate/random.h"
#include "os/pages.h"

static size_t list(td_device_info *infos, size_t capacity, tandem_error *why_none)
{
    (void)why_none;
    if (capacity)
        *infos = sim_hollow_device();
    return capacity > 0;
}

static tandem_status open_device(const td_device_info *info, td_device **out, tandem_error *err)
{
    (void)info;
    *out = td_zalloc(sizeof(**out));
    return *out ? TANDEM_OK : td_fail_no_memory(err);
}

static void close_device(td_device *dev)
{
    td_free(dev);
}

static tandem_status buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                   td_buffer **out, tandem_error *err)
{
    (void)dev, (void)borrow;
    td_buffer *buffer = td_zalloc(sizeof(*buffer));
    bool is_mapped = kind == TD_MEMORY_UPLOAD || kind == TD_MEMORY_READBACK;
    if (!buffer || (is_mapped && !(buffer->mapped = td_pages_map(bytes, false)))) {
        td_free(buffer);
        return td_fail_no_memory(err);
    }
    *out = buffer;
    return TANDEM_OK;
}

static void buffer_destroy(td_device *dev, td_buffer *buffer)
{
    (void)dev;
    if (buffer->mapped)
        td_pages_unmap(buffer->mapped, buffer->size);
    td_free(buffer);
}

static tandem_status program_create(td_device *dev, const td_op *ops, size_t count,
                                    td_program **out, tandem_error *err)
{
    (void)dev, (void)ops, (void)count;
    *out = td_zalloc(1);
    return *out ? TANDEM_OK : td_fail_no_memory(err);
}

static void program_destroy(td_device *dev, td_program *program)
{
    (void)dev;
    td_free(program);
}

static tandem_status run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                         tandem_error *err)
{
    (void)dev, (void)program, (void)after, (void)ticket, (void)err;
    return TANDEM_OK;
}

static tandem_status copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                          td_ticket ticket, tandem_error *err)
{
    (void)dev, (void)after, (void)err;
    uint64_t random = td_mix_u64(ticket.serial);
    for (const td_copy *c = copies; ticket.queue == TD_QUEUE_COMPUTE && c < copies + count; c++) {
        if (!c->to->mapped)
            continue;
        float *rows = (float *)((char *)c->to->mapped + c->to_offset);
        for (uint64_t i = 0; i < c->size / sizeof(float); i++)
            rows[i] = (float)sim_uniform(&random);
    }
    return TANDEM_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the backend's signature */
static tandem_status wait_for(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                              uint64_t *busy_ns, tandem_error *err)
{
    (void)dev, (void)ticket, (void)timeout_ns, (void)busy_ns, (void)err;
    return TANDEM_OK;
}

td_device_info sim_hollow_device(void)
{
    static const td_backend backend = {
        .name = "paced",
        .list = list,
        .open = open_device,
        .close = close_device,
        .buffer_create = buffer_create,
        .buffer_destroy = buffer_destroy,
        .program_create = program_create,
        .program_destroy = program_destroy,
        .run = run,
        .copy = copy,
        .wait = wait_for,
    };
    return (td_device_info){
        .backend = &backend,
        .kind = TD_DEVICE_DISCRETE,
        .name = "a device that only takes its time",
        .free_bytes = 1024 * TD_GIB,
        .max_buffer_bytes = 2 * TD_GIB,
        .max_binding_bytes = 2 * TD_GIB,
        .max_submission_macs = (uint64_t)1 << 40,
        .tile_rows = 16,
        .limits.compute_units = 128,
        .variants = TD_VARIANT_BIT(TD_VARIANT_DIRECT),
    };
}

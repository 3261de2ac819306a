/* A tenant is a backend in front of a backend. device.c checks the calls against the tenant, which
 * owns the buffers, so this file calls the real backend directly and keeps the context's tickets.
 */
#include "gpu/tenant.h"

#include "gpu/gpu.h"

/* An older ticket stands for the oldest of these, which is later and so is safe to wait for. */
#define KNOWN_TICKETS 1024U

typedef struct td_gpu_context {
    td_device *device;
    uint32_t tenants;
} td_gpu_context;

typedef struct tenant {
    td_device base;
    td_backend calls; /* under the real backend's name */
    const td_backend *real;
    td_shared_gpu *shared;
    td_gpu_context *context;
    uint32_t depth; /* of calls: a backend may make a buffer while it makes a program */
    uint64_t serials[2][KNOWN_TICKETS]; /* the context's, by queue and by the tenant's serial */
} tenant;

static td_device *enter(tenant *t)
{
    if (t->depth++ == 0)
        td_monitor_lock(&t->shared->monitor);
    return t->context->device;
}

static tandem_status leave(tenant *t, tandem_status status)
{
    t->context->device->lost |= status == TANDEM_E_DEVICE_LOST;
    if (--t->depth == 0)
        td_monitor_unlock(&t->shared->monitor);
    return status;
}

/* Another tenant may have been the one to notice. */
static tandem_status check_alive(const td_device *gpu, tandem_error *err)
{
    return gpu->lost ? td_fail(err, TANDEM_E_DEVICE_LOST, "the device was lost") : TANDEM_OK;
}

static bool is_known(const tenant *t, td_ticket ticket)
{
    return t->base.issued[ticket.queue] - ticket.serial < KNOWN_TICKETS;
}

static td_ticket context_ticket(const tenant *t, td_ticket ticket)
{
    if (ticket.serial == 0)
        return ticket;
    if (!is_known(t, ticket))
        ticket.serial = t->base.issued[ticket.queue] - KNOWN_TICKETS + 1;
    return (td_ticket){t->serials[ticket.queue][ticket.serial % KNOWN_TICKETS], ticket.queue};
}

static tandem_status tenant_buffer_create(td_device *dev, td_memory kind, uint64_t bytes,
                                          void *borrow, td_buffer **out, tandem_error *err)
{
    tenant *t = (tenant *)dev;
    td_device *gpu = enter(t);
    tandem_status status = check_alive(gpu, err);
    return leave(t, status ? status : t->real->buffer_create(gpu, kind, bytes, borrow, out, err));
}

static void tenant_buffer_destroy(td_device *dev, td_buffer *buffer)
{
    tenant *t = (tenant *)dev;
    t->real->buffer_destroy(enter(t), buffer);
    leave(t, TANDEM_OK);
}

/* Variants are tested and timed for one model's shapes, and matter only while ops are lowered. */
static tandem_status tenant_program_create(td_device *dev, const td_op *ops, size_t count,
                                           td_program **out, tandem_error *err)
{
    tenant *t = (tenant *)dev;
    td_device *gpu = enter(t);
    gpu->info.variants = dev->info.variants;
    gpu->info.tuning = dev->info.tuning;
    tandem_status status = check_alive(gpu, err);
    return leave(t, status ? status : t->real->program_create(gpu, ops, count, out, err));
}

static void tenant_program_destroy(td_device *dev, td_program *program)
{
    tenant *t = (tenant *)dev;
    t->real->program_destroy(enter(t), program);
    leave(t, TANDEM_OK);
}

/* Of a program, or with NULL of the copies. */
static tandem_status submit(tenant *t, td_program *program, const td_copy *copies, size_t count,
                            td_ticket after, td_ticket ticket, tandem_error *err)
{
    td_device *gpu = enter(t);
    td_ticket next = {gpu->issued[ticket.queue] + 1, ticket.queue};
    tandem_status status = check_alive(gpu, err);
    if (!status && program)
        status = t->real->run(gpu, program, context_ticket(t, after), next, err);
    else if (!status)
        status = t->real->copy(gpu, copies, count, context_ticket(t, after), next, err);
    if (!status) {
        gpu->issued[ticket.queue] = next.serial;
        t->serials[ticket.queue][ticket.serial % KNOWN_TICKETS] = next.serial;
    }
    return leave(t, status);
}

static tandem_status tenant_run(td_device *dev, td_program *program, td_ticket after,
                                td_ticket ticket, tandem_error *err)
{
    return submit((tenant *)dev, program, NULL, 0, after, ticket, err);
}

static tandem_status tenant_copy(td_device *dev, const td_copy *copies, size_t count,
                                 td_ticket after, td_ticket ticket, tandem_error *err)
{
    return submit((tenant *)dev, NULL, copies, count, after, ticket, err);
}

/* It polls, since waiting in the backend would keep the other tenants from submitting. */
static tandem_status tenant_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                                 uint64_t *busy_ns, tandem_error *err)
{
    tenant *t = (tenant *)dev;
    uint64_t began_ns = td_now_ns();
    tandem_status status;
    tandem_error why;
    do {
        td_device *gpu = enter(t);
        status = t->real->wait(gpu, context_ticket(t, ticket), 0,
                               is_known(t, ticket) ? busy_ns : NULL, &why);
        status = leave(t, status ? status : check_alive(gpu, &why));
    } while (status == TANDEM_E_TIMEOUT && td_gpu_pause(began_ns, timeout_ns));
    return status ? td_fail(err, status, "%s", why.message) : TANDEM_OK;
}

static void tenant_close(td_device *dev)
{
    tenant *t = (tenant *)dev;
    td_monitor_lock(&t->shared->monitor);
    if (--t->context->tenants == 0) {
        if (t->shared->current == t->context)
            t->shared->current = NULL;
        td_device_close(t->context->device);
        td_free(t->context);
    }
    td_monitor_unlock(&t->shared->monitor);
    td_free(t);
}

/* Called locked. The context gets the features of every variant that the GPU has, since a later
 * tenant may use one that the first does not. */
static tandem_status join_context(td_shared_gpu *shared, td_device_info info, td_gpu_context **out,
                                  tandem_error *err)
{
    if (!shared->current || shared->current->device->lost) {
        td_gpu_context *context = td_zalloc(sizeof(*context));
        if (!context)
            return td_fail_no_memory(err);
        info.variants = TD_VARIANT_BIT(TD_VARIANTS) - 1;
        tandem_status status = td_device_open(&info, &context->device, err);
        if (status) {
            td_free(context);
            return status;
        }
        shared->current = context;
    }
    shared->current->tenants++;
    *out = shared->current;
    return TANDEM_OK;
}

tandem_status td_tenant_open(td_shared_gpu *shared, const td_device_info *info, td_device **out,
                             tandem_error *err)
{
    *out = NULL;
    tenant *t = td_zalloc(sizeof(*t));
    if (!t)
        return td_fail_no_memory(err);
    td_monitor_lock(&shared->monitor);
    tandem_status status = join_context(shared, *info, &t->context, err);
    td_monitor_unlock(&shared->monitor);
    if (status) {
        td_free(t);
        return status;
    }
    t->shared = shared;
    t->real = info->backend;
    t->calls = (td_backend){
        .name = t->real->name,
        .list = t->real->list,
        .open = t->real->open,
        .close = tenant_close,
        .buffer_create = tenant_buffer_create,
        .buffer_destroy = tenant_buffer_destroy,
        .program_create = tenant_program_create,
        .program_destroy = tenant_program_destroy,
        .run = tenant_run,
        .copy = tenant_copy,
        .wait = tenant_wait,
    };
    t->base.info = *info;
    t->base.info.backend = &t->calls;
    *out = &t->base;
    return TANDEM_OK;
}

void td_shared_gpu_init(td_shared_gpu *shared)
{
    td_monitor_init(&shared->monitor);
    shared->current = NULL;
}

void td_shared_gpu_destroy(td_shared_gpu *shared)
{
    td_monitor_destroy(&shared->monitor);
}

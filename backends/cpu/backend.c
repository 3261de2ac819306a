/* The compute queue's thread leads the team. The transfer queue's copies alone, so that pages move
 * even while the team is behind with attention. */
#include "cpu/backend.h"

#include <stdio.h>

#include "base/alloc.h"
#include "cpu/matmul.h"
#include "cpu/queue.h"
#include "cpu/task.h"
#include "os/host.h"
#include "os/pages.h"

#define NO_LIMIT ((uint64_t)1 << 46)

struct td_program {
    size_t count;
    td_op ops[];
};

typedef struct cpu_buffer {
    td_buffer base;
    size_t owned_bytes; /* 0 if borrowed */
} cpu_buffer;

typedef struct cpu_device {
    td_device base;
    td_isa isa;
    td_team *team;
    bool owns_team;
    td_reader reader; /* for the compute queue's thread */
    td_cpu_queue queues[2];
} cpu_device;

/* The ops that deal out their work otherwise than by rows. */
static void (*const own_runners[TD_OP_KINDS])(const td_task *) = {
    [TD_OP_MATMUL] = td_run_matmul,           [TD_OP_ATTENTION] = td_run_attention,
    [TD_OP_ELEMENTWISE] = td_run_elementwise, [TD_OP_CONV] = td_run_conv,
    [TD_OP_DELTA_RULE] = td_run_delta_rule,
};

static void run_op(cpu_device *cpu, const td_op *op)
{
    const uint32_t *table = td_span_mapped(op->table);
    td_task task = {
        .op = op,
        .table = table,
        .records = table + table[TD_LIST_AT((size_t)op->list)],
        .rows = TD_MIN(table[TD_LIST_COUNT(op->list)], op->max_rows),
        .team = cpu->team,
        .reader = &cpu->reader,
        .isa = cpu->isa,
    };
    if (task.rows == 0)
        return;
    if (own_runners[op->kind])
        own_runners[op->kind](&task);
    else
        td_run_rows(&task);
}

static void copy_item(const void *context, uint32_t item)
{
    const td_copy *copy = (const td_copy *)context + item;
    memcpy((char *)copy->to->mapped + copy->to_offset,
           (const char *)copy->from->mapped + copy->from_offset, copy->size);
}

static void run_work(void *context, const td_cpu_work *work, const td_copy *copies)
{
    cpu_device *cpu = context;
    if (work->ticket.queue == TD_QUEUE_TRANSFER) {
        for (uint32_t i = 0; i < work->copy_count; i++)
            copy_item(copies, i);
        return;
    }
    td_team_begin_turn(cpu->team);
    for (size_t i = 0; work->program && i < work->program->count; i++) {
        td_team_offer_turn(cpu->team);
        run_op(cpu, &work->program->ops[i]);
    }
    td_team_run(cpu->team, (uint32_t)work->copy_count, copy_item, copies);
    td_team_end_turn(cpu->team);
}

static td_cpu_queue *queue_of(td_device *dev, td_ticket ticket)
{
    return &((cpu_device *)dev)->queues[ticket.queue];
}

static tandem_status cpu_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                             tandem_error *err)
{
    td_cpu_work work = {ticket, after, .program = program};
    return td_cpu_queue_submit(queue_of(dev, ticket), work, NULL, err);
}

static tandem_status cpu_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                              td_ticket ticket, tandem_error *err)
{
    td_cpu_work work = {ticket, after, .copy_count = count};
    return td_cpu_queue_submit(queue_of(dev, ticket), work, copies, err);
}

static tandem_status cpu_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                              uint64_t *busy_ns, tandem_error *err)
{
    if (td_cpu_queue_wait(queue_of(dev, ticket), ticket.serial, timeout_ns, busy_ns))
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_TIMEOUT, "the work is not complete");
}

static size_t cpu_list(td_device_info *infos, size_t capacity, tandem_error *why_none)
{
    (void)why_none;
    if (capacity == 0)
        return 0;
    *infos = (td_device_info){
        .backend = &td_cpu_backend,
        .kind = TD_DEVICE_CPU,
        .free_bytes = td_host_memory_free("").free_bytes,
        .max_buffer_bytes = NO_LIMIT,
        .max_binding_bytes = NO_LIMIT,
        .tile_rows = TD_CPU_TILE_ROWS,
        .threads = td_team_default_size(),
        .isa = td_isa_detect(),
    };
    td_host_cpu_name(infos->name, sizeof(infos->name));
    snprintf(infos->driver, sizeof(infos->driver), "%s kernels", td_isa_name(infos->isa));
    return 1;
}

static void cpu_close(td_device *dev)
{
    cpu_device *cpu = (cpu_device *)dev;
    for (size_t i = 0; i < TD_COUNT(cpu->queues); i++)
        td_cpu_queue_destroy(&cpu->queues[i]);
    if (cpu->owns_team)
        td_team_destroy(cpu->team);
    td_free(cpu);
}

tandem_status td_cpu_open_with(const td_device_info *info, td_team *team, td_device **out,
                               tandem_error *err)
{
    if (!td_isa_limit_is_valid())
        return td_fail(err, TANDEM_E_INVALID,
                       TD_ISA_LIMIT
                       " must be a level of kernels, such as scalar or %s; or unset it",
                       td_isa_name(info->isa));
    cpu_device *cpu = td_zalloc(sizeof(*cpu));
    if (!cpu)
        return td_fail_no_memory(err);
    for (size_t i = 0; i < TD_COUNT(cpu->queues); i++)
        td_cpu_queue_init(&cpu->queues[i], &cpu->queues[1 - i], run_work, cpu);
    cpu->base.info = *info;
    cpu->isa = info->isa;
    cpu->team = team;
    *out = &cpu->base;
    return TANDEM_OK;
}

static tandem_status cpu_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    td_team *team;
    TD_TRY(td_team_create(info->threads, &team, err));
    tandem_status status = td_cpu_open_with(info, team, out, err);
    if (status)
        td_team_destroy(team);
    else
        ((cpu_device *)*out)->owns_team = true;
    return status;
}

static tandem_status cpu_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                       td_buffer **out, tandem_error *err)
{
    cpu_buffer *buffer = td_zalloc(sizeof(*buffer));
    if (!buffer)
        return td_fail_no_memory(err);
    buffer->owned_bytes = borrow ? 0 : bytes;
    buffer->base.mapped =
        borrow ? borrow
               : td_pages_map(bytes, kind == TD_MEMORY_WEIGHTS || kind == TD_MEMORY_DEVICE);
    if (!buffer->base.mapped) {
        td_free(buffer);
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "cannot map %s; set a lower " TD_PARAM(host_memory_bytes),
                       td_size(bytes).text);
    }
    td_topology_place(td_team_topology(((cpu_device *)dev)->team), buffer->base.mapped,
                      buffer->owned_bytes, kind != TD_MEMORY_WEIGHTS);
    *out = &buffer->base;
    return TANDEM_OK;
}

static void cpu_buffer_destroy(td_device *dev, td_buffer *base)
{
    (void)dev;
    cpu_buffer *buffer = (cpu_buffer *)base;
    if (buffer->owned_bytes)
        td_pages_unmap(base->mapped, buffer->owned_bytes);
    td_free(buffer);
}

static tandem_status cpu_program_create(td_device *dev, const td_op *ops, size_t count,
                                        td_program **out, tandem_error *err)
{
    (void)dev;
    td_program *program = td_zalloc(sizeof(*program) + count * sizeof(*ops));
    if (!program)
        return td_fail_no_memory(err);
    program->count = count;
    memcpy(program->ops, ops, count * sizeof(*ops));
    *out = program;
    return TANDEM_OK;
}

static void cpu_program_destroy(td_device *dev, td_program *program)
{
    (void)dev;
    td_free(program);
}

const td_backend td_cpu_backend = {
    .name = "cpu",
    .list = cpu_list,
    .open = cpu_open,
    .close = cpu_close,
    .buffer_create = cpu_buffer_create,
    .buffer_destroy = cpu_buffer_destroy,
    .program_create = cpu_program_create,
    .program_destroy = cpu_program_destroy,
    .run = cpu_run,
    .copy = cpu_copy,
    .wait = cpu_wait,
};

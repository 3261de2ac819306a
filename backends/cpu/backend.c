/* Both queues feed one line of submissions, which the team's leader works through in order. So a
 * ticket that a submission waits for, being already issued, is always complete in time. */
#include "cpu/backend.h"

#include <stdio.h>

#include "base/alloc.h"
#include "cpu/matmul.h"
#include "cpu/task.h"
#include "os/host.h"
#include "os/pages.h"
#include "os/thread.h"

#define MAX_PENDING 8U
#define NO_LIMIT ((uint64_t)1 << 46)

struct td_program {
    size_t count;
    td_op ops[];
};

typedef struct cpu_buffer {
    td_buffer base;
    size_t owned_bytes; /* 0 if borrowed */
} cpu_buffer;

typedef struct submission {
    const td_program *program; /* NULL: the copies */
    td_bytes copies;
    td_ticket ticket;
} submission;

typedef struct cpu_device {
    td_device base;
    td_isa isa;
    td_team *team;
    td_thread leader;

    td_monitor monitor; /* guards the rest */
    submission ring[MAX_PENDING];
    uint64_t submitted, finished;
    uint64_t completed[2]; /* serials, by queue */
    uint64_t busy_ns[2][TD_TIMED_RUNS];
    bool stopping;
} cpu_device;

static void run_op(const cpu_device *cpu, const td_op *op)
{
    const uint32_t *table = td_span_mapped(op->table);
    td_task task = {
        .op = op,
        .table = table,
        .records = table + table[TD_LIST_AT((size_t)op->list)],
        .rows = TD_MIN(table[TD_LIST_COUNT(op->list)], op->max_rows),
        .team = cpu->team,
        .isa = cpu->isa,
    };
    if (task.rows == 0)
        return;
    if (op->kind == TD_OP_MATMUL)
        td_run_matmul(&task);
    else if (op->kind == TD_OP_ATTENTION)
        td_run_attention(&task);
    else
        td_run_rows(&task);
}

static void copy_item(const void *context, uint32_t item)
{
    const td_copy *copy = (const td_copy *)context + item;
    memcpy((char *)copy->to->mapped + copy->to_offset,
           (const char *)copy->from->mapped + copy->from_offset, copy->size);
}

static void *lead(void *argument)
{
    cpu_device *cpu = argument;
    td_monitor_lock(&cpu->monitor);
    while (!cpu->stopping) {
        if (cpu->finished == cpu->submitted) {
            td_monitor_wait(&cpu->monitor, TD_FOREVER);
            continue;
        }
        const submission *work = &cpu->ring[cpu->finished % MAX_PENDING];
        td_monitor_unlock(&cpu->monitor);
        uint64_t start = td_now_ns();
        for (size_t i = 0; work->program && i < work->program->count; i++)
            run_op(cpu, &work->program->ops[i]);
        td_team_run(cpu->team, (uint32_t)(work->copies.size / sizeof(td_copy)), copy_item,
                    work->copies.data);

        td_monitor_lock(&cpu->monitor);
        cpu->completed[work->ticket.queue] = work->ticket.serial;
        cpu->busy_ns[work->ticket.queue][work->ticket.serial % TD_TIMED_RUNS] = td_now_ns() - start;
        cpu->finished++;
        td_monitor_wake_all(&cpu->monitor);
    }
    td_monitor_unlock(&cpu->monitor);
    return NULL;
}

static tandem_status submit(cpu_device *cpu, const td_program *program, const td_copy *copies,
                            size_t count, td_ticket ticket, tandem_error *err)
{
    td_monitor_lock(&cpu->monitor);
    while (cpu->submitted - cpu->finished == MAX_PENDING)
        td_monitor_wait(&cpu->monitor, TD_FOREVER);

    submission *work = &cpu->ring[cpu->submitted % MAX_PENDING];
    work->program = program;
    work->ticket = ticket;
    work->copies.size = 0;
    bool stored = count == 0 || td_bytes_append(&work->copies, copies, count * sizeof(*copies));
    cpu->submitted += stored;
    td_monitor_unlock(&cpu->monitor);
    td_monitor_wake_all(&cpu->monitor);
    return stored ? TANDEM_OK : td_fail_no_memory(err);
}

static tandem_status cpu_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                             tandem_error *err)
{
    (void)after;
    return submit((cpu_device *)dev, program, NULL, 0, ticket, err);
}

static tandem_status cpu_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                              td_ticket ticket, tandem_error *err)
{
    (void)after;
    return submit((cpu_device *)dev, NULL, copies, count, ticket, err);
}

static tandem_status cpu_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                              uint64_t *busy_ns, tandem_error *err)
{
    cpu_device *cpu = (cpu_device *)dev;
    uint64_t deadline = td_deadline_ns(timeout_ns);
    td_monitor_lock(&cpu->monitor);
    for (bool in_time = true; in_time && cpu->completed[ticket.queue] < ticket.serial;)
        in_time = td_monitor_wait(&cpu->monitor, deadline);
    bool complete = cpu->completed[ticket.queue] >= ticket.serial;
    if (complete && busy_ns && cpu->completed[ticket.queue] - ticket.serial < TD_TIMED_RUNS)
        *busy_ns = cpu->busy_ns[ticket.queue][ticket.serial % TD_TIMED_RUNS];
    td_monitor_unlock(&cpu->monitor);
    return complete ? TANDEM_OK : td_fail(err, TANDEM_E_TIMEOUT, "the work is not complete");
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
        .threads = td_host_cpu_count(""),
        .isa = td_isa_detect(),
    };
    td_host_cpu_name(infos->name, sizeof(infos->name));
    snprintf(infos->driver, sizeof(infos->driver), "%s kernels", td_isa_name(infos->isa));
    return 1;
}

static void cpu_close(td_device *dev)
{
    cpu_device *cpu = (cpu_device *)dev;
    td_monitor_lock(&cpu->monitor);
    cpu->stopping = true;
    td_monitor_wake_all(&cpu->monitor);
    td_monitor_unlock(&cpu->monitor);
    td_thread_join(&cpu->leader);

    td_team_destroy(cpu->team);
    for (size_t i = 0; i < MAX_PENDING; i++)
        td_bytes_free(&cpu->ring[i].copies);
    td_monitor_destroy(&cpu->monitor);
    td_free(cpu);
}

static tandem_status cpu_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    cpu_device *cpu = td_zalloc(sizeof(*cpu));
    if (!cpu)
        return td_fail_no_memory(err);
    td_monitor_init(&cpu->monitor);
    cpu->isa = info->isa;

    tandem_status status = td_team_create(info->threads, &cpu->team, err);
    if (!status)
        status = td_thread_start(&cpu->leader, lead, cpu, err);
    if (status) {
        cpu_close(&cpu->base);
        return status;
    }
    *out = &cpu->base;
    return TANDEM_OK;
}

static tandem_status cpu_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                       td_buffer **out, tandem_error *err)
{
    (void)dev;
    cpu_buffer *buffer = td_zalloc(sizeof(*buffer));
    if (!buffer)
        return td_fail_no_memory(err);
    buffer->owned_bytes = borrow ? 0 : bytes;
    buffer->base.mapped = borrow ? borrow : td_pages_map(bytes, kind == TD_MEMORY_WEIGHTS);
    if (!buffer->base.mapped) {
        td_free(buffer);
        return td_fail(err, TANDEM_E_NO_MEMORY, "cannot map %s; set a lower --host-memory",
                       td_size(bytes).text);
    }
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

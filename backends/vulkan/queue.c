/* Submitting and waiting. A ticket is a value of its queue's timeline semaphore. Without a family
 * for transfers both queues are one VkQueue, with a semaphore each. */
#include "vulkan/internal.h"

#define REGIONS_PER_COMMAND 64U

static tandem_status init_queue(td_vk_device *gpu, td_queue which, tandem_error *err)
{
    td_vk_queue *queue = &gpu->queues[which];
    gpu->vk.GetDeviceQueue(gpu->handle, gpu->adapter.families[which], 0, &queue->handle);

    VkSemaphoreTypeCreateInfo type = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
        .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE,
    };
    VkSemaphoreCreateInfo semaphore_info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
    VkSemaphore timeline;
    TD_TRY(
        TD_VK_CALL(&gpu->vk, err, CreateSemaphore, gpu->handle, &semaphore_info, NULL, &timeline));
    queue->timeline = timeline;

    VkCommandPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
        .queueFamilyIndex = gpu->adapter.families[which],
    };
    VkCommandPool pool;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateCommandPool, gpu->handle, &pool_info, NULL, &pool));
    queue->pool = pool;

    for (size_t i = 0; i < TD_VK_COPY_RING; i++)
        TD_TRY(td_vk_commands_create(gpu, which, &queue->copies[i], err));
    return TANDEM_OK;
}

tandem_status td_vk_queues_init(td_vk_device *gpu, tandem_error *err)
{
    TD_TRY(init_queue(gpu, TD_QUEUE_COMPUTE, err));
    return init_queue(gpu, TD_QUEUE_TRANSFER, err);
}

void td_vk_queues_destroy(td_vk_device *gpu)
{
    for (size_t i = 0; i < TD_COUNT(gpu->queues); i++) {
        gpu->vk.DestroyCommandPool(gpu->handle, gpu->queues[i].pool, NULL);
        gpu->vk.DestroySemaphore(gpu->handle, gpu->queues[i].timeline, NULL);
    }
}

tandem_status td_vk_commands_create(td_vk_device *gpu, td_queue queue, VkCommandBuffer *out,
                                    tandem_error *err)
{
    VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = gpu->queues[queue].pool,
        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
        .commandBufferCount = 1,
    };
    return TD_VK_CALL(&gpu->vk, err, AllocateCommandBuffers, gpu->handle, &info, out);
}

static void barrier(td_vk_device *gpu, VkCommandBuffer commands, VkPipelineStageFlags from,
                    VkAccessFlags written, VkPipelineStageFlags to, VkAccessFlags used)
{
    VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, written, used};
    gpu->vk.CmdPipelineBarrier(commands, from, to, 0, 1, &memory, 0, NULL, 0, NULL);
}

void td_vk_dispatch_barrier(td_vk_device *gpu, VkCommandBuffer commands, bool involves_copy)
{
    if (involves_copy)
        barrier(gpu, commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
                VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT);
    else
        barrier(gpu, commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

/* Submissions to one queue may overlap unless a barrier orders them. */
tandem_status td_vk_commands_begin(td_vk_device *gpu, VkCommandBuffer commands, tandem_error *err)
{
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    TD_TRY(TD_VK_CALL(&gpu->vk, err, BeginCommandBuffer, commands, &info));
    td_vk_dispatch_barrier(gpu, commands, true);
    return TANDEM_OK;
}

/* Waiting on a semaphore does not by itself make writes available to the host. */
tandem_status td_vk_commands_end(td_vk_device *gpu, VkCommandBuffer commands, tandem_error *err)
{
    barrier(gpu, commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
            VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    return TD_VK_CALL(&gpu->vk, err, EndCommandBuffer, commands);
}

static tandem_status submit(td_vk_device *gpu, VkCommandBuffer commands, td_ticket after,
                            td_ticket ticket, tandem_error *err)
{
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    uint32_t waits = after.serial && after.queue != ticket.queue;
    VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = waits,
        .pWaitSemaphoreValues = &after.serial,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &ticket.serial,
    };
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = &values,
        .waitSemaphoreCount = waits,
        .pWaitSemaphores = &gpu->queues[after.queue].timeline,
        .pWaitDstStageMask = &stages,
        .commandBufferCount = 1,
        .pCommandBuffers = &commands,
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &gpu->queues[ticket.queue].timeline,
    };
    return TD_VK_CALL(&gpu->vk, err, QueueSubmit, gpu->queues[ticket.queue].handle, 1, &info,
                      VK_NULL_HANDLE);
}

static tandem_status wait_for(td_vk_device *gpu, td_ticket ticket, uint64_t timeout_ns,
                              tandem_error *err)
{
    if (ticket.serial == 0)
        return TANDEM_OK;
    VkSemaphoreWaitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
        .semaphoreCount = 1,
        .pSemaphores = &gpu->queues[ticket.queue].timeline,
        .pValues = &ticket.serial,
    };
    return TD_VK_CALL(&gpu->vk, err, WaitSemaphores, gpu->handle, &info, timeout_ns);
}

static uint64_t time_of(td_vk_device *gpu, uint64_t serial)
{
    const td_program *program = gpu->recent[serial % TD_TIMED_RUNS];
    uint64_t ticks[2];
    if (!program || program->last_serial != serial || !program->timestamps ||
        gpu->vk.GetQueryPoolResults(gpu->handle, program->timestamps, 0, 2, sizeof(ticks), ticks,
                                    sizeof(ticks[0]), VK_QUERY_RESULT_64_BIT) != VK_SUCCESS)
        return 0;
    uint64_t elapsed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - gpu->adapter.timestamp_bits);
    return (uint64_t)((double)elapsed * gpu->adapter.timestamp_ns);
}

tandem_status td_vk_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns, uint64_t *busy_ns,
                         tandem_error *err)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    TD_TRY(wait_for(gpu, ticket, timeout_ns, err));
    if (busy_ns && ticket.queue == TD_QUEUE_COMPUTE)
        *busy_ns = time_of(gpu, ticket.serial);
    return td_vk_invalidate(gpu, err);
}

tandem_status td_vk_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                        tandem_error *err)
{
    /* A pending command buffer cannot be submitted again. The executor alternates between two
     * programs, so for it this wait is already over. */
    td_vk_device *gpu = (td_vk_device *)dev;
    TD_TRY(wait_for(gpu, (td_ticket){program->last_serial, TD_QUEUE_COMPUTE}, UINT64_MAX, err));
    TD_TRY(td_vk_note_run(gpu, program, ticket, err));
    TD_TRY(submit(gpu, program->commands, after, ticket, err));
    program->last_serial = ticket.serial;
    gpu->recent[ticket.serial % TD_TIMED_RUNS] = program;
    return TANDEM_OK;
}

/* Neighbours between the same two buffers go into one command. */
void td_vk_record_copies(td_vk_device *gpu, VkCommandBuffer commands, const td_copy *copies,
                         size_t count)
{
    for (const td_copy *first = copies, *end = copies + count; first < end;) {
        VkBufferCopy regions[REGIONS_PER_COMMAND];
        uint32_t used = 0;
        for (const td_copy *copy = first; copy < end && used < REGIONS_PER_COMMAND; copy++) {
            if (copy->from != first->from || copy->to != first->to)
                break;
            regions[used++] = (VkBufferCopy){copy->from_offset, copy->to_offset, copy->size};
        }
        gpu->vk.CmdCopyBuffer(commands, td_vk_handle(first->from), td_vk_handle(first->to), used,
                              regions);
        first += used;
    }
}

tandem_status td_vk_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                         td_ticket ticket, tandem_error *err)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    td_vk_queue *queue = &gpu->queues[ticket.queue];
    uint32_t turn = queue->next_copy++ % TD_VK_COPY_RING;
    TD_TRY(wait_for(gpu, (td_ticket){queue->copy_serials[turn], ticket.queue}, UINT64_MAX, err));

    TD_TRY(td_vk_commands_begin(gpu, queue->copies[turn], err));
    td_vk_record_copies(gpu, queue->copies[turn], copies, count);
    TD_TRY(td_vk_commands_end(gpu, queue->copies[turn], err));
    TD_TRY(td_vk_note_copies(gpu, copies, count, ticket, err));
    TD_TRY(submit(gpu, queue->copies[turn], after, ticket, err));
    queue->copy_serials[turn] = ticket.serial;
    return TANDEM_OK;
}

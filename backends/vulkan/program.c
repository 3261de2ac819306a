/* A program is a command buffer, recorded once, with a descriptor set for each dispatch. */
#include "vulkan/internal.h"

static tandem_status create_descriptor_pool(td_vk_device *gpu, td_program *program, uint32_t sets,
                                            tandem_error *err)
{
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, sets * TD_MAX_BINDINGS};
    VkDescriptorPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = sets,
        .poolSizeCount = 1,
        .pPoolSizes = &size,
    };
    VkDescriptorPool pool;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateDescriptorPool, gpu->handle, &info, NULL, &pool));
    program->descriptors = pool;
    return TANDEM_OK;
}

static tandem_status create_set(td_vk_device *gpu, td_program *program, const td_span *bindings,
                                VkDescriptorSet *out, tandem_error *err)
{
    VkDescriptorSetAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorPool = program->descriptors,
        .descriptorSetCount = 1,
        .pSetLayouts = &gpu->set_layout,
    };
    TD_TRY(TD_VK_CALL(&gpu->vk, err, AllocateDescriptorSets, gpu->handle, &info, out));

    VkDescriptorBufferInfo buffers[TD_MAX_BINDINGS];
    VkWriteDescriptorSet writes[TD_MAX_BINDINGS];
    uint32_t count = 0;
    for (; count < TD_MAX_BINDINGS && bindings[count].buffer; count++) {
        td_span span = bindings[count];
        buffers[count] =
            (VkDescriptorBufferInfo){td_vk_handle(span.buffer), span.offset, span.size};
        writes[count] = (VkWriteDescriptorSet){
            .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
            .dstSet = *out,
            .dstBinding = count,
            .descriptorCount = 1,
            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .pBufferInfo = &buffers[count],
        };
    }
    gpu->vk.UpdateDescriptorSets(gpu->handle, count, writes, 0, NULL);
    return TANDEM_OK;
}

static tandem_status record_dispatch(td_vk_device *gpu, td_program *program,
                                     const td_dispatch *dispatch, tandem_error *err)
{
    VkPipeline pipeline;
    VkDescriptorSet set;
    TD_TRY(td_vk_pipeline(gpu, &dispatch->form, &pipeline, err));
    TD_TRY(create_set(gpu, program, dispatch->buffers.bindings, &set, err));

    VkCommandBuffer commands = program->commands;
    gpu->vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    gpu->vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->pipeline_layout, 0,
                                  1, &set, 0, NULL);
    gpu->vk.CmdPushConstants(commands, gpu->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                             sizeof(dispatch->args), &dispatch->args);
    gpu->vk.CmdDispatch(commands, dispatch->grid[0], dispatch->grid[1], dispatch->grid[2]);
    return TANDEM_OK;
}

static tandem_status start_timing(td_vk_device *gpu, td_program *program, tandem_error *err)
{
    if (!gpu->adapter.timestamp_bits)
        return TANDEM_OK;
    VkQueryPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
        .queryType = VK_QUERY_TYPE_TIMESTAMP,
        .queryCount = 2,
    };
    VkQueryPool pool;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateQueryPool, gpu->handle, &info, NULL, &pool));
    program->timestamps = pool;
    gpu->vk.CmdResetQueryPool(program->commands, pool, 0, 2);
    gpu->vk.CmdWriteTimestamp(program->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, 0);
    return TANDEM_OK;
}

static tandem_status record(td_vk_device *gpu, td_program *program, td_dispatches dispatches,
                            tandem_error *err)
{
    uint32_t count = (uint32_t)dispatches.count;
    TD_TRY(create_descriptor_pool(gpu, program, TD_MAX(count, 1), err));
    TD_TRY(td_vk_commands_create(gpu, TD_QUEUE_COMPUTE, &program->commands, err));
    TD_TRY(td_vk_commands_begin(gpu, program->commands, err));
    TD_TRY(start_timing(gpu, program, err));
    for (uint32_t i = 0; i < count; i++) {
        const td_dispatch *dispatch = &dispatches.items[i];
        TD_TRY(td_vk_list_readback(program, dispatch, err));
        if (i > 0)
            td_vk_dispatch_barrier(gpu, program->commands,
                                   dispatch[-1].kind == TD_DISPATCH_COPY ||
                                       dispatch->kind == TD_DISPATCH_COPY);
        if (dispatch->kind == TD_DISPATCH_COPY)
            td_vk_record_copies(gpu, program->commands, &dispatch->copy, 1);
        else
            TD_TRY(record_dispatch(gpu, program, dispatch, err));
    }
    if (program->timestamps)
        gpu->vk.CmdWriteTimestamp(program->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                  program->timestamps, 1);
    return td_vk_commands_end(gpu, program->commands, err);
}

tandem_status td_vk_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                   tandem_error *err)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    td_program *program = td_zalloc(sizeof(*program));
    if (!program)
        return td_fail_no_memory(err);

    td_dispatches dispatches;
    tandem_status status = td_gpu_lower(&gpu->common, ops, count, &dispatches, err);
    if (!status)
        status = record(gpu, program, dispatches, err);
    td_free(dispatches.items);
    if (status) {
        td_vk_program_destroy(dev, program);
        return status;
    }
    *out = program;
    return TANDEM_OK;
}

void td_vk_program_destroy(td_device *dev, td_program *program)
{
    td_vk_device *gpu = (td_vk_device *)dev;
    if (program->commands)
        gpu->vk.FreeCommandBuffers(gpu->handle, gpu->queues[TD_QUEUE_COMPUTE].pool, 1,
                                   &program->commands);
    gpu->vk.DestroyDescriptorPool(gpu->handle, program->descriptors, NULL);
    gpu->vk.DestroyQueryPool(gpu->handle, program->timestamps, NULL);
    for (size_t i = 0; i < TD_TIMED_RUNS; i++)
        gpu->recent[i] = gpu->recent[i] == program ? NULL : gpu->recent[i];
    td_bytes_free(&program->readback);
    td_free(program);
}

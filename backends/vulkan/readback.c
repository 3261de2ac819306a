/* Readback memory that is cached but incoherent. The host sees what a submission wrote there only
 * once that has been invalidated, which takes time by the byte. So the spans that submissions write
 * are noted, and a wait invalidates those of the submissions that are complete. */
#include "vulkan/internal.h"

/* So that a warm step need not grow the list. */
#define USUAL_STALE_SPANS 1024U

typedef struct stale_span {
    td_span span;
    td_ticket writer;
} stale_span;

static const td_vk_buffer *buffer_of(td_span span)
{
    return (const td_vk_buffer *)span.buffer;
}

static tandem_status add_if_incoherent(td_bytes *spans, td_span span, tandem_error *err)
{
    if (buffer_of(span)->is_incoherent && !td_bytes_append(spans, &span, sizeof(span)))
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

static td_span target_of(const td_copy *copy)
{
    return (td_span){copy->to, copy->to_offset, copy->size};
}

tandem_status td_vk_list_readback(td_program *program, const td_dispatch *dispatch,
                                  tandem_error *err)
{
    if (dispatch->kind == TD_DISPATCH_COPY)
        return add_if_incoherent(&program->readback, target_of(&dispatch->copy), err);
    const td_kernel_traits *traits = td_kernel_traits_of(dispatch->form.kernel);
    for (uint32_t i = 0; i < traits->bindings; i++) {
        if (traits->written >> i & 1)
            TD_TRY(add_if_incoherent(&program->readback, dispatch->buffers.bindings[i], err));
    }
    return TANDEM_OK;
}

static tandem_status note(td_vk_device *gpu, td_span span, td_ticket writer, tandem_error *err)
{
    if (!gpu->stale.data && !td_bytes_reserve(&gpu->stale, USUAL_STALE_SPANS * sizeof(stale_span)))
        return td_fail_no_memory(err);
    stale_span noted = {span, writer};
    return td_bytes_append(&gpu->stale, &noted, sizeof(noted)) ? TANDEM_OK : td_fail_no_memory(err);
}

tandem_status td_vk_note_run(td_vk_device *gpu, const td_program *program, td_ticket ticket,
                             tandem_error *err)
{
    for (size_t i = 0; i < program->readback.size / sizeof(td_span); i++)
        TD_TRY(note(gpu, ((const td_span *)program->readback.data)[i], ticket, err));
    return TANDEM_OK;
}

tandem_status td_vk_note_copies(td_vk_device *gpu, const td_copy *copies, size_t count,
                                td_ticket ticket, tandem_error *err)
{
    for (const td_copy *copy = copies; copy < copies + count; copy++) {
        if (buffer_of(target_of(copy))->is_incoherent)
            TD_TRY(note(gpu, target_of(copy), ticket, err));
    }
    return TANDEM_OK;
}

/* A range must be whole atoms, or reach the end of its memory. */
static tandem_status invalidate(td_vk_device *gpu, td_span span, tandem_error *err)
{
    uint64_t atom = gpu->adapter.atom_bytes;
    uint64_t start = span.offset / atom * atom, end = TD_ROUND_UP(span.offset + span.size, atom);
    VkMappedMemoryRange range = {
        .sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
        .memory = buffer_of(span)->memory,
        .offset = start,
        .size = end < span.buffer->size ? end - start : VK_WHOLE_SIZE,
    };
    return TD_VK_CALL(&gpu->vk, err, InvalidateMappedMemoryRanges, gpu->handle, 1, &range);
}

/* Both queues are asked, since what was waited for may itself have waited for the other. */
tandem_status td_vk_invalidate(td_vk_device *gpu, tandem_error *err)
{
    if (gpu->stale.size == 0)
        return TANDEM_OK;
    uint64_t completed[TD_COUNT(gpu->queues)];
    for (size_t i = 0; i < TD_COUNT(completed); i++)
        TD_TRY(TD_VK_CALL(&gpu->vk, err, GetSemaphoreCounterValue, gpu->handle,
                          gpu->queues[i].timeline, &completed[i]));

    stale_span *all = (stale_span *)gpu->stale.data;
    size_t kept = 0;
    for (size_t i = 0; i < gpu->stale.size / sizeof(*all); i++) {
        if (all[i].writer.serial <= completed[all[i].writer.queue])
            TD_TRY(invalidate(gpu, all[i].span, err));
        else
            all[kept++] = all[i];
    }
    gpu->stale.size = kept * sizeof(*all);
    return TANDEM_OK;
}

void td_vk_forget_readback(td_vk_device *gpu, const td_buffer *buffer)
{
    stale_span *all = (stale_span *)gpu->stale.data;
    size_t kept = 0;
    for (size_t i = 0; i < gpu->stale.size / sizeof(*all); i++) {
        if (all[i].span.buffer != buffer)
            all[kept++] = all[i];
    }
    gpu->stale.size = kept * sizeof(*all);
}

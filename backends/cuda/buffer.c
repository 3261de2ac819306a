/* Buffers and copies. Upload and readback memory is pinned, and mapped for the kernels. */
#include "cuda/internal.h"

static tandem_status allocate(td_cu_device *gpu, td_cu_buffer *buffer, td_memory kind,
                              uint64_t bytes, tandem_error *err)
{
    CUdeviceptr address;
    if (kind == TD_MEMORY_UPLOAD || kind == TD_MEMORY_READBACK) {
        void *memory;
        TD_TRY(TD_CU_CALL(&gpu->cu, err, MemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
        buffer->base.mapped = memory;
        TD_TRY(TD_CU_CALL(&gpu->cu, err, MemHostGetDevicePointer, &address, memory, 0));
    } else {
        TD_TRY(TD_CU_CALL(&gpu->cu, err, MemAlloc, &address, bytes));
    }
    buffer->address = address;
    return TANDEM_OK;
}

tandem_status td_cu_buffer_create(td_cu_device *gpu, td_memory kind, uint64_t bytes,
                                  td_buffer **out, tandem_error *err)
{
    td_cu_buffer *buffer = td_zalloc(sizeof(*buffer));
    if (!buffer)
        return td_fail_no_memory(err);
    tandem_status status = allocate(gpu, buffer, kind, bytes, err);
    if (status) {
        td_cu_buffer_destroy(gpu, &buffer->base);
        return td_context(err, status, "allocating %s", td_size(bytes).text);
    }
    *out = &buffer->base;
    return TANDEM_OK;
}

void td_cu_buffer_destroy(td_cu_device *gpu, td_buffer *base)
{
    if (base->mapped)
        gpu->cu.MemFreeHost(base->mapped);
    else if (td_cu_address(base, 0))
        gpu->cu.MemFree(td_cu_address(base, 0));
    td_free(base);
}

/* With unified addressing the driver tells the direction from the addresses. */
tandem_status td_cu_enqueue_copy(td_cu_device *gpu, CUstream stream, const td_copy *copy,
                                 tandem_error *err)
{
    return TD_CU_CALL(&gpu->cu, err, MemcpyAsync, td_cu_address(copy->to, copy->to_offset),
                      td_cu_address(copy->from, copy->from_offset), copy->size, stream);
}

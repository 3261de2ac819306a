/* Buffers and copies. A kernel must not use a buffer while it is mapped, so upload and readback
 * memory is mapped once, for its pinned pages, which reads and writes then take as host memory. */
#include "opencl/internal.h"

static tandem_status allocate(td_cl_device *gpu, td_cl_buffer *buffer, td_memory kind,
                              uint64_t bytes, tandem_error *err)
{
    bool is_host = kind == TD_MEMORY_UPLOAD || kind == TD_MEMORY_READBACK;
    cl_command_queue queue = gpu->queues[TD_QUEUE_TRANSFER].handle;
    cl_mem_flags flags = CL_MEM_READ_WRITE | (is_host ? CL_MEM_ALLOC_HOST_PTR : 0);
    cl_int code;
    buffer->handle = gpu->cl.CreateBuffer(gpu->context, flags, bytes, NULL, &code);
    TD_TRY(td_cl_check(code, "clCreateBuffer", err));
    if (!is_host) /* Drivers allocate on first use, which is too late to learn that they cannot. */
        return TD_CL_CALL(&gpu->cl, err, EnqueueWriteBuffer, queue, buffer->handle, CL_TRUE, 0, 1,
                          "", 0, NULL, NULL);
    buffer->base.mapped = gpu->cl.EnqueueMapBuffer(
        queue, buffer->handle, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &code);
    return td_cl_check(code, "clEnqueueMapBuffer", err);
}

tandem_status td_cl_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                  td_buffer **out, tandem_error *err)
{
    (void)borrow;
    td_cl_buffer *buffer = td_zalloc(sizeof(*buffer));
    if (!buffer)
        return td_fail_no_memory(err);
    tandem_status status = allocate((td_cl_device *)dev, buffer, kind, bytes, err);
    if (status) {
        td_cl_buffer_destroy(dev, &buffer->base);
        return td_context(err, status, "allocating %s", td_size(bytes).text);
    }
    *out = &buffer->base;
    return TANDEM_OK;
}

void td_cl_buffer_destroy(td_device *dev, td_buffer *base)
{
    td_cl_device *gpu = (td_cl_device *)dev;
    cl_command_queue queue = gpu->queues[TD_QUEUE_TRANSFER].handle;
    if (base->mapped) {
        gpu->cl.EnqueueUnmapMemObject(queue, td_cl_handle(base), base->mapped, 0, NULL, NULL);
        gpu->cl.Finish(queue);
    }
    if (td_cl_handle(base))
        gpu->cl.ReleaseMemObject(td_cl_handle(base));
    td_free(base);
}

static tandem_status enqueue(td_cl_device *gpu, td_queue which, const td_copy *copy,
                             tandem_error *err)
{
    cl_command_queue queue = gpu->queues[which].handle;
    if (copy->from->mapped)
        return TD_CL_CALL(&gpu->cl, err, EnqueueWriteBuffer, queue, td_cl_handle(copy->to),
                          CL_FALSE, copy->to_offset, copy->size,
                          (char *)copy->from->mapped + copy->from_offset, 0, NULL, NULL);
    if (copy->to->mapped)
        return TD_CL_CALL(&gpu->cl, err, EnqueueReadBuffer, queue, td_cl_handle(copy->from),
                          CL_FALSE, copy->from_offset, copy->size,
                          (char *)copy->to->mapped + copy->to_offset, 0, NULL, NULL);
    return TD_CL_CALL(&gpu->cl, err, EnqueueCopyBuffer, queue, td_cl_handle(copy->from),
                      td_cl_handle(copy->to), copy->from_offset, copy->to_offset, copy->size, 0,
                      NULL, NULL);
}

tandem_status td_cl_enqueue_copy(td_cl_device *gpu, td_queue queue, const td_copy *copy,
                                 tandem_error *err)
{
    if (!copy->from->mapped || !copy->to->mapped)
        return enqueue(gpu, queue, copy, err);

    /* OpenCL cannot copy from host to host. It keeps a released buffer until its commands end. */
    cl_int code;
    td_cl_buffer via = {
        .handle = gpu->cl.CreateBuffer(gpu->context, CL_MEM_READ_WRITE, copy->size, NULL, &code)};
    TD_TRY(td_cl_check(code, "clCreateBuffer", err));
    td_copy there = {copy->from, &via.base, copy->from_offset, 0, copy->size};
    td_copy back = {&via.base, copy->to, 0, copy->to_offset, copy->size};
    tandem_status status = enqueue(gpu, queue, &there, err);
    if (!status)
        status = enqueue(gpu, queue, &back, err);
    gpu->cl.ReleaseMemObject(via.handle);
    return status;
}

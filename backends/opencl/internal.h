/* The objects that the OpenCL backend's files share. */
#ifndef TD_OPENCL_INTERNAL_H
#define TD_OPENCL_INTERNAL_H

#include "gpu/blob.h"
#include "gpu/dispatch.h"
#include "opencl/backend.h"
#include "opencl/loader.h"

extern const td_blob td_cl_sources[];

/* A usable device. */
typedef struct td_cl_adapter {
    cl_platform_id platform;
    cl_device_id handle;
    td_device_info info;
    bool needs_c_3; /* else kernels are built as OpenCL C 1.2 */
} td_cl_adapter;

/* The events of a submission: of its first command, if that is a kernel, and after its last. */
typedef struct td_cl_events {
    cl_event first, last;
    uint64_t serial;
} td_cl_events;

typedef struct td_cl_queue {
    cl_command_queue handle;
    td_cl_events recent[TD_TIMED_RUNS]; /* by serial; all older submissions are complete */
} td_cl_queue;

/* With upload and readback memory, `handle` only keeps the host's pages pinned. */
typedef struct td_cl_buffer {
    td_buffer base;
    cl_mem handle;
} td_cl_buffer;

typedef struct td_cl_device {
    td_gpu common;
    td_cl cl;
    td_cl_adapter adapter;
    cl_context context;
    td_cl_queue queues[2];
    void *blas; /* the library, once a program needs it */
} td_cl_device;

struct td_program {
    td_dispatches dispatches;
    cl_kernel *kernels; /* for each dispatch, with its arguments set */
};

static inline cl_mem td_cl_handle(const td_buffer *buffer)
{
    return ((const td_cl_buffer *)buffer)->handle;
}

/* adapter.c: fills in the index-th usable device, or says why there is none. */
tandem_status td_cl_find_adapter(const td_cl *cl, uint32_t index, td_cl_adapter *out,
                                 tandem_error *err);

/* blas.c: CLBlast. */
void td_cl_find_blas(td_device_info *info);
tandem_status td_cl_blas_open(td_cl_device *gpu, tandem_error *err);
void td_cl_blas_close(td_cl_device *gpu);
tandem_status td_cl_blas_enqueue(td_cl_device *gpu, const td_gemm *gemm, tandem_error *err);

/* buffer.c */
tandem_status td_cl_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                  td_buffer **out, tandem_error *err);
void td_cl_buffer_destroy(td_device *dev, td_buffer *base);
tandem_status td_cl_enqueue_copy(td_cl_device *gpu, td_queue queue, const td_copy *copy,
                                 tandem_error *err);

/* pipeline.c: builds a form into a cl_program, or loads it from the disk. */
td_compile_fn td_cl_compile;

/* PoCL 3.1 miscompiles what its optimiser makes of a barrier under a condition. */
bool td_cl_is_pocl(const td_device_info *info);

/* program.c */
tandem_status td_cl_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                   tandem_error *err);
void td_cl_program_destroy(td_device *dev, td_program *program);
tandem_status td_cl_enqueue_program(td_cl_device *gpu, const td_program *program, cl_event *first,
                                    tandem_error *err);

/* queue.c */
tandem_status td_cl_queues_init(td_cl_device *gpu, tandem_error *err);
void td_cl_queues_destroy(td_cl_device *gpu);
tandem_status td_cl_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                        tandem_error *err);
tandem_status td_cl_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                         td_ticket ticket, tandem_error *err);
tandem_status td_cl_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns, uint64_t *busy_ns,
                         tandem_error *err);

#endif

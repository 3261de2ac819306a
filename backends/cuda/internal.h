/* The objects that the CUDA backend's files share. Those that take a td_cu_device expect its
 * context to be current, which backend.c sees to. */
#ifndef TD_CUDA_INTERNAL_H
#define TD_CUDA_INTERNAL_H

#include "cuda/backend.h"
#include "cuda/loader.h"
#include "gpu/blob.h"
#include "gpu/dispatch.h"

/* A usable device. */
typedef struct td_cu_adapter {
    CUdevice handle;
    td_device_info info;
    td_gpu_limits limits;
    const td_blob *image; /* the cubin or PTX for it */
} td_cu_adapter;

/* The events around a submission, made on first use. Only runs record `first`. */
typedef struct td_cu_events {
    CUevent first, last;
    uint64_t serial;
    bool is_timed;
} td_cu_events;

typedef struct td_cu_queue {
    CUstream stream;
    td_cu_events recent[TD_TIMED_RUNS]; /* by serial; all older submissions are complete */
} td_cu_queue;

typedef struct td_cu_buffer {
    td_buffer base;
    CUdeviceptr address;
} td_cu_buffer;

typedef struct td_cu_blas td_cu_blas;

typedef struct td_cu_device {
    td_gpu common;
    td_cu cu;
    td_cu_adapter adapter;
    CUcontext context;
    CUmodule module;
    CUmodule given_module; /* of the kernel file, if there is one */
    td_cu_queue queues[2];
    td_cu_blas *blas; /* once a program needs it */
} td_cu_device;

static inline CUdeviceptr td_cu_address(const td_buffer *buffer, uint64_t offset)
{
    return ((const td_cu_buffer *)buffer)->address + offset;
}

/* adapter.c: fills in the index-th usable device, or says why there is none. */
tandem_status td_cu_find_adapter(const td_cu *cu, uint32_t index, td_cu_adapter *out,
                                 tandem_error *err);

/* hold.c: td_backend's entries. */
tandem_status td_cu_hold(td_device_info *info, void **out, tandem_error *err);
void td_cu_let_go(void *held);

/* blas.c: cuBLAS, on the compute stream. */
void td_cu_find_blas(td_device_info *info);
tandem_status td_cu_blas_open(td_cu_device *gpu, tandem_error *err);
void td_cu_blas_close(td_cu_device *gpu);
tandem_status td_cu_blas_enqueue(td_cu_device *gpu, const td_gemm *gemm, tandem_error *err);

/* buffer.c */
tandem_status td_cu_buffer_create(td_cu_device *gpu, td_memory kind, uint64_t bytes,
                                  td_buffer **out, tandem_error *err);
void td_cu_buffer_destroy(td_cu_device *gpu, td_buffer *base);
tandem_status td_cu_enqueue_copy(td_cu_device *gpu, CUstream stream, const td_copy *copy,
                                 tandem_error *err);

/* pipeline.c: the CUfunction of a form. */
td_compile_fn td_cu_find_entry;

/* program.c */
tandem_status td_cu_program_create(td_cu_device *gpu, const td_op *ops, size_t count,
                                   td_program **out, tandem_error *err);
tandem_status td_cu_bare_gemm_create(td_cu_device *gpu, const td_square_gemm *gemm,
                                     td_program **out, tandem_error *err);
void td_cu_program_destroy(td_cu_device *gpu, td_program *program);
tandem_status td_cu_enqueue_program(td_cu_device *gpu, const td_program *program,
                                    tandem_error *err);

/* queue.c. A submission is a program, or else copies. */
tandem_status td_cu_queues_init(td_cu_device *gpu, tandem_error *err);
void td_cu_queues_destroy(td_cu_device *gpu);
tandem_status td_cu_submit(td_cu_device *gpu, const td_program *program, const td_copy *copies,
                           size_t count, td_ticket after, td_ticket ticket, tandem_error *err);
tandem_status td_cu_wait(td_cu_device *gpu, td_ticket ticket, uint64_t timeout_ns,
                         uint64_t *busy_ns, tandem_error *err);

#endif

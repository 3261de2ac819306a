/* What a backend implements. Everything else goes through device.h. */
#ifndef TD_DEVICE_BACKEND_H
#define TD_DEVICE_BACKEND_H

#include "base/error.h"
#include "device/variant.h"

typedef struct td_backend td_backend;
typedef struct td_program td_program;

typedef enum td_device_kind {
    TD_DEVICE_CPU,
    TD_DEVICE_SOFTWARE, /* a GPU interface that the CPU implements */
    TD_DEVICE_INTEGRATED,
    TD_DEVICE_DISCRETE,
} td_device_kind;

/* What a GPU offers a kernel. One that needs more is refused, and its variant is not chosen. */
typedef struct td_kernel_limits {
    uint32_t shared_bytes, invocations; /* of a work-group */
    uint32_t subgroup;                  /* its least width, as the driver says; 0: no shuffles */
    bool has_f16, has_int8;             /* arithmetic */

    /* The units that each run whole work-groups: NVIDIA's SMs, AMD's CUs, Intel's Xe cores. A grid
     * with fewer work-groups leaves some idle. It is a guess where the driver does not say. */
    uint32_t compute_units;
} td_kernel_limits;

/* A cubin whose entry points take the place of the build's own. The rest are still the build's. */
typedef struct td_kernel_file {
    void *image;
    bool is_used; /* the backend sets this once it has taken a kernel from it */
} td_kernel_file;

/* The limits may be lowered, and variants cleared, between listing a device and opening it. */
struct td_device_info {
    const td_backend *backend;
    uint32_t index; /* among the backend's devices */
    td_device_kind kind;
    char name[256], driver[256];
    uint64_t free_bytes;
    uint64_t max_buffer_bytes, max_binding_bytes;
    uint64_t max_submission_macs; /* multiply-adds that surely end before a watchdog; 0: any */
    uint32_t tile_rows;           /* of the matrices that it reads */
    uint32_t threads;             /* CPU only: workers to start */
    uint32_t isa;                 /* CPU only: td_isa bits of the kernels that it may use */
    td_kernel_limits limits;      /* GPU only, as are the rest */
    uint32_t variants;            /* a TD_VARIANT_BIT of each that it may use, but the portable */
    uint32_t doubtful_variants;   /* those that slow some such cards down, and so must be timed */
    uint64_t code_hash;           /* of the kernels that this build has for it */
    td_tuning tuning;
    td_kernel_file *kernel_file; /* CUDA only; optional, and borrowed */
};

/* Backends put these two first in their own structs; device.c fills them, except `mapped`. */
typedef struct td_device {
    td_device_info info;
    uint64_t issued[2];     /* the last serial of each queue */
    uint32_t variants_used; /* a TD_VARIANT_BIT of each that an op has been given to */
    bool lost;

    /* Whoever opened the device may set a limit on every wait. Work that outlasts it is *hung*: the
     * device is lost, and nothing of it is freed, since a driver would wait for that work first. */
    uint64_t wait_limit_ns; /* 0: none */
    bool is_hung;
} td_device;

typedef enum td_memory {
    TD_MEMORY_DEVICE,
    TD_MEMORY_WEIGHTS,  /* device memory that is filled whole, once */
    TD_MEMORY_UPLOAD,   /* the host writes it, and must not read it: it may be uncached */
    TD_MEMORY_READBACK, /* the host reads it, and must not write it */
} td_memory;

struct td_buffer {
    td_device *device;
    uint64_t size;
    void *mapped;      /* of upload and readback memory */
    td_buffer *shadow; /* optional: device memory that kernels use in its place; it is owned */
};

typedef enum td_queue {
    TD_QUEUE_COMPUTE,
    TD_QUEUE_TRANSFER,
} td_queue;

/* Names one submission. It is complete once its queue has counted up to `serial`, so the zero
 * ticket is always complete. Each queue runs in order, and later work sees what earlier wrote. */
typedef struct td_ticket {
    uint64_t serial;
    td_queue queue;
} td_ticket;

/* Backends remember the time of this many of the latest runs. */
#define TD_TIMED_RUNS 256U

/* No copy of a submission may write what another reads or writes. */
typedef struct td_copy {
    td_buffer *from, *to;
    uint64_t from_offset, to_offset, size;
} td_copy;

/* The product of two matrices of f16, as f32. All three have `side` rows and columns. */
typedef struct td_square_gemm {
    td_span left, right, out;
    td_span workspace; /* for the library */
    uint32_t side;
} td_square_gemm;

/* Only an entry that is called optional may be NULL. device.c has checked every argument before it
 * calls one. One thread at a time makes the calls on a device. TANDEM_E_DEVICE_LOST is
 * permanent. */
struct td_backend {
    const char *name;

    /* A missing driver is not an error: it lists no devices, and says why in `why_none`. */
    size_t (*list)(td_device_info *infos, size_t capacity, tandem_error *why_none);
    tandem_status (*open)(const td_device_info *info, td_device **out, tandem_error *err);
    void (*close)(td_device *dev);

    /* `borrow` is NULL, or on the CPU memory to wrap. The contents of a new buffer
     * are undefined. */
    tandem_status (*buffer_create)(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                   td_buffer **out, tandem_error *err);
    void (*buffer_destroy)(td_device *dev, td_buffer *buffer);

    /* May compile kernels. The program borrows the buffers and matrices that `ops` name. */
    tandem_status (*program_create)(td_device *dev, const td_op *ops, size_t count,
                                    td_program **out, tandem_error *err);
    void (*program_destroy)(td_device *dev, td_program *program);

    /* May be NULL. A program that is one call of the vendor's BLAS and nothing else, to time as a
     * ceiling for MATMUL. The device must have the variant of that library. */
    tandem_status (*bare_gemm_create)(td_device *dev, const td_square_gemm *gemm, td_program **out,
                                      tandem_error *err);

    /* Queue the work that `ticket` will name, to start after `after`, which is already issued. */
    tandem_status (*run)(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                         tandem_error *err);
    tandem_status (*copy)(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                          td_ticket ticket, tandem_error *err);

    /* A timeout of 0 polls. On success the host may read what the work wrote. Unless it is NULL,
     * *busy_ns starts at 0 and gets the device's time on that one submission, if that is known. */
    tandem_status (*wait)(td_device *dev, td_ticket ticket, uint64_t timeout_ns, uint64_t *busy_ns,
                          tandem_error *err);

    /* Optional, for a driver whose state for a card is slow to build, takes memory and ends with
     * its last user, as CUDA's context does. Listing builds none, and so cannot tell free memory.
     * hold() builds it, sets info->free_bytes, and keeps the state until let_go(). */
    tandem_status (*hold)(td_device_info *info, void **out, tandem_error *err);
    void (*let_go)(void *held);

    /* Optional. Adds the variant of the vendor's BLAS, if that is installed. Listing does not look,
     * since the library is large and can never be unloaded. */
    void (*find_blas)(td_device_info *info);
};

#endif

/* cuBLAS's GEMM of f16 with f32 sums, opened at run time. */
#include <library_types.h>

#include "cuda/internal.h"
#include "os/library.h"

/* Without memory of its own, cuBLAS would allocate during a step. */
#define WORKSPACE_BYTES (4 * TD_MIB)

/* cuBLAS's C interface, so that the build does not need its headers. */
enum {
    STATUS_ALLOC_FAILED = 3,
    AS_IT_IS = 0,
    TRANSPOSED = 1,
    COMPUTE_32F = 68,
    DEFAULT_ALGORITHM = -1
};

struct td_cu_blas {
    void *library, *handle;
    CUdeviceptr workspace;
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
    int (*set_workspace)(void *handle, CUdeviceptr memory, size_t bytes);
    int (*gemm)(void *handle, int a_form, int b_form, int m, int n, int k, const float *alpha,
                CUdeviceptr a, cudaDataType a_type, int a_pitch, CUdeviceptr b, cudaDataType b_type,
                int b_pitch, const float *beta, CUdeviceptr c, cudaDataType c_type, int c_pitch,
                int compute_type, int algorithm);
};

/* The newest that the driver can run. Close `library` whatever the result. */
static bool load(const td_cu *cu, td_cu_blas *blas)
{
    blas->library = cu->version >= 13000 ? td_library_open("libcublas.so.13") : NULL;
    if (!blas->library)
        blas->library = td_library_open("libcublas.so.12");
#define FIND(field, name) \
    (blas->field = (__typeof__(blas->field))td_library_function(blas->library, name))
    return blas->library && FIND(create, "cublasCreate_v2") && FIND(destroy, "cublasDestroy_v2") &&
           FIND(set_stream, "cublasSetStream_v2") && FIND(set_workspace, "cublasSetWorkspace_v2") &&
           FIND(gemm, "cublasGemmEx");
}

void td_cu_find_blas(td_device_info *info)
{
    td_cu cu;
    td_cu_blas blas = {0};
    if (!td_cu_load(&cu, NULL) && load(&cu, &blas))
        info->variants |= TD_VARIANT_BIT(TD_VARIANT_BLAS_F16);
    td_library_close(blas.library);
    td_cu_unload(&cu);
}

static tandem_status check(int result, const char *call, tandem_error *err)
{
    if (result == STATUS_ALLOC_FAILED)
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "%s: out of device memory; set a lower " TD_PARAM(device_memory_bytes),
                       call);
    if (result)
        return td_fail(err, TANDEM_E_DEVICE, "%s failed with cuBLAS status %d", call, result);
    return TANDEM_OK;
}

static tandem_status init(td_cu_device *gpu, td_cu_blas *blas, tandem_error *err)
{
    if (!load(&gpu->cu, blas))
        return td_fail(err, TANDEM_E_DEVICE, "cuBLAS cannot be loaded");
    void *handle;
    TD_TRY(check(blas->create(&handle), "cublasCreate", err));
    blas->handle = handle;
    CUdeviceptr workspace;
    TD_TRY(TD_CU_CALL(&gpu->cu, err, MemAlloc, &workspace, WORKSPACE_BYTES));
    blas->workspace = workspace;
    return check(blas->set_stream(handle, gpu->queues[TD_QUEUE_COMPUTE].stream), "cublasSetStream",
                 err);
}

tandem_status td_cu_blas_open(td_cu_device *gpu, tandem_error *err)
{
    if (gpu->blas)
        return TANDEM_OK;
    gpu->blas = td_zalloc(sizeof(*gpu->blas));
    tandem_status status = gpu->blas ? init(gpu, gpu->blas, err) : td_fail_no_memory(err);
    if (status)
        td_cu_blas_close(gpu);
    return status;
}

void td_cu_blas_close(td_cu_device *gpu)
{
    td_cu_blas *blas = gpu->blas;
    if (!blas)
        return;
    if (blas->handle)
        blas->destroy(blas->handle);
    if (blas->workspace)
        gpu->cu.MemFree(blas->workspace);
    td_library_close(blas->library);
    td_free(blas);
    gpu->blas = NULL;
}

static tandem_status set_workspace(const td_cu_blas *blas, td_span given, tandem_error *err)
{
    CUdeviceptr memory = given.buffer ? td_cu_address(given.buffer, given.offset) : blas->workspace;
    size_t bytes = given.buffer ? given.size : WORKSPACE_BYTES;
    return check(blas->set_workspace(blas->handle, memory, bytes), "cublasSetWorkspace", err);
}

/* cuBLAS is column-major, so it sees each of our matrices transposed: out' = weights * in'. */
tandem_status td_cu_blas_enqueue(td_cu_device *gpu, const td_gemm *gemm, tandem_error *err)
{
    TD_TRY(set_workspace(gpu->blas, gemm->workspace, err));
    const float one = 1, zero = 0;
    int result = gpu->blas->gemm(
        gpu->blas->handle, TRANSPOSED, AS_IT_IS, (int)gemm->weight_rows, (int)gemm->in_rows,
        (int)gemm->depth, &one, td_cu_address(gemm->weights.buffer, gemm->weights.offset),
        CUDA_R_16F, (int)gemm->weight_pitch, td_cu_address(gemm->in.buffer, gemm->in.offset),
        CUDA_R_16F, (int)gemm->in_pitch, &zero, td_cu_address(gemm->out.buffer, gemm->out.offset),
        CUDA_R_32F, (int)gemm->out_pitch, COMPUTE_32F, DEFAULT_ALGORITHM);
    return check(result, "cublasGemmEx", err);
}

/* A stand-in for the five functions of cuBLAS that the backend calls, against the real header. */
#define CUBLASAPI
#pragma GCC visibility push(default)
#include <cublas_api.h>
#pragma GCC visibility pop

#include "f16.h"
#include "narrate.h"
#include "standin.h"

using namespace standin;

struct cublasContext {
    void *stream;
    bool has_workspace;
};

namespace
{

__attribute__((constructor)) void announce()
{
    narrate("cuBLAS is loaded");
}

/* Column-major, as cuBLAS has it. */
template <class T> T *matrix(const void *address, int rows, int cols, int pitch)
{
    if (rows < 1 || cols < 1 || pitch < rows || pitch % 8 || uint64_t(address) % 16)
        violation("a GEMM's matrix is empty, or not aligned for tensor cores");
    size_t count = size_t(cols - 1) * size_t(pitch) + size_t(rows);
    return reinterpret_cast<T *>(resolve(uint64_t(address), count * sizeof(T)).start);
}

} // namespace

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)
{
    *handle = {stream, false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t bytes)
{
    resolve(uint64_t(workspace), bytes);
    handle->has_workspace = uint64_t(workspace) % 256 == 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    if (!handle->has_workspace || transa != CUBLAS_OP_T || transb != CUBLAS_OP_N ||
        Atype != CUDA_R_16F || Btype != CUDA_R_16F || Ctype != CUDA_R_32F ||
        computeType != CUBLAS_COMPUTE_32F || algo != CUBLAS_GEMM_DEFAULT ||
        *static_cast<const float *>(beta) != 0)
        violation("this GEMM has no workspace, or is not emulated");
    int failure =
        enqueue_library_work(handle->stream, [=, scale = *static_cast<const float *>(alpha)] {
            const auto *a = matrix<uint16_t>(A, k, m, lda), *b = matrix<uint16_t>(B, k, n, ldb);
            auto *c = matrix<float>(C, m, n, ldc);
            for (ptrdiff_t i = 0; i < ptrdiff_t{m} * n; i++) {
                float sum = 0;
                for (int d = 0; d < k; d++)
                    sum += from_f16(a[i % m * lda + d]) * from_f16(b[i / m * ldb + d]);
                c[i / m * ldc + i % m] = scale * sum;
            }
        });
    return failure ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

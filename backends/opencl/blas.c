/* CLBlast's single-precision GEMM, opened at run time. Its half-precision one also sums in f16. */
#include "opencl/internal.h"
#include "os/library.h"

#define LIBRARY "libclblast.so.1"

/* CLBlast's C interface, so that the build does not need its header. Its status codes extend
 * OpenCL's. */
enum {
    ROW_MAJOR = 101,
    AS_IT_IS = 111,
    TRANSPOSED = 112
};

typedef int sgemm_fn(int layout, int a_form, int b_form, size_t m, size_t n, size_t k, float alpha,
                     cl_mem a, size_t a_at, size_t a_pitch, cl_mem b, size_t b_at, size_t b_pitch,
                     float beta, cl_mem c, size_t c_at, size_t c_pitch, cl_command_queue *queue,
                     cl_event *event);

static sgemm_fn *find_sgemm(void *library)
{
    return library ? (sgemm_fn *)td_library_function(library, "CLBlastSgemm") : NULL;
}

void td_cl_find_blas(td_device_info *info)
{
    void *library = td_library_open(LIBRARY);
    if (find_sgemm(library))
        info->variants |= TD_VARIANT_BIT(TD_VARIANT_BLAS);
    td_library_close(library);
}

tandem_status td_cl_blas_open(td_cl_device *gpu, tandem_error *err)
{
    if (!gpu->blas)
        gpu->blas = td_library_open(LIBRARY);
    if (!find_sgemm(gpu->blas))
        return td_fail(err, TANDEM_E_DEVICE, LIBRARY " cannot be loaded");
    return TANDEM_OK;
}

/* CLBlast keeps the programs that it built, and with them our context. */
void td_cl_blas_close(td_cl_device *gpu)
{
    td_symbol clear = gpu->blas ? td_library_function(gpu->blas, "CLBlastClearCache") : NULL;
    if (clear)
        ((int (*)(void))clear)();
    td_library_close(gpu->blas);
}

tandem_status td_cl_blas_enqueue(td_cl_device *gpu, const td_gemm *gemm, tandem_error *err)
{
    int code = find_sgemm(gpu->blas)(
        ROW_MAJOR, AS_IT_IS, TRANSPOSED, gemm->in_rows, gemm->weight_rows, gemm->depth, 1,
        td_cl_handle(gemm->in.buffer), gemm->in.offset / sizeof(float), gemm->in_pitch,
        td_cl_handle(gemm->weights.buffer), gemm->weights.offset / sizeof(float),
        gemm->weight_pitch, 0, td_cl_handle(gemm->out.buffer), gemm->out.offset / sizeof(float),
        gemm->out_pitch, &gpu->queues[TD_QUEUE_COMPUTE].handle, NULL);
    return td_cl_check(code, "CLBlastSgemm", err);
}

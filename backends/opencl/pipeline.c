/* Building a kernel's form from the embedded source, and keeping the driver's binary on disk. */
#include <stdio.h>

#include "opencl/internal.h"
#include "os/cache.h"

typedef struct options {
    char text[1024];
} options;

bool td_cl_is_pocl(const td_device_info *info)
{
    return strstr(info->driver, "Portable Computing Language") != NULL;
}

/* These have barriers under a condition. */
static bool must_stay_plain(const td_device_info *info, td_kernel kernel)
{
    return td_cl_is_pocl(info) && (kernel == TD_KERNEL_NORM || kernel == TD_KERNEL_ROPE_KV ||
                                   kernel == TD_KERNEL_ROUTE || kernel == TD_KERNEL_SAMPLE);
}

static options options_for(const td_cl_adapter *adapter, const td_form *form)
{
    options o;
#define FORMAT(number, NAME, name) " -D" #NAME "=%uU"
#define VALUE(number, NAME, name) , form->constants.name
    snprintf(o.text, sizeof(o.text), "-cl-std=CL%s -w%s" TD_CONSTANT_LIST(FORMAT),
             adapter->needs_c_3 ? "3.0" : "1.2",
             must_stay_plain(&adapter->info, form->kernel) ? " -cl-opt-disable"
                                                           : "" TD_CONSTANT_LIST(VALUE));
    return o;
}

/* The build log from its first error, as one line. */
static tandem_status fail_with_log(td_cl_device *gpu, cl_program program, tandem_error *err)
{
    size_t bytes = 0;
    cl_device_id device = gpu->adapter.handle;
    gpu->cl.GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = td_zalloc(bytes + 1);
    if (!log)
        return td_fail_no_memory(err);
    gpu->cl.GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    for (char *c = log; *c; c++)
        *c = (char)((unsigned char)*c < ' ' ? ' ' : *c);
    const char *first = strstr(log, "error");
    td_error_set(err, TANDEM_E_DEVICE, "clBuildProgram failed: %.600s", first ? first : log);
    td_free(log);
    return TANDEM_E_DEVICE;
}

/* Releases the program if that fails. */
static tandem_status build(td_cl_device *gpu, cl_program program, const options *o,
                           tandem_error *err)
{
    cl_int code = gpu->cl.BuildProgram(program, 1, &gpu->adapter.handle, o->text, NULL, NULL);
    tandem_status status = code == CL_BUILD_PROGRAM_FAILURE
                               ? fail_with_log(gpu, program, err)
                               : td_cl_check(code, "clBuildProgram", err);
    if (status)
        gpu->cl.ReleaseProgram(program);
    return status;
}

/* NULL if there is none, or the driver no longer takes it. */
static cl_program load(td_cl_device *gpu, uint64_t key, const options *o)
{
    size_t bytes;
    void *binary = td_cache_load("opencl", key, &bytes);
    if (!binary)
        return NULL;
    cl_program program =
        gpu->cl.CreateProgramWithBinary(gpu->context, 1, &gpu->adapter.handle, &bytes,
                                        &(const unsigned char *){binary}, NULL, NULL);
    td_free(binary);
    return program && !build(gpu, program, o, NULL) ? program : NULL;
}

static void store(td_cl_device *gpu, uint64_t key, cl_program program)
{
    size_t bytes = 0;
    if (gpu->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(bytes), &bytes, NULL) ||
        !bytes)
        return;
    unsigned char *binary = td_zalloc(bytes);
    if (binary &&
        !gpu->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(binary), &binary, NULL))
        td_cache_store("opencl", key, binary, bytes);
    td_free(binary);
}

tandem_status td_cl_compile(td_gpu *gpu, const td_form *form, void **handle, tandem_error *err)
{
    td_cl_device *device = (td_cl_device *)gpu;
    const char *source =
        td_blob_find(td_cl_sources, td_kernel_traits_of(form->kernel)->name)->start;
    options o = options_for(&device->adapter, form);
    uint64_t key = td_hash_text(td_hash_text(0, gpu->base.info.name), gpu->base.info.driver);
    key = td_hash_text(td_hash_text(key, source), o.text);
    *handle = load(device, key, &o);
    if (*handle)
        return TANDEM_OK;

    cl_int code;
    cl_program program =
        device->cl.CreateProgramWithSource(device->context, 1, &source, NULL, &code);
    TD_TRY(td_cl_check(code, "clCreateProgramWithSource", err));
    TD_TRY(build(device, program, &o, err));
    store(device, key, program);
    *handle = program;
    return TANDEM_OK;
}

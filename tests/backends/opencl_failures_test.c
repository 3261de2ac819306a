/* What the OpenCL backend makes of a driver's errors. */
#include "opencl/internal.h"
#include "support/failures.h"
#include "support/test.h"

/* These ignore their arguments, as every 64-bit calling convention allows. */
static cl_int no_memory(void)
{
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

static cl_int no_resources(void)
{
    return CL_OUT_OF_RESOURCES;
}

static cl_int build_failure(void)
{
    return CL_BUILD_PROGRAM_FAILURE;
}

static cl_int failed_command(void)
{
    return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
}

#define FAIL(name, with) offsetof(td_cl_device, cl.name), (td_symbol)(with)

static void test_failures(void **state)
{
    (void)state;
    static const driver_failure failures[] = {
        {FAIL(EnqueueWriteBuffer, no_memory), TANDEM_E_NO_MEMORY,
         "clEnqueueWriteBuffer: out of device memory"},
        {FAIL(BuildProgram, build_failure), TANDEM_E_DEVICE,
         "kernel move_rows: clBuildProgram failed"},
        {FAIL(SetKernelArg, no_resources), TANDEM_E_DEVICE, "clSetKernelArg: the device is out of"},
        {FAIL(EnqueueNDRangeKernel, no_resources), TANDEM_E_DEVICE_LOST,
         "was lost: clEnqueueNDRangeKernel"},
        {FAIL(Flush, no_resources), TANDEM_E_DEVICE_LOST, "was lost: clFlush"},
        {FAIL(WaitForEvents, failed_command), TANDEM_E_DEVICE_LOST, "was lost: clWaitForEvents"},
    };
    expect_failures("opencl", failures, TD_COUNT(failures));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_failures)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* `tandem conform`, on the device that the argument names. Software drivers take minutes to compile
 * every kernel, so here they run only a little of what spans several ops. .ci/conform gives them
 * the rest. */
/* Devices: cpu vulkan opencl cuda. */
#include "diagnostics/conform/command.h"
#include "diagnostics/conform/worker.h"
#include "support/test.h"

int main(int argc, char **argv)
{
    char *device = argc > 1 ? argv[1] : "cpu", *seed = getenv("TANDEM_TEST_SEED");
    td_device_info info;
    tandem_error err;
    if (conform_find_device(device, 60, &info, &err))
        test_skip_all(err.message);
    char *flags[] = {"--seed", seed ? seed : "1", "--filter",
                     "portable/copy,default/layer,default/model/dense"};
    return conform_command(info.kind == TD_DEVICE_SOFTWARE ? 4 : 2, flags, &info);
}

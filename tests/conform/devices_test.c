/* `tandem conform`, on the device that the argument names. */
/* Devices: cpu vulkan opencl cuda. */
#include "conform/command.h"
#include "conform/worker.h"
#include "support/test.h"

int main(int argc, char **argv)
{
    char *device = argc > 1 ? argv[1] : "cpu", *seed = getenv("TANDEM_TEST_SEED");
    td_device_info info;
    tandem_error err;
    if (conform_find_device(device, 60, &info, &err))
        test_skip_all(err.message);
    return conform_command(2, (char *[]){"--seed", seed ? seed : "1"}, &info);
}

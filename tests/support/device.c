#include "support/device.h"

#include "engine/backends.h"

td_device_info test_device(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "cpu";
    td_device_info info;
    tandem_error err;
    if (td_device_choose(name, &info, &err))
        test_skip_all(err.message);
    printf("%s: %s; %s\n", name, info.name, info.driver);
    return info;
}

#include "os/bell.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

tandem_status td_bell_open(td_bell *bell, tandem_error *err)
{
    if (!bell->is_open)
        bell->descriptor = eventfd(bell->is_set, EFD_CLOEXEC | EFD_NONBLOCK);
    bell->is_open = bell->descriptor >= 0;
    return bell->is_open
               ? TANDEM_OK
               : td_fail(err, TANDEM_E_IO, "cannot make a descriptor: %s", strerror(errno));
}

void td_bell_set(td_bell *bell, bool is_set)
{
    eventfd_t count;
    if (bell->is_open && is_set && !bell->is_set)
        eventfd_write(bell->descriptor, 1);
    if (bell->is_open && !is_set && bell->is_set)
        eventfd_read(bell->descriptor, &count);
    bell->is_set = is_set;
}

void td_bell_close(td_bell *bell)
{
    if (bell->is_open)
        close(bell->descriptor);
}

#include "base/sized.h"

#include <string.h>

#include "base/arith.h"

tandem_status td_copy_sized(void *to, size_t size, const void *from, const char *name,
                            tandem_error *err)
{
    size_t given = from ? *(const size_t *)from : 0;
    memset(to, 0, size);
    if (from && given < sizeof(size_t))
        return td_fail(err, TANDEM_E_INVALID, "set `size` to sizeof(%s)", name);
    for (size_t i = size; i < given; i++) {
        if (((const char *)from)[i])
            return td_fail(
                err, TANDEM_E_UNSUPPORTED,
                "a field of %s is set that this Tandem does not know; update the library", name);
    }
    if (from)
        memcpy(to, from, TD_MIN(size, given));
    return TANDEM_OK;
}

/* Linked into sanitized builds. A driver that is unloaded leaves its globals' memory unreachable,
 * which would count as our leak, and its frames without names. */
#include <dlfcn.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int dlclose(void *library)
{
    (void)library;
    return 0;
}

#include "os/library.h"

#include <dlfcn.h>
#include <string.h>

void *td_library_open(const char *name)
{
    /* Driver loaders register exit handlers and thread-local data, so they stay mapped. */
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

void td_library_close(void *library)
{
    if (library)
        dlclose(library);
}

td_symbol td_library_function(void *library, const char *name)
{
    /* ISO C has no cast from an object pointer to a function pointer. */
    void *symbol = dlsym(library, name);
    td_symbol function;
    memcpy(&function, &symbol, sizeof(function));
    return function;
}

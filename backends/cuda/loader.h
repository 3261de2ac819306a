/* The CUDA driver, opened at run time. */
#ifndef TD_CUDA_LOADER_H
#define TD_CUDA_LOADER_H

#include <cudaTypedefs.h>

#include "base/error.h"
#include "cuda/functions.h"

/* cuda.h turns some full names into versioned ones by macro, so `cu` is only ever pasted on. */
typedef struct td_cu {
    void *library;
    int version; /* 1000 * major + 10 * minor */
#define TD_CU_DECLARE(name, version) PFN_cu##name##_v##version name;
    TD_CU_FUNCTIONS(TD_CU_DECLARE)
#undef TD_CU_DECLARE
} td_cu;

/* Also initialises the driver. Call td_cu_unload() whatever the result. */
tandem_status td_cu_load(td_cu *cu, tandem_error *err);
void td_cu_unload(td_cu *cu);

/* Turns a CUresult into a status, with a message that names the call. */
tandem_status td_cu_check(const td_cu *cu, CUresult result, const char *call, tandem_error *err);

#define TD_CU_CALL(cu, err, name, ...) td_cu_check((cu), (cu)->name(__VA_ARGS__), "cu" #name, (err))

#endif

/* Finding the entry point that runs a form. */
#include "cuda/entries.h"
#include "cuda/internal.h"

static const char *symbol_for(const td_form *form)
{
    const char *kernel = td_kernel_traits_of(form->kernel)->name;
/* NOLINTBEGIN(bugprone-macro-parentheses): `fixed` continues a condition */
#define MATCHES(name, value) &&form->constants.name == (value)
#define TRY_ENTRY(name, symbol, fixed)    \
    if (strcmp(kernel, #name) == 0 fixed) \
        return #symbol;
    /* NOLINTEND(bugprone-macro-parentheses) */
    TD_CUDA_ENTRY_LIST(TRY_ENTRY, MATCHES)
    return NULL;
}

tandem_status td_cu_find_entry(td_gpu *gpu, const td_form *form, void **handle, tandem_error *err)
{
    td_cu_device *device = (td_cu_device *)gpu;
    const char *symbol = symbol_for(form);
    if (!symbol)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "kernels/cuda/entries.h has no such form");
    CUfunction function;
    if (device->given_module) {
        CUresult result = device->cu.ModuleGetFunction(&function, device->given_module, symbol);
        if (result != CUDA_ERROR_NOT_FOUND) {
            TD_TRY(td_cu_check(&device->cu, result, "cuModuleGetFunction", err));
            gpu->base.info.kernel_file->is_used = true;
            *handle = function;
            return TANDEM_OK;
        }
    }
    TD_TRY(TD_CU_CALL(&device->cu, err, ModuleGetFunction, &function, device->module, symbol));
    *handle = function;
    return TANDEM_OK;
}

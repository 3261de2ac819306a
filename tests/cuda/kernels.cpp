/* The product's CUDA source, compiled for the host behind twin/cuda/ptx.cuh. */
#include "cuda/kernels.cu"

namespace
{

template <class Args, void (*kernel)(Args, td_constants, td_cuda_buffers)>
std::function<void()> bind(void **arguments)
{
    return [args = *static_cast<Args *>(arguments[0]),
            constants = *static_cast<td_constants *>(arguments[1]),
            buffers = *static_cast<td_cuda_buffers *>(arguments[2])] {
        kernel(args, constants, buffers);
    };
}

#define ROW(kernel, symbol, fixed) {#symbol, bind<kernel##_kernel::args_type, symbol>},
const standin::entry entries[] = {TD_CUDA_ENTRY_LIST(ROW, FIX)};

} // namespace

const standin::entry *standin::find_entry(const char *symbol)
{
    for (const entry &candidate : entries) {
        if (std::strcmp(candidate.symbol, symbol) == 0)
            return &candidate;
    }
    return nullptr;
}

td_module(USES runtime/base runtime/os runtime/device kernels/cpu)

if(TD_HAVE_CUDA)
    td_module(USES runtime/base runtime/os runtime/device backends/gpu kernels/cuda)
    target_include_directories(td_backends_cuda SYSTEM PUBLIC ${TANDEM_CUDA_INCLUDE})
endif()

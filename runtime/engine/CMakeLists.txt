td_module(USES runtime/base runtime/os runtime/device runtime/formats runtime/model runtime/text
    runtime/grammar runtime/reply runtime/layout runtime/sched runtime/exec runtime/draft
    runtime/disk runtime/embed runtime/weights runtime/placement runtime/profile runtime/tuning
    kernels/cpu backends/cpu backends/gpu backends/cuda backends/opencl backends/vulkan)

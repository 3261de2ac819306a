td_module(USES runtime/base LIBRARIES m)

# Instruction-set flags go on single files, which run only once isa.c has found the set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    file(GLOB avx2 CONFIGURE_DEPENDS x86/*_avx2.c)
    target_sources(td_kernels_cpu PRIVATE ${avx2})
    target_compile_definitions(td_kernels_cpu PRIVATE TD_ARCH_X86_64=1)
    set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
endif()

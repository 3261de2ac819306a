td_module(USES runtime/base LIBRARIES m)

# Instruction-set flags go on single files, which run only once isa.c has found the set.
function(td_level source)
    target_sources(td_kernels_cpu PRIVATE ${source})
    set(options ${ARGN})
    if(TANDEM_SANITIZE) # else instrumenting the unrolled loops takes minutes
        list(APPEND options -O1 -g1 -DTD_KEEP_LOOPS_ROLLED)
    endif()
    if(TANDEM_FUZZ AND source MATCHES "avx512|vnni") # tools/fuzz stays below these
        list(APPEND options -fno-sanitize=all)
    endif()
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c)
    td_level(x86/avx2.c ${avx2})
    td_level(x86/avx_vnni.c ${avx2} -mavxvnni)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    td_level(x86/avx512.c ${avx512})
    td_level(x86/avx512_vnni.c ${avx512} -mavx512vnni)
    td_level(x86/avx512_bf16.c ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    td_level(arm/neon.c)
    td_level(arm/dotprod.c -march=armv8.2-a+dotprod)
    td_level(arm/i8mm.c -march=armv8.2-a+dotprod+i8mm)
endif()

# A stand-in for NVIDIA's driver and cuBLAS, in the build's tests/cuda/; and in tests/cuda/faulty/,
# the same with faults planted in the kernels. Programs find them through LD_LIBRARY_PATH.
enable_language(CXX)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# The sanitizers cannot follow its fibers, and it checks every access of a kernel itself.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -O2 -ffp-contract=off
    -fno-strict-aliasing -Wno-maybe-uninitialized $<$<BOOL:${TANDEM_WERROR}>:-Werror>)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(twin . ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_SOURCE_DIR}/backends
    ${PROJECT_BINARY_DIR}/generated/cuda)
include_directories(SYSTEM ${TANDEM_CUDA_INCLUDE})

add_library(standin OBJECT driver.cpp fibers.cpp memory.cpp streams.cpp tensor_core.cpp traffic.cpp)
set_source_files_properties(tensor_core.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

set(planted ${CMAKE_CURRENT_BINARY_DIR}/planted)
add_custom_command(OUTPUT ${planted}/gpu/common.h DEPENDS faults.py ${TD_KERNEL_SOURCES}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/faults.py
            ${PROJECT_SOURCE_DIR}/kernels/gpu ${planted}/gpu
    COMMENT "Planting faults in a copy of the kernels" VERBATIM)

add_library(standin_cuda SHARED kernels.cpp)
add_library(standin_faulty SHARED kernels.cpp ${planted}/gpu/common.h)
target_include_directories(standin_faulty BEFORE PRIVATE ${planted})
target_compile_options(standin_faulty PRIVATE -O1)
foreach(driver standin_cuda standin_faulty)
    target_link_libraries(${driver} PRIVATE standin)
    set_target_properties(${driver} PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
endforeach()
set_target_properties(standin_faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY faulty)

add_library(standin_cublas SHARED cublas.cpp)
target_link_libraries(standin_cublas PRIVATE standin_cuda)
set_target_properties(standin_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION ${TD_CUDA_MAJOR})

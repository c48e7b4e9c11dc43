cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-qmm C CXX CUDA)

set(upstream "${KY_SOURCE}/csrc/quantized_matmul")
set(EJKERNEL_CUDA_ARCH "${KY_SMS}")
set(EJKERNEL_JAX_FFI_INCLUDE "${KY_HEADERS_xla}/jaxlib/include")
set(EJKERNEL_CUTLASS_INCLUDE "${KY_HEADERS_cutlass}/cutlass_library/source/include")
add_subdirectory("${upstream}" upstream EXCLUDE_FROM_ALL)

set(qmm "ejkernel_qmm_cuda_sm${KY_SMS}")
target_sources(${qmm} PRIVATE cutlass_gemm.cu)
target_include_directories(${qmm} PRIVATE .)

# Upstream forces line info on, which makes the library larger and changes no instruction.
get_target_property(options ${qmm} COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "-lineinfo")

# Machine code and no PTX. The recipe may name another SM whose PTX for the main file is the same.
if(NOT QMM_MAIN_PTX)
  set(QMM_MAIN_PTX "${KY_SMS}")
endif()
set_target_properties(${qmm} PROPERTIES COMPILE_OPTIONS "${options}" CUDA_ARCHITECTURES OFF)
get_target_property(sources ${qmm} SOURCES)
set_source_files_properties(${sources} TARGET_DIRECTORY ${qmm}
  PROPERTIES COMPILE_OPTIONS "-gencode=arch=compute_${KY_SMS},code=sm_${KY_SMS}")
set_source_files_properties("${upstream}/src/qmm_cuda.cu" TARGET_DIRECTORY ${qmm}
  PROPERTIES COMPILE_OPTIONS "-gencode=arch=compute_${QMM_MAIN_PTX},code=sm_${KY_SMS}")

kernelyard_library(${qmm} EXPORT ejk_qmm_cuda)
kernelyard_package()

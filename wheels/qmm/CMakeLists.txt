cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-qmm C CXX CUDA)

set(upstream "${KY_SOURCE}/csrc/quantized_matmul")
set(EJKERNEL_CUDA_ARCH "${KY_SMS}")
set(EJKERNEL_JAX_FFI_INCLUDE "${KY_HEADERS_xla}/jaxlib/include")
set(EJKERNEL_CUTLASS_INCLUDE "${KY_HEADERS_cutlass}/cutlass_library/source/include")
add_subdirectory("${upstream}" upstream EXCLUDE_FROM_ALL)

set(qmm "ejkernel_qmm_cuda_sm${KY_SMS}")

# Upstream forces on line info and PTX, which make the library larger and change no instruction.
get_target_property(options ${qmm} COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "-lineinfo")
set_target_properties(${qmm} PROPERTIES
  COMPILE_OPTIONS "${options}" CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")

kernelyard_library(${qmm} EXPORT ejk_qmm_cuda)
kernelyard_package()

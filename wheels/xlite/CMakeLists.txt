cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-xlite C)
include(../../cmake/KernelyardCann.cmake)

# Upstream needs only torch's folders. torch's own config would also look for protobuf and CUDA.
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/torch/TorchConfig.cmake" @ONLY CONTENT [=[
set(TORCH_INSTALL_PREFIX [[@KY_PYTHON_ENV@/@KY_SITE_PACKAGES@/torch]])
set(TORCH_INCLUDE_DIRS [[@KY_PYTHON_ENV@/include]] [[@KY_PYTHON_ENV@/include/torch/csrc/api/include]])
add_library(torch SHARED IMPORTED)
set_target_properties(torch PROPERTIES
  IMPORTED_LOCATION "${TORCH_INSTALL_PREFIX}/lib/libtorch.so"
  INTERFACE_INCLUDE_DIRECTORIES "${TORCH_INCLUDE_DIRS}"
  INTERFACE_COMPILE_DEFINITIONS _GLIBCXX_USE_CXX11_ABI=1
  INTERFACE_LINK_LIBRARIES
    "${TORCH_INSTALL_PREFIX}/lib/libtorch_cpu.so;${TORCH_INSTALL_PREFIX}/lib/libc10.so")
]=])

kernelyard_cann_build(DEFINES
  "ASCEND_CANN_PACKAGE_PATH=${KY_CANN}" "Torch_DIR=${CMAKE_BINARY_DIR}/torch"
  "XLITE_VERSION=${KY_RELEASE}")

set(built "${KY_TREE}/install/xlite")
set(package "${KY_PRIVATE}/python/xlite")
kernelyard_cann_install(lib "${built}/lib/*.so")
kernelyard_cann_install("${package}" "${built}/_C.*.so")
install(DIRECTORY "${built}/include" DESTINATION "${KY_PREFIX}")
install(DIRECTORY "${built}/lib/cmake" DESTINATION "${KY_PREFIX}/lib")
install(DIRECTORY "${KY_SOURCE}/xlite/" DESTINATION "${KY_PREFIX}/${package}" PATTERN tools EXCLUDE)

kernelyard_cann_notices()
kernelyard_pkg_config(xlite)
kernelyard_package()

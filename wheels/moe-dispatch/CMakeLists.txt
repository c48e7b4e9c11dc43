cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-moe-dispatch C)
include(../../cmake/KernelyardCann.cmake)

# Upstream has no install rule. The front owns the command's name, and runs this program.
kernelyard_cann_build(DIRECTORY kernels/manual/a2a3/moe_dispatch NO_INSTALL)
kernelyard_cann_install(lib "${KY_TREE_BUILD}/lib/${KY_LIBRARY}")
kernelyard_cann_install("${KY_PRIVATE}/bin" "${KY_TREE_BUILD}/moe_dispatch")

kernelyard_cann_notices()
kernelyard_package()

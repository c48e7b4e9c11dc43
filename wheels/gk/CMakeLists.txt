cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-gk C CXX)

set(upstream "${KY_SOURCE}/vendor/engine/gk")
add_subdirectory("${upstream}" upstream EXCLUDE_FROM_ALL)

# Upstream builds a static library, and marks some of its internals GK_API too: the public API is
# what gk.h declares.
target_compile_definitions(gk PRIVATE GK_SHARED GK_BUILD)
set_target_properties(gk PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
kernelyard_library(gk-shared FROM gk EXPORT "gk_*" DECLARED_IN "${upstream}/include/gk.h")

kernelyard_ctest(DIRECTORY upstream
  TARGETS test-foundation test-threading test-backend test-sched
  MATCHING "^(foundation|threading|backend|sched)$")

kernelyard_package(NAME gk HEADERS "${upstream}/include")

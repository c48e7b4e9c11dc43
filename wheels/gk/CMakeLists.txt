cmake_minimum_required(VERSION 3.26)
include(../../cmake/Kernelyard.cmake)
project(kernelyard-gk C CXX)

if(KY_HARDWARE STREQUAL "cuda")
  enable_language(CUDA)
  set(GK_CUDA ON CACHE BOOL "" FORCE)
elseif(KY_HARDWARE STREQUAL "metal")
  enable_language(OBJC)
  set(GK_METAL ON CACHE BOOL "" FORCE)
endif()

set(upstream "${KY_SOURCE}/vendor/engine/gk")
add_subdirectory("${upstream}" upstream EXCLUDE_FROM_ALL)

if(KY_HARDWARE MATCHES "^(cuda|hip|vulkan)$")
  include("backends/${KY_HARDWARE}.cmake")
endif()

include(codec/codec.cmake)

# Upstream builds a static library, and marks some of its internals GK_API too: the public API is
# what gk.h declares.
target_compile_definitions(gk PRIVATE GK_SHARED GK_BUILD)
set_target_properties(gk PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
kernelyard_library(gk-shared FROM gk EXPORT "gk_*" DECLARED_IN "${upstream}/include/gk.h")

if(KY_HARDWARE STREQUAL "cpu")
  kernelyard_ctest(DIRECTORY upstream
    TARGETS test-foundation test-threading test-backend test-sched)
endif()

kernelyard_bindings("${upstream}/include/gk.h")
kernelyard_package(NAME gk HEADERS "${upstream}/include")

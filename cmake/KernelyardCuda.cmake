# nvcc from the locked toolchain, making code for the recipe's devices: PTX only for a compute_ one.

set(CMAKE_CUDA_COMPILER "${KY_TOOLCHAIN}/bin/nvcc")
set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CUDAToolkit_ROOT "${KY_TOOLCHAIN}")

list(TRANSFORM KY_DEVICES REPLACE "^sm_" "" OUTPUT_VARIABLE KY_SMS)
list(FILTER KY_SMS EXCLUDE REGEX "^compute_")
list(TRANSFORM KY_DEVICES REPLACE "^sm_(.+)" "\\1-real" OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^compute_(.+)" "\\1-virtual")

if(KY_MACHINE STREQUAL "aarch64")
  set(layout "targets/sbsa-linux")
else()
  set(layout "targets/${KY_MACHINE}-linux")
endif()
list(PREPEND CMAKE_FIND_ROOT_PATH "${KY_HOST}/${layout}" "${KY_TOOLCHAIN}/${layout}")
set(CMAKE_CUDA_FLAGS_INIT "-I${KY_HOST}/${layout}/include")
if(KY_CPU_LEVEL)
  string(APPEND CMAKE_CUDA_FLAGS_INIT " -Xcompiler=-march=${KY_CPU_LEVEL}")
endif()

# The same bytes from any folder. nvcc hashes the source's absolute path, and a random number, into
# the names of anonymous namespaces, and records its temporary files, which are named by process id.
string(APPEND CMAKE_CUDA_FLAGS_INIT " --objdir-as-tempdir -frandom-seed=0"
  " -Xcudafe=--orig_src_path_name=upstream -Xcicc=--orig_src_path_name=upstream"
  " -Xcompiler=-ffile-prefix-map=${KY_CACHE}=cache,-ffile-prefix-map=${KY_SOURCE}=upstream")

# `nvcc -E` shows only the device's side of a file, so ccache must go by the files that were read.
set(CMAKE_CUDA_COMPILER_LAUNCHER ${KY_CCACHE} depend_mode=true)

# The front end of a large file takes 3 GB, so memory limits the parallel jobs, as well as cores.
cmake_host_system_information(RESULT megabytes QUERY AVAILABLE_PHYSICAL_MEMORY)
foreach(limit /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes)
  if(EXISTS "${limit}")
    file(STRINGS "${limit}" bytes REGEX "^[0-9]+$")
    if(bytes)
      math(EXPR granted "${bytes} >> 20")
      if(granted LESS megabytes)
        set(megabytes ${granted})
      endif()
    endif()
  endif()
endforeach()
math(EXPR jobs "${megabytes} / 3500")
if(jobs LESS 1)
  set(jobs 1)
endif()
set_property(GLOBAL APPEND PROPERTY JOB_POOLS within_memory=${jobs})
set(CMAKE_JOB_POOL_COMPILE within_memory)

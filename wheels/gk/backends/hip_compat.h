// Included before each of gk's CUDA files when it is compiled as HIP: the CUDA names that gk's own
// vendor header leaves out.
#pragma once

// A newer libstdc++ would use this glibc 2.32 feature, and so raise the package's glibc floor.
#define _SYS_SINGLE_THREADED_H
#define __libc_single_threaded 0

#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#if defined(__GFX8__) || defined(__GFX9__) || (defined(__HIP_DEVICE_COMPILE__) && __AMDGCN_WAVEFRONT_SIZE == 64)
#error "gk's kernels need waves of 32 threads: use an RDNA device"
#endif

// The host pass assumes waves of 64, and must size its launches as the device code does.
#undef __AMDGCN_WAVEFRONT_SIZE
#define __AMDGCN_WAVEFRONT_SIZE 32

#define cudaStream_t hipStream_t
#define sharedMemPerBlockOptin sharedMemPerBlock

// gk passes the full mask every time, and a wave's threads run in step.
#define __shfl_sync(mask, ...) __shfl(__VA_ARGS__)
#define __shfl_xor_sync(mask, ...) __shfl_xor(__VA_ARGS__)
#define __all_sync(mask, predicate) __all(predicate)
#define __syncwarp()                                        \
    do {                                                    \
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront"); \
        __builtin_amdgcn_wave_barrier();                    \
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront"); \
    } while (0)

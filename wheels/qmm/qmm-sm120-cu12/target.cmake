# Written by `kernelyard render` from package.toml. Edit that instead.
set(KY_VERSION "0.0.80.3")
set(KY_MODULE "kernelyard_qmm_sm120_cu12")
set(KY_LIBRARY "libejkernel_qmm_cuda_sm120.so")
set(KY_HARDWARE "cuda")
set(KY_DEVICES "sm_120")
set(KY_DEPENDENCY_FOLDERS "nvidia/cuda_runtime/lib;nvidia/cublas/lib")
set(KY_MACOS "13.0")
set(KY_CPU_LEVELS "x86-64")

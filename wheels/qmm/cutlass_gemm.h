// What upstream's main file calls in cutlass_gemm.cu. The patch in the recipe includes this.
#pragma once

template <typename Out>
using CutlassGemm = xla::ffi::Error(const half *, const half *, Out *, int64_t, int64_t, int64_t,
                                    cudaStream_t, xla::ffi::ScratchAllocator &);

template <typename Out> CutlassGemm<Out> RunCutlassGemm;
template <typename Out> CutlassGemm<Out> RunCutlassGemmTuned;

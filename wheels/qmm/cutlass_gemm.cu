// Upstream's CUTLASS GEMMs, for each output type that its main file asks for.
#define QMM_CUTLASS_ONLY
#include "qmm_cuda_impl.h"

template CutlassGemm<float> RunCutlassGemm<float>;
template CutlassGemm<cutlass::half_t> RunCutlassGemm<cutlass::half_t>;
template CutlassGemm<cutlass::bfloat16_t> RunCutlassGemm<cutlass::bfloat16_t>;
template CutlassGemm<float> RunCutlassGemmTuned<float>;
template CutlassGemm<cutlass::half_t> RunCutlassGemmTuned<cutlass::half_t>;
template CutlassGemm<cutlass::bfloat16_t> RunCutlassGemmTuned<cutlass::bfloat16_t>;

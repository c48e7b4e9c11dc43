// Upstream converts rows of f16 a value at a time, in software, which is slower than NumPy. The
// wrapper sends gk's calls here, where the CPU's own instructions round in the same way.

#include "qz_quant.h"

#if defined(__F16C__)
#include <immintrin.h>
#endif

void kernelyard_fp16_to_fp32_row(const qz_fp16_t * x, float * y, int64_t n) {
    int64_t i = 0;
#if defined(__F16C__)
    for (; i + 8 <= n; i += 8) {
        _mm256_storeu_ps(y + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) (x + i))));
    }
#endif
    qz_fp16_to_fp32_row(x + i, y + i, n - i);
}

void kernelyard_fp32_to_fp16_row(const float * x, qz_fp16_t * y, int64_t n) {
    int64_t i = 0;
#if defined(__F16C__)
    for (; i + 8 <= n; i += 8) {
        const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i *) (y + i), halves);
    }
#endif
    qz_fp32_to_fp16_row(x + i, y + i, n - i);
}

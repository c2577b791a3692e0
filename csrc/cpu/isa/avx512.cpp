// AVX-512 with VNNI and BF16: Zen 4, Sapphire Rapids and later.
#ifdef __x86_64__
#include "cpu/isa/prelude.h"

FASTCBM_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16,fma")
namespace fastcbm::cpu::avx512 {

constexpr const char* kIsa = "avx512";
#include "cpu/isa/avx512.h"

#define FASTCBM_HAS_BF16_DOT
FASTCBM_INLINE Floats dot_bf16(Floats sum, Words a, Words b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
FASTCBM_INLINE void store(uint16_t* to, Floats x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), __m256i(_mm512_cvtneps_pbh(x)));
}

#include "cpu/build.h"

}  // namespace fastcbm::cpu::avx512
FASTCBM_END_TARGET
#endif

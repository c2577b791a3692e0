// AVX2 with FMA: Haswell, Zen and later. portable.cpp says what each definition means.
#ifdef __x86_64__
#include "cpu/isa/prelude.h"

FASTCBM_BEGIN_TARGET("avx2,fma")
namespace fastcbm::cpu::avx2 {

FASTCBM_VECTORS(32);
constexpr const char* kIsa = "avx2";
constexpr int kTileRows = 3;
constexpr bool kHasInt8Dot = true, kUnsignedDot = true, kNarrowDot = true;

FASTCBM_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
FASTCBM_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
FASTCBM_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
FASTCBM_INLINE Floats rough_reciprocal(Floats x) { return _mm256_rcp_ps(x); }
FASTCBM_INLINE unsigned nonzero_lanes(Floats x) { return _mm256_movemask_ps(__m256(x != 0)); }

// One block, or the compiler hoists the products and spills the tile's sums.
FASTCBM_INLINE Ints dot_int8(Ints sum, Words a, Words b) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=&x"(products)
      : "x"(a), "xm"(b), "x"(_mm256_set1_epi16(1)));
  return sum;
}

FASTCBM_INLINE Words load_high_halves(const uint16_t* from) {
  return Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))))
         << 16;
}

FASTCBM_INLINE __m128i low_halves(Words x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                          _mm256_extracti128_si256(__m256i(x), 1));
}
FASTCBM_INLINE void store_high_halves(uint16_t* to, Words x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), low_halves(x >> 16));
}
FASTCBM_INLINE void store_low_bytes(uint8_t* to, Words x) {
  const __m128i halves = low_halves(x & 0xFF);
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
}
#define FASTCBM_HAS_PACK_BYTES
FASTCBM_INLINE Words pack_bytes(Words a, Words b, Words c, Words d) {
  const __m256i by_half = _mm256_packus_epi16(_mm256_packus_epi32(__m256i(a), __m256i(b)),
                                              _mm256_packus_epi32(__m256i(c), __m256i(d)));
  return Words(_mm256_permutevar8x32_epi32(by_half, __m256i(Words{0, 4, 1, 5, 2, 6, 3, 7})));
}

#include "cpu/build.h"

}  // namespace fastcbm::cpu::avx2
FASTCBM_END_TARGET
#endif

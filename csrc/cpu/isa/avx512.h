// What the two AVX-512 builds share. portable.cpp says what each definition means.

FASTCBM_VECTORS(64);
constexpr int kTileRows = 6;
constexpr bool kHasInt8Dot = true, kUnsignedDot = true, kNarrowDot = false;

FASTCBM_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
FASTCBM_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
FASTCBM_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
FASTCBM_INLINE Floats rough_reciprocal(Floats x) { return _mm512_rcp14_ps(x); }

// Around the intrinsic, GCC copies every sum to another register and back.
FASTCBM_INLINE Ints dot_int8(Ints sum, Words a, Words b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

FASTCBM_INLINE Words load_high_halves(const uint16_t* from) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  return Words(_mm512_cvtepu16_epi32(halves)) << 16;
}
FASTCBM_INLINE void store_high_halves(uint16_t* to, Words x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(__m512i(x >> 16)));
}
FASTCBM_INLINE void store_low_bytes(uint8_t* to, Words x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(x)));
}

// What the two AVX-512 builds share. portable.cpp says what each definition means.

FASTCBM_VECTORS(64);
constexpr int kTileRows = 6;
constexpr bool kHasInt8Dot = true, kUnsignedDot = true, kNarrowDot = false;

FASTCBM_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
FASTCBM_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
FASTCBM_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
FASTCBM_INLINE Floats rough_reciprocal(Floats x) { return _mm512_rcp14_ps(x); }
FASTCBM_INLINE unsigned nonzero_lanes(Floats x) {
  return _mm512_test_epi32_mask(__m512i(x), _mm512_set1_epi32(0x7FFFFFFF));
}

// Around the intrinsic, GCC copies every sum to another register and back.
FASTCBM_INLINE Ints dot_int8(Ints sum, Words a, Words b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

FASTCBM_INLINE Words load_high_halves(const uint16_t* from) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  constexpr Words kSpread = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
  return Words(
      _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, __m512i(kSpread), _mm512_castsi256_si512(halves)));
}
FASTCBM_INLINE void store_high_halves(uint16_t* to, Words x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(__m512i(x >> 16)));
}
FASTCBM_INLINE void store_low_bytes(uint8_t* to, Words x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(x)));
}
#define FASTCBM_HAS_PACK_BYTES
FASTCBM_INLINE Words pack_bytes(Words a, Words b, Words c, Words d) {
  const __m512i by_quarter = _mm512_packus_epi16(_mm512_packus_epi32(__m512i(a), __m512i(b)),
                                                 _mm512_packus_epi32(__m512i(c), __m512i(d)));
  constexpr Words kOrder = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return Words(_mm512_permutexvar_epi32(__m512i(kOrder), by_quarter));
}

// tanh(x / Shrink) / Shrink to 1e-3, as 32 straight segments that one permute looks up. Segment i
// of tanh is centred on i / 7, and the last is flat at 1.
#define FASTCBM_HAS_ROUGH_TANH
template <int Shrink>
FASTCBM_INLINE Floats rough_tanh(Floats x) {
  alignas(64) static constexpr float kSlopes[32] = {
      0.99870, 0.97830, 0.92141, 0.83596, 0.73307, 0.62393, 0.51767, 0.42050,
      0.33573, 0.26438, 0.20594, 0.15906, 0.12205, 0.09318, 0.07087, 0.05374,
      0.04066, 0.03071, 0.02317, 0.01746, 0.01315, 0.00990, 0.00745, 0.00560,
      0.00421, 0.00317, 0.00238, 0.00179, 0.00135, 0.00101, 0.00076, 0.00000};
  alignas(64) static constexpr float kIntercepts[32] = {
      0.00000, 0.00178, 0.01427, 0.04500, 0.09654, 0.16672, 0.25015, 0.34028,
      0.43098, 0.51751, 0.59671, 0.66693, 0.72765, 0.77914, 0.82212, 0.85756,
      0.88649, 0.90991, 0.92875, 0.94382, 0.95582, 0.96533, 0.97285, 0.97878,
      0.98344, 0.98710, 0.98996, 0.99220, 0.99394, 0.99530, 0.99636, 1.00000};
  constexpr int kSmallerMagnitude = 0b1010, kWithSignOf = 0xF8;
  const Floats size = _mm512_range_ps(x, _mm512_set1_ps(Shrink * 31 / 7.0f), kSmallerMagnitude);
  const __m512i segment =
      __m512i(fma(size, _mm512_set1_ps(7.0f / Shrink), _mm512_set1_ps(0x1.8p23f)));
  const auto look_up = [=](const float* table, float factor) FASTCBM_INLINE_LAMBDA {
    return _mm512_permutex2var_ps(_mm512_load_ps(table) * factor, segment,
                                  _mm512_load_ps(table + 16) * factor);
  };
  const Floats y =
      fma(look_up(kSlopes, 1.0f / Shrink / Shrink), size, look_up(kIntercepts, 1.0f / Shrink));
  return Floats(
      _mm512_ternarylogic_epi32(__m512i(y), __m512i(x), _mm512_set1_epi32(1 << 31), kWithSignOf));
}

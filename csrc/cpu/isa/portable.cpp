// Any CPU: the compiler's own 128-bit vectors. Every build defines what this file defines.
#include "cpu/isa/prelude.h"

namespace fastcbm::cpu::portable {

FASTCBM_VECTORS(16);
constexpr const char* kIsa = "portable";
constexpr int kTileRows = 3;
constexpr bool kHasInt8Dot = false;
// Whether dot_int8 reads `a` as unsigned bytes; it always reads `b` as signed ones.
constexpr bool kUnsignedDot = false;
// Whether dot_int8 adds pairs of products in 16 bits, where they may saturate.
constexpr bool kNarrowDot = false;

typedef uint16_t Halves __attribute__((vector_size(8)));
typedef uint8_t Bytes __attribute__((vector_size(4)));

FASTCBM_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
FASTCBM_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
FASTCBM_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

// Good to 11 bits or more.
FASTCBM_INLINE Floats rough_reciprocal(Floats x) { return 1.0f / x; }

// Bit i is set if lane i is not zero.
FASTCBM_INLINE unsigned nonzero_lanes(Floats x) {
  const Ints bits = (x != 0) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

// Each lane adds the four products of its bytes.
FASTCBM_INLINE Ints dot_int8(Ints sum, Words a, Words b) {
  FASTCBM_UNROLL
  for (int shift = 0; shift < 32; shift += 8)
    sum += (Ints(a << shift) >> 24) * (Ints(b << shift) >> 24);
  return sum;
}

// Loads 16-bit items into the high halves of the lanes, and stores those halves.
FASTCBM_INLINE Words load_high_halves(const uint16_t* from) {
  return Words{from[0], from[1], from[2], from[3]} << 16;
}
FASTCBM_INLINE void store_high_halves(uint16_t* to, Words x) {
  const Halves halves = __builtin_convertvector(x >> 16, Halves);
  std::memcpy(to, &halves, sizeof halves);
}

FASTCBM_INLINE void store_low_bytes(uint8_t* to, Words x) {
  const Bytes bytes = __builtin_convertvector(x, Bytes);
  std::memcpy(to, &bytes, sizeof bytes);
}

#include "cpu/build.h"

}  // namespace fastcbm::cpu::portable

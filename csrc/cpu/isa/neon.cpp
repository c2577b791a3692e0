// NEON with dot products: Armv8.2 and later. portable.cpp says what each definition means.
#ifdef __aarch64__
#include "cpu/isa/prelude.h"

#ifdef __clang__
FASTCBM_BEGIN_TARGET("dotprod")
#else
FASTCBM_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
namespace fastcbm::cpu::neon {

FASTCBM_VECTORS(16);
constexpr const char* kIsa = "neon";
constexpr int kTileRows = 5;
constexpr bool kHasInt8Dot = true, kUnsignedDot = false, kNarrowDot = false;

FASTCBM_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
FASTCBM_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
FASTCBM_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
FASTCBM_INLINE Floats rough_reciprocal(Floats x) {
  const float32x4_t estimate = vrecpeq_f32(x);
  return estimate * vrecpsq_f32(x, estimate);
}
FASTCBM_INLINE unsigned nonzero_lanes(Floats x) {
  return vaddvq_u32(uint32x4_t(Words(x != 0) & Words{1, 2, 4, 8}));
}

FASTCBM_INLINE Ints dot_int8(Ints sum, Words a, Words b) {
  return vdotq_s32(sum, int8x16_t(a), int8x16_t(b));
}

FASTCBM_INLINE Words load_high_halves(const uint16_t* from) {
  return vshll_n_u16(vld1_u16(from), 16);
}
FASTCBM_INLINE void store_high_halves(uint16_t* to, Words x) { vst1_u16(to, vshrn_n_u32(x, 16)); }
FASTCBM_INLINE void store_low_bytes(uint8_t* to, Words x) {
  const uint16x4_t halves = vmovn_u32(x);
  const uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
  std::memcpy(to, &bytes, kLanes);
}

#include "cpu/build.h"

}  // namespace fastcbm::cpu::neon
FASTCBM_END_TARGET
#endif

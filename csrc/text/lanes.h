// Vectors of 16 bytes, which every processor that we build for has.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace fastcbm::text {

using Bytes = uint8_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

template <class Vector>
Vector load_lanes(const void* from) {
  Vector lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

// Gives a bit for each byte of a comparison's result.
template <class Comparison>
uint64_t byte_bits(Comparison comparison) {
#ifdef __SSE2__
  return _mm_movemask_epi8(__m128i(comparison));
#else
  uint64_t halves[2];
  std::memcpy(halves, &comparison, sizeof halves);
  // The product gathers the top bits of all eight bytes in its last one.
  for (uint64_t& half : halves) half = (half & 0x8080808080808080) * 0x0002040810204081 >> 56;
  return halves[0] | halves[1] << 8;
#endif
}

}  // namespace fastcbm::text

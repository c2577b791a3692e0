// Training keeps a term in one word: its feature in the low bits, and its value, at most 1, above.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fastcbm::sparse {

constexpr int kFeatureBits = 20;
constexpr float kValueSteps = (1 << (32 - kFeatureBits)) - 1;

inline uint32_t pack(uint32_t feature, float value) {
  return feature | uint32_t(std::min(value, 1.f) * kValueSteps + 0.5f) << kFeatureBits;
}
inline uint32_t feature_of(uint32_t term) { return term & ((1 << kFeatureBits) - 1); }
inline float value_of(uint32_t term) { return (term >> kFeatureBits) * (1 / kValueSteps); }

}  // namespace fastcbm::sparse

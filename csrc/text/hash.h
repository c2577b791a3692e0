// A hash that grows by a character at a time, so that every prefix of a word costs one step.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace fastcbm::text {

inline uint64_t extend_hash(uint64_t hash, char32_t point) {
  return (std::rotl(hash, 23) ^ point) * 0x9E3779B97F4A7C15;
}

inline uint64_t hash_of(uint64_t seed, std::u32string_view piece) {
  for (const char32_t point : piece) seed = extend_hash(seed, point);
  return seed;
}

}  // namespace fastcbm::text

// Small helpers on top of the hardware primitives.
#pragma once

#include "cuda/hardware.cuh"
#include "cuda/kernels.h"

namespace fastcbm::cuda {

constexpr int kWarp = 32;
constexpr float kLog2E = 1.4426950408889634f;
// Eight spare values after each row of a shared tile spread ldmatrix's rows over all banks.
constexpr int kSkew = 8;

FASTCBM_DEVICE int lane_index() { return thread_index() % kWarp; }
FASTCBM_DEVICE int warp_index() { return thread_index() / kWarp; }
// The row and the first column that this lane holds of an mma's sums.
FASTCBM_DEVICE int lane_row() { return lane_index() / 4; }
FASTCBM_DEVICE int lane_column() { return lane_index() % 4 * 2; }

template <class Value>
FASTCBM_DEVICE Value lesser(Value a, Value b) {
  return b < a ? b : a;
}
template <class Value>
FASTCBM_DEVICE Value greater(Value a, Value b) {
  return a < b ? b : a;
}

// Eight 16-bit values, moved as one.
struct alignas(16) Eight {
  uint32_t pairs[4];
};

template <class T>
FASTCBM_DEVICE Eight load_eight(const T* from) {
  return *reinterpret_cast<const Eight*>(from);
}

template <class T>
FASTCBM_DEVICE void add_eight(float (&sums)[8], const Eight values) {
  FASTCBM_UNROLL
  for (int i = 0; i < 8; ++i) sums[i] += unpack<T>(values.pairs[i / 2], i % 2);
}

template <class T>
FASTCBM_DEVICE void store_eight(T* to, const float (&values)[8]) {
  Eight packed;
  FASTCBM_UNROLL
  for (int i = 0; i < 4; ++i) packed.pairs[i] = pack<T>(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Eight*>(to) = packed;
}

template <class T>
FASTCBM_DEVICE uint32_t load_pair(const T* from) {
  return *reinterpret_cast<const uint32_t*>(from);
}
template <class T>
FASTCBM_DEVICE void store_pair(T* to, uint32_t pair) {
  *reinterpret_cast<uint32_t*>(to) = pair;
}

template <class T>
FASTCBM_DEVICE float load_one(const T* from) {
  return unpack<T>(*reinterpret_cast<const uint16_t*>(from), 0);
}
template <class T>
FASTCBM_DEVICE void store_one(T* to, float value) {
  *reinterpret_cast<uint16_t*>(to) = pack<T>(value, 0);
}

// An mma's `a`, from the 16 x 16 corner of a shared tile.
template <class T>
FASTCBM_DEVICE void load_a(uint32_t (&a)[4], const T* corner, int stride) {
  load_matrices(a, corner + lane_index() % 16 * stride + lane_index() / 16 * 8);
}

// Two successive `b`, from a shared tile of [8 columns, 32 of depth].
template <class T>
FASTCBM_DEVICE void load_two_b(uint32_t (&b)[4], const T* corner, int stride) {
  load_matrices(b, corner + lane_index() % 8 * stride + lane_index() / 8 * 8);
}

// The same from [32 of depth, 8 columns].
template <class T>
FASTCBM_DEVICE void load_two_b_down(uint32_t (&b)[4], const T* corner, int stride) {
  load_matrices<true>(b, corner + lane_index() * stride);
}

FASTCBM_DEVICE float sum_lanes(float value) {
  FASTCBM_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) value += shuffle_xor(value, distance);
  return value;
}

// The whole warp searches, since each round waits for memory: three find one text in 32,768.
template <class Holds>
FASTCBM_DEVICE int last_text_where(const Texts& texts, Holds holds) {
  int low = 0;
  for (int span = texts.count; span > 1;) {
    span = (span + kWarp - 1) / kWarp;
    const int text = low + lane_index() * span;
    low += (count_lanes(text < texts.count && holds(text)) - 1) * span;
  }
  return low;
}

// Cut the tokens into slots of `size`, and give each text one slot more. Text b then has at least
// as many slots as it needs tiles, from first_slot(b) on, and no prefix sum has to be computed.
FASTCBM_DEVICE int first_slot(const Texts& texts, int text, int size) {
  return int(texts.offsets[text]) / size + text;
}

FASTCBM_DEVICE int text_of_slot(const Texts& texts, int slot, int size) {
  return last_text_where(texts, [&](int text) { return first_slot(texts, text, size) <= slot; });
}

inline int64_t tiles_of(int64_t count, int size) { return (count + size - 1) / size; }

// Calls use(T{}) with the target's 16-bit type.
template <class Use>
void with_type(Target target, Use use) {
  target.bf16 ? use(Bf16{}) : use(Fp16{});
}

}  // namespace fastcbm::cuda

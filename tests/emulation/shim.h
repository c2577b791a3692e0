// csrc/cuda/hardware.cuh on the CPU, with one fiber for each thread. It is as unkind as the
// programming model allows: a warp runs alone from one barrier to the next, in shuffled order,
// shared memory starts as NaN, and an async copy writes NaN at once and its data only at the wait.
// The layouts are those of the PTX manual, "Matrix Fragments for mma.m16n8k16" and "ldmatrix".
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#define FASTCBM_KERNEL(...)
#define FASTCBM_DEVICE inline
#define FASTCBM_UNROLL
#define FASTCBM_ROLLED

namespace fastcbm::cuda {

struct Bf16 {
  uint16_t bits;
};
struct Fp16 {
  uint16_t bits;
};

namespace shim {

enum Collective { kShuffle, kMma, kLoadMatrices };
struct Offer {
  float values[12];
  uint32_t word;
  const void* address;
};

extern int thread, block[2], shared_limit;
extern char* shared;

// Waits until all 32 lanes have made an offer, and returns them.
const Offer* exchange(Collective collective, const Offer& offer);
void barrier();
void check_shared(const void* sixteen_bytes);
void start_copy(void* to, const void* from, bool real);
void finish_copies();
void run_grid(int64_t blocks_x, int blocks_y, int threads, int shared_bytes,
              const std::function<void()>& kernel);

}  // namespace shim

inline int thread_index() { return shim::thread; }
inline int block_x() { return shim::block[0]; }
inline int block_y() { return shim::block[1]; }
inline void sync_block() { shim::barrier(); }
inline char* shared_memory() { return shim::shared; }
inline void atomic_max(uint64_t* at, uint64_t value) { *at = std::max(*at, value); }
inline void copy_async(void* to, const void* from, bool real = true) {
  shim::start_copy(to, from, real);
}
inline void wait_copies() { shim::finish_copies(); }

inline uint32_t bits_of(float x) { return std::bit_cast<uint32_t>(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

template <class Value>
Value shuffle_xor(Value value, int distance) {
  const shim::Offer* offers =
      shim::exchange(shim::kShuffle, {{}, std::bit_cast<uint32_t>(value), nullptr});
  return std::bit_cast<Value>(offers[shim::thread % 32 ^ distance].word);
}

template <class T>
uint32_t pack(float low, float high) {
  const auto round = [](float x) -> uint32_t {
    if constexpr (std::is_same_v<T, Fp16>) return std::bit_cast<uint16_t>(_Float16(x));
    return std::isnan(x) ? 0x7FFF : (bits_of(x) + 0x7FFF + (bits_of(x) >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <class T>
float unpack(uint32_t pair, int half) {
  const uint16_t bits = pair >> 16 * half;
  if constexpr (std::is_same_v<T, Fp16>) return std::bit_cast<_Float16>(bits);
  return std::bit_cast<float>(uint32_t(bits) << 16);
}

template <class T>
void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  shim::Offer offer;
  const uint32_t words[] = {a[0], a[1], a[2], a[3], b0, b1};
  for (int i = 0; i < 12; ++i) offer.values[i] = unpack<T>(words[i / 2], i % 2);
  const shim::Offer* lanes = shim::exchange(shim::kMma, offer);
  const int lane = shim::thread % 32;
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + 8 * (i / 2), column = lane % 4 * 2 + i % 2;
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) {
      const float left = lanes[row % 8 * 4 + k % 8 / 2].values[k / 8 * 4 + row / 8 * 2 + k % 2];
      sums[i] += left * lanes[column * 4 + k % 8 / 2].values[8 + k / 8 * 2 + k % 2];
    }
  }
}

template <bool Transposed = false>
void load_matrices(uint32_t (&out)[4], const void* row) {
  shim::check_shared(row);
  const shim::Offer* lanes = shim::exchange(shim::kLoadMatrices, {{}, 0, row});
  const int group = shim::thread % 32 / 4, first = shim::thread % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto element = [&](int r, int c) -> uint32_t {
      return static_cast<const uint16_t*>(
          lanes[8 * i + (Transposed ? c : r)].address)[Transposed ? r : c];
    };
    out[i] = element(group, first) | element(group, first + 1) << 16;
  }
}

inline int shared_memory_limit(int) { return shim::shared_limit; }
inline int count_devices() { return 0; }

template <class Arguments>
void launch(void (*kernel)(Arguments), int, uintptr_t, int64_t blocks_x, int blocks_y, int threads,
            int shared_bytes, const Arguments& arguments) {
  shim::run_grid(blocks_x, blocks_y, threads, shared_bytes, [&] { kernel(arguments); });
}

}  // namespace fastcbm::cuda

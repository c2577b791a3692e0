// csrc/cuda/hardware.cuh on the CPU, with one fiber for each thread. It is as unkind as the
// programming model allows: a warp runs alone from one barrier to the next, in shuffled order,
// shared memory starts as NaN, and an async copy writes NaN at once and its data only at the wait.
// The blocks of a team run together, and one may be as far ahead as their messages let it.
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

struct Card {
  int shared_limit, multiprocessors;
  bool has_clusters;
};

extern Card card;
extern int thread, block[2], blocks_x;
extern char* shared;

// Waits until all 32 lanes have made an offer, and returns them.
const Offer* exchange(Collective collective, const Offer& offer);
void barrier(bool of_cluster);
// Lets other threads run. A team of which no thread does anything else has hung.
void pause();
void note_message();
void* in_block(int block, void* at);
void check_shared(const void* sixteen_bytes);
void start_copy(void* to, const void* from, bool real);
void end_copy_group();
void finish_copies(int groups_left);
void run_grid(Grid grid, const std::function<void()>& kernel);

struct Barrier {
  int32_t missing_bytes;
  uint16_t is_expecting, phase;

  void add(int bytes) {
    missing_bytes += bytes;
    if (is_expecting && !missing_bytes) *this = {0, false, uint16_t(phase + 1)};
    note_message();
  }
};

}  // namespace shim

inline int thread_index() { return shim::thread; }
inline int block_x() { return shim::block[0]; }
inline int block_y() { return shim::block[1]; }
inline int blocks_x() { return shim::blocks_x; }
inline void sync_block() { shim::barrier(false); }
inline char* shared_memory() { return shim::shared; }
inline void copy_async(void* to, const void* from, bool real = true) {
  shim::start_copy(to, from, real);
}
inline void wait_copies() { shim::end_copy_group(), shim::finish_copies(0); }
inline void end_copy_group() { shim::end_copy_group(); }
inline void wait_older_copies() { shim::finish_copies(1); }

inline void publish(uint64_t* at, uint64_t word) { *at = word, shim::note_message(); }
inline uint64_t poll(const uint64_t* at) { return shim::pause(), *at; }

inline void sync_cluster() { shim::barrier(true); }
inline void start_barrier(uint64_t* barrier) { *barrier = 0; }
inline void expect_bytes(uint64_t* at, int bytes) {
  shim::Barrier* const barrier = reinterpret_cast<shim::Barrier*>(at);
  barrier->is_expecting = true;
  barrier->add(bytes);
}
inline void send_word(int block, uint32_t* at, uint64_t* barrier, uint32_t word) {
  *static_cast<uint32_t*>(shim::in_block(block, at)) = word;
  static_cast<shim::Barrier*>(shim::in_block(block, barrier))->add(-4);
}
inline void wait_phase(uint64_t* barrier, int parity) {
  while (reinterpret_cast<shim::Barrier*>(barrier)->phase % 2 == parity) shim::pause();
}

inline uint32_t bits_of(float x) { return std::bit_cast<uint32_t>(x); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }
inline float square_root(float x) { return std::sqrt(x); }
inline float fast_tanh(float x) { return std::tanh(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

inline const shim::Offer* words_of_warp(uint32_t word) {
  return shim::exchange(shim::kShuffle, {{}, word, nullptr});
}

template <class Value>
Value shuffle(Value value, int lane) {
  return std::bit_cast<Value>(words_of_warp(std::bit_cast<uint32_t>(value))[lane % 32].word);
}

template <class Value>
Value shuffle_xor(Value value, int distance) {
  return shuffle(value, shim::thread ^ distance);
}

inline int count_lanes(bool holds) {
  const shim::Offer* lanes = words_of_warp(holds);
  return std::count_if(lanes, lanes + 32, [](const shim::Offer& lane) { return lane.word; });
}

inline uint32_t transpose(uint32_t pair) {
  const shim::Offer* lanes = words_of_warp(pair);
  const int row = shim::thread % 32 / 4, first = shim::thread % 4 * 2;
  const auto element = [&](int r) { return lanes[4 * r + row / 2].word >> row % 2 * 16 & 0xFFFF; };
  return element(first) | element(first + 1) << 16;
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

inline int shared_memory_limit(int) { return shim::card.shared_limit; }
inline int multiprocessors(int) { return shim::card.multiprocessors; }
inline Driver find_driver() { return {}; }

template <class Arguments>
bool runs_in_clusters(void (*)(Arguments), int) {
  return shim::card.has_clusters;
}

template <class Arguments>
void launch(void (*kernel)(Arguments), Target, Grid grid, const Arguments& arguments) {
  shim::run_grid(grid, [&] { kernel(arguments); });
}

}  // namespace fastcbm::cuda

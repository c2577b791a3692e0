// The scores of MIX attention, which every pass walks:
//
//   S_g = Q_g K_g';    J_h = sum over g of Λ[h, g] S_g / 8;    P_h = softmax(J_h)
//
// A block keeps kTile tokens of one text as rows, and streams all of the text's tokens past them
// as columns: queries against keys, or keys against queries. Sums are then always along a row, and
// need no atomics. Mixing needs every head of a pair together, so each of 2 x 4 warps takes 16 rows
// and 8 columns of all heads, and a thread mixes its four pairs in registers.
#pragma once

#include "cuda/common.cuh"

namespace fastcbm::cuda {

constexpr int kTile = 32, kAttentionWarps = 8, kAttentionThreads = kAttentionWarps * kWarp;
constexpr int kColumnWarps = 4;
constexpr float kScoreScale = 0.125f;
static_assert(kHeadWidth * kScoreScale * kScoreScale == 1);

enum Side { kQueries, kKeys };
// What is known of each token and head, in the order in which the passes find it.
enum Statistic { kLogSums, kPulls, kMeans };

struct AttentionArguments {
  MixAttentionCall call;
  int stages;  // With two, the next columns load while these are used. Small cards have one.
};

// A tile of tokens in shared memory has their vectors, and then the first `Known` statistics.
template <class T, int Heads, int Known>
class Sweep {
 public:
  static constexpr int kWidth = Heads * kHeadWidth, kStride = kWidth + kSkew;
  static constexpr int kTileBytes = 2 * kTile * kStride + 4 * Known * kTile * Heads;
  // The last pass keeps a tile of every head's scores there, and the others each warp's sums.
  static constexpr int kScratchStride = kTile + kSkew;
  static constexpr int kScratchBytes =
      Heads * kTile * (Known > kMeans ? 2 * kScratchStride : 4 * kColumnWarps);
  static constexpr int shared_bytes(int stages) {
    return (1 + stages) * kTileBytes + kScratchBytes + 4 * Heads * Heads;
  }

  int text, start, length, first_row;

  FASTCBM_DEVICE explicit Sweep(const AttentionArguments& arguments)
      : call_(arguments.call), stages_(arguments.stages) {
    text = text_of_slot(call_.texts, block_x(), kTile);
    start = call_.texts.offsets[text];
    length = int(call_.texts.offsets[text + 1]) - start;
    first_row = (block_x() - first_slot(call_.texts, text, kTile)) * kTile;
  }

  FASTCBM_DEVICE bool has_rows() const { return first_row < length; }
  FASTCBM_DEVICE float* mixing() const { return reinterpret_cast<float*>(shared_memory()); }
  FASTCBM_DEVICE char* scratch() const { return shared_memory() + 4 * Heads * Heads; }

  // Where in the tile this thread's pair `held` lies, as mma numbers them.
  FASTCBM_DEVICE static int row_of(int held) {
    return warp_index() / kColumnWarps * 16 + held / 2 * 8 + lane_row();
  }
  FASTCBM_DEVICE static int column_of(int held) {
    return warp_index() % kColumnWarps * 8 + lane_column() + held % 2;
  }
  FASTCBM_DEVICE float of_row(Statistic which, int held, int head) const {
    return statistics(tile(0))[(which * kTile + row_of(held)) * Heads + head];
  }
  FASTCBM_DEVICE float of_column(Statistic which, int held, int head) const {
    return statistics(tile(1 + stage_))[(which * kTile + column_of(held)) * Heads + head];
  }

  // For each tile of columns, calls visit(scores, first column) in the warps that have a real pair;
  // and then after(the columns' tile, whether it was visited), which may use the barrier.
  template <class Visit, class After>
  FASTCBM_DEVICE void run(Side rows, Visit visit, After after) {
    const Side columns = Side(1 - rows);
    fetch(tile(0), rows, first_row);
    fetch(tile(1), columns, 0);
    if (thread_index() < Heads * Heads) {
      mixing()[thread_index()] =
          load_one(static_cast<const T*>(call_.mixing) + thread_index()) * (kScoreScale * kLog2E);
    }
    const int warp_row = warp_index() / kColumnWarps * 16,
              warp_column = warp_index() % kColumnWarps * 8;
    for (int first = 0; first < length; first += kTile, stage_ ^= stages_ - 1) {
      wait_copies();
      sync_block();
      const bool more = first + kTile < length;
      if (more && stages_ == 2) fetch(tile(2 - stage_), columns, first + kTile);

      const bool is_real = greater(first_row + warp_row, first + warp_column) < length;
      if (is_real) {
        const T* a_corner = tile(0) + warp_row * kStride;
        const T* b_corner = tile(1 + stage_) + warp_column * kStride;
        float scores[Heads][4] = {};
        FASTCBM_UNROLL
        for (int i = 0; i < 2 * Heads; ++i) {
          // The heads take turns, so that a product seldom waits for the one before.
          const int head = i % Heads, k = head * kHeadWidth + i / Heads * 32;
          uint32_t a[4], b[4];
          load_two_b(b, b_corner + k, kStride);
          FASTCBM_UNROLL
          for (int half = 0; half < 2; ++half) {
            load_a(a, a_corner + k + 16 * half, kStride);
            mma<T>(scores[head], a, b[2 * half], b[2 * half + 1]);
          }
        }
        visit(scores, first);
      }
      after(tile(1 + stage_), is_real);

      if (more && stages_ == 1) {
        sync_block();
        fetch(tile(1), columns, first + kTile);
      }
    }
  }

  template <class Visit>
  FASTCBM_DEVICE void run(Side rows, Visit visit) {
    run(rows, visit, [](const T*, bool) {});
  }

  // J of one head, in base 2.
  FASTCBM_DEVICE void mix(float (&mixed)[4], const float (&scores)[Heads][4], int head) const {
    FASTCBM_UNROLL
    for (int held = 0; held < 4; ++held) mixed[held] = 0;
    FASTCBM_UNROLL
    for (int i = 0; i < Heads * 4; ++i)
      mixed[i % 4] += mixing()[head * Heads + i / 4] * scores[i / 4][i % 4];
  }

  // Folds each row's values, [head][2 rows] in every thread, over the threads that share the row.
  // Calls write(index into [tokens, heads], result) once for each real row and head.
  template <class Combine, class Write>
  FASTCBM_DEVICE void reduce_rows(const float (&values)[Heads][2], Combine combine,
                                  Write write) const {
    float* const partial = reinterpret_cast<float*>(scratch());  // [column warp][row][head]
    FASTCBM_UNROLL
    for (int i = 0; i < 2 * Heads; ++i) {
      float value = values[i / 2][i % 2];
      value = combine(value, shuffle_xor(value, 1));
      value = combine(value, shuffle_xor(value, 2));
      if (lane_column() == 0)
        partial[(warp_index() % kColumnWarps * kTile + row_of(i % 2 * 2)) * Heads + i / 2] = value;
    }
    sync_block();
    const int slot = thread_index();
    if (slot >= lesser(kTile, length - first_row) * Heads) return;
    float value = partial[slot];
    for (int warp = 1; warp < kColumnWarps; ++warp)
      value = combine(value, partial[warp * kTile * Heads + slot]);
    write((start + first_row) * Heads + slot, value);
  }

 private:
  FASTCBM_DEVICE T* tile(int index) const {
    return reinterpret_cast<T*>(scratch() + kScratchBytes + index * kTileBytes);
  }

  FASTCBM_DEVICE static float* statistics(T* tile) {
    return reinterpret_cast<float*>(tile + kTile * kStride);
  }

  // Tokens past the text's end become zeros.
  FASTCBM_DEVICE void fetch(T* to, Side side, int first) const {
    constexpr int kEights = kWidth / 8, kRowStep = kAttentionThreads / kEights;
    const int k = thread_index() % kEights * 8, last = length - 1 - first;
    const T* from = static_cast<const T*>(call_.queries_keys) +
                    (int64_t(start + first) * 2 + side) * kWidth + k;
    FASTCBM_UNROLL
    for (int i = 0; i < kTile; i += kRowStep) {
      const int row = i + thread_index() / kEights;
      copy_async(to + row * kStride + k, from + lesser(row, last) * 2 * kWidth, row <= last);
    }
    const int at = 4 * thread_index(), which = at / (kTile * Heads), row = at / Heads % kTile;
    if (which >= Known) return;
    const float* known = which == kLogSums ? call_.log_sums
                         : which == kPulls ? call_.pulls
                                           : call_.means;
    copy_async(statistics(to) + at,
               known + (start + first + lesser(row, last)) * Heads + at % Heads, row <= last);
  }

  const MixAttentionCall& call_;
  int stages_, stage_ = 0;
};

template <class Shape>
void launch_sweep(void (*kernel)(AttentionArguments), const MixAttentionCall& call, Target target,
                  int sides = 1) {
  const int stages = Shape::shared_bytes(2) <= shared_memory_limit(target.device) ? 2 : 1;
  const int64_t tiles = attention_tiles(call.texts.count, call.texts.tokens);
  launch(kernel, target, {tiles, sides, kAttentionThreads, Shape::shared_bytes(stages)},
         AttentionArguments{call, stages});
}

// Calls use(T{}, the number of heads as a constant).
template <class Use>
void with_heads(const MixAttentionCall& call, Target target, Use use) {
  with_type(target, [&](auto type) {
    call.heads == 8 ? use(type, std::integral_constant<int, 8>())
                    : use(type, std::integral_constant<int, 4>());
  });
}

}  // namespace fastcbm::cuda

// conv: for each branch, with tap[k](t) the k-th block of token t's table row (zero past the end),
//
//   d[t] = relu(b1 + sum over k of tap[k](t + k))
//   pooled = max over t of d[t]                                  in a plain branch
//   pooled = max over t of relu(b2 + G0 d[t] + G1 d[t + 1])      in a deep one
//
// A block takes one branch over kRows positions, which may span texts. It sums d into shared
// memory; each tap of G is then a product with d shifted by a row, on 2 x 4 warps of 64 x 32, and
// the max is its epilogue. No feature map is written. Blocks meet in an atomic max, which has the
// same result in any order.
#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRows = 128, kColumns = kChannelStep, kDepth = 32;
constexpr int kWarpRows = 64, kWarpColumns = 32;
constexpr int kWeightStride = kDepth + kSkew, kStage = kColumns * kWeightStride;

// The position `place` of a text. Those from `length` on have no token.
struct Place {
  int text, place, length, token;
};

FASTCBM_DEVICE Place place_of(const Texts& texts, int position) {
  const int text = text_of_slot(texts, position, 1), start = texts.offsets[text];
  return {text, position - text - start, int(texts.offsets[text + 1]) - start, position - text};
}

// Eight channels of d.
template <class T>
FASTCBM_DEVICE void first_conv(float (&d)[8], const ConvCall& call, int branch, Place at,
                               int channel) {
  const int first_tap = call.first_taps[branch], window = call.first_taps[branch + 1] - first_tap;
  const int64_t stride = call.first_taps[call.branches] * call.channels;
  const T* taps = static_cast<const T*>(call.table) + first_tap * call.channels + channel;
  FASTCBM_UNROLL
  for (int i = 0; i < 8; ++i) d[i] = call.first_bias[branch * call.channels + channel + i];
  for (int k = 0; k < lesser(window, at.length - at.place); ++k) {
    add_eight(d, taps + call.rows[at.token + k] * stride + k * call.channels);
  }
  FASTCBM_UNROLL
  for (int i = 0; i < 8; ++i) d[i] = greater(d[i], 0.0f);
}

// Folds a warp's 64 x 32 outputs into `best`, text by text. None is negative, so their bits order
// as integers; the low six give way to the row, so that one max finds value and winner together.
FASTCBM_DEVICE void pool(const ConvCall& call, int branch, const Place* places, int channel,
                         const float (&outputs)[4][4][4]) {
  for (int first = 0; first < kWarpRows;) {
    const Place at = places[first];
    if (at.place > at.length) break;  // Past the last text.
    const int last = first + at.length - at.place;
    FASTCBM_UNROLL
    for (int column = 0; column < 8; ++column) {
      uint32_t key = 0;
      FASTCBM_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int row = 8 * i + lane_row();
        const uint32_t bits =
            bits_of(outputs[i / 2][column / 2][i % 2 * 2 + column % 2]) & 0x7FFFFFC0;
        if (row >= first && row < last) key = greater<uint32_t>(key, bits | (kWarpRows - 1 - row));
      }
      FASTCBM_UNROLL
      for (int distance = 4; distance < kWarp; distance *= 2)
        key = greater(key, shuffle_xor(key, distance));
      if (lane_row() == column && key >= kWarpRows) {
        const uint32_t winner = at.place + (kWarpRows - 1 - key % kWarpRows) - first;
        const int64_t feature =
            (int64_t(at.text) * call.branches + branch) * call.channels + channel;
        atomic_max(call.best + feature + column / 2 * 8 + lane_column() + column % 2,
                   uint64_t(key - key % kWarpRows) << 32 | ~winner);
      }
    }
    first = last + 1;
  }
}

template <class T>
FASTCBM_KERNEL(kThreads)
void conv_kernel(ConvCall call) {
  const int channels = call.channels, stride = channels + kSkew;
  const int branch = call.branches - 1 - block_y(),
            deep = branch - (call.branches - call.deep_branches);
  T* const maps = reinterpret_cast<T*>(shared_memory());  // [kRows + 1][stride]
  T* const stages = maps + (kRows + 1) * stride;          // [2][kColumns][kWeightStride]
  Place* const places = reinterpret_cast<Place*>(stages + 2 * kStage);

  if (thread_index() <= kRows)
    places[thread_index()] = place_of(call.texts, block_x() * kRows + thread_index());
  sync_block();
  for (int i = thread_index(); i < (kRows + 1) * channels / 8; i += kThreads) {
    const int row = i / (channels / 8), channel = i % (channels / 8) * 8;
    float d[8];
    first_conv<T>(d, call, branch, places[row], channel);
    store_eight(maps + row * stride + channel, d);
  }
  sync_block();

  const int warp_row = warp_index() / 4 * kWarpRows, warp_column = warp_index() % 4 * kWarpColumns;
  const T* const warp_maps = maps + warp_row * stride;
  for (int first = 0; first < channels; first += kColumns) {
    float outputs[4][4][4] = {};  // [16 rows][8 columns][as mma holds them]
    if (deep >= 0) {
      const T* weight =
          static_cast<const T*>(call.second_weight) + (2 * deep * channels + first) * channels;
      const int steps_per_tap = channels / kDepth, steps = 2 * steps_per_tap;
      const auto fetch = [&](int step) {
        const T* from =
            weight + step / steps_per_tap * channels * channels + step % steps_per_tap * kDepth;
        for (int i = thread_index(); i < kColumns * kDepth / 8; i += kThreads) {
          const int column = i / (kDepth / 8), k = i % (kDepth / 8) * 8;
          copy_async(stages + step % 2 * kStage + column * kWeightStride + k,
                     from + column * channels + k);
        }
      };
      fetch(0);  // The steps are even, so a warp that is still in the last reads the other stage.
      for (int step = 0; step < steps; ++step) {
        wait_copies();
        sync_block();
        if (step + 1 < steps) fetch(step + 1);
        uint32_t a[4], b[4][4];
        FASTCBM_UNROLL
        for (int n = 0; n < 4; ++n)
          load_two_b(b[n], stages + step % 2 * kStage + (warp_column + 8 * n) * kWeightStride,
                     kWeightStride);
        const T* shifted =
            warp_maps + step / steps_per_tap * stride + step % steps_per_tap * kDepth;
        FASTCBM_UNROLL
        for (int i = 0; i < 8; ++i) {
          const int m = i % 4, half = i / 4;
          load_a(a, shifted + 16 * m * stride + 16 * half, stride);
          FASTCBM_UNROLL
          for (int n = 0; n < 4; ++n) mma<T>(outputs[m][n], a, b[n][2 * half], b[n][2 * half + 1]);
        }
      }
    }
    FASTCBM_UNROLL
    for (int i = 0; i < 64; ++i) {
      const int m = i / 16, n = i / 4 % 4, held = i % 4;
      const int row = 16 * m + held / 2 * 8 + lane_row(),
                channel = first + warp_column + 8 * n + lane_column();
      float& output = outputs[m][n][held];
      output = deep >= 0
                   ? greater(output + call.second_bias[deep * channels + channel + held % 2], 0.0f)
                   : unpack<T>(load_pair(warp_maps + row * stride + channel), held % 2);
    }
    pool(call, branch, places + warp_row, first + warp_column, outputs);
  }
}

// Backward, this writes d again and spreads each pooled gradient to its winner. What follows are
// plain products, which torch does: gathering G's rows for each text would read far more.
template <class T>
FASTCBM_KERNEL(kThreads)
void conv_backward_kernel(ConvCall call) {
  const int branch = block_y(), deep = branch - (call.branches - call.deep_branches);
  const int64_t positions = call.texts.tokens + call.texts.count;
  const int64_t first = (int64_t(block_x()) * kThreads + thread_index()) * 8;
  if (first >= positions * call.channels) return;
  const Place at = place_of(call.texts, first / call.channels);
  const int channel = first % call.channels;
  const int64_t feature = (int64_t(at.text) * call.branches + branch) * call.channels + channel;
  float values[8];
  FASTCBM_UNROLL
  for (int i = 0; i < 8; ++i)
    values[i] = call.winners[feature + i] == at.place ? call.d_pooled[feature + i] : 0;
  store_eight(static_cast<T*>(call.d_outputs) + branch * positions * call.channels + first, values);
  if (deep < 0) return;
  first_conv<T>(values, call, branch, at, channel);
  store_eight(static_cast<T*>(call.maps) + deep * positions * call.channels + first, values);
}

}  // namespace

int device_count() { return count_devices(); }

void conv(const ConvCall& call, Target target) {
  const int tiles = (call.texts.tokens + call.texts.count + kRows - 1) / kRows;
  const int bytes =
      2 * ((kRows + 1) * (call.channels + kSkew) + 2 * kStage) + (kRows + 1) * sizeof(Place);
  with_type(target, [&](auto type) {
    launch(conv_kernel<decltype(type)>, target.device, target.stream, tiles, call.branches,
           kThreads, bytes, call);
  });
}

void conv_backward(const ConvCall& call, Target target) {
  const int64_t eights = int64_t(call.texts.tokens + call.texts.count) * call.channels / 8;
  with_type(target, [&](auto type) {
    launch(conv_backward_kernel<decltype(type)>, target.device, target.stream,
           (eights + kThreads - 1) / kThreads, call.branches, kThreads, 0, call);
  });
}

}  // namespace fastcbm::cuda

// conv: for each branch, with tap[k](t) the k-th block of token t's table row (zero past the end),
//
//   d[t] = relu(b1 + sum over k of tap[k](t + k))
//   pooled = max over t of d[t]                                  in a plain branch
//   pooled = max over t of relu(b2 + G0 d[t] + G1 d[t + 1])      in a deep one
//
// A block takes one branch over kRows positions, which may span texts. It sums d into shared
// memory; each tap of G is then a product with d shifted by a row, on 2 x 4 warps of 64 x 32, and
// the max is its epilogue. No feature map is written. Two blocks share a multiprocessor, so that
// one multiplies while the other waits for the table. A second kernel joins the parts of a text.
#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kThreads = 256;
// The last row of d serves only the output before it.
constexpr int kRows = 128, kOutputs = kRows - 1, kColumns = kChannelStep, kDepth = 32;
constexpr int kWarpRows = 64, kWarpColumns = 32;
constexpr int kStages = 3, kWeightStride = kDepth + kSkew, kStage = kColumns * kWeightStride;
constexpr int kRowsInFlight = 4, kTapsInFlight = 2;

// The position `place` of a text. Those from `length` on have no token.
struct Place {
  int text, place, length;
};

FASTCBM_DEVICE Place place_in(const Texts& texts, int text, int position) {
  const int start = texts.offsets[text];
  return {text, position - text - start, int(texts.offsets[text + 1]) - start};
}

// Eight channels of d at some places. row_of(i, k) is the table row of the k-th token from place i.
template <class T, int Count, class RowOf>
FASTCBM_DEVICE void first_conv(float (&d)[Count][8], const ConvCall& call, int branch, int channel,
                               const int (&tokens_left)[Count], RowOf row_of) {
  const int first_tap = call.first_taps[branch], window = call.first_taps[branch + 1] - first_tap;
  const int64_t stride = call.first_taps[call.branches] * call.channels;
  const T* taps = static_cast<const T*>(call.table) + first_tap * call.channels + channel;
  const Eight bias =
      load_eight(static_cast<const T*>(call.first_bias) + branch * call.channels + channel);
  FASTCBM_UNROLL
  for (int i = 0; i < 8 * Count; ++i) d[i / 8][i % 8] = unpack<T>(bias.pairs[i % 8 / 2], i % 2);
  FASTCBM_ROLLED
  for (int first = 0; first < window; first += kTapsInFlight) {
    Eight values[kTapsInFlight][Count] = {};
    FASTCBM_UNROLL
    for (int j = 0; j < kTapsInFlight * Count; ++j) {
      const int k = first + j / Count, i = j % Count;
      if (k < lesser(window, tokens_left[i]))
        values[j / Count][i] = load_eight(taps + row_of(i, k) * stride + k * call.channels);
    }
    FASTCBM_UNROLL
    for (int k = 0; k < kTapsInFlight; ++k) {
      if (first + k >= window) break;
      FASTCBM_UNROLL
      for (int i = 0; i < Count; ++i) add_eight<T>(d[i], values[k][i]);
    }
  }
  FASTCBM_UNROLL
  for (int i = 0; i < 8 * Count; ++i) d[i / 8][i % 8] = greater(d[i / 8][i % 8], 0.0f);
}

// Each run of kWarpRows outputs is a part, and a text has one slot in `best` for each that it
// meets.
FASTCBM_DEVICE int part_of(int position) {
  return position / kOutputs * 2 + position % kOutputs / kWarpRows;
}

// Writes the best of a warp's 64 x 32 outputs for each text. Positive floats order as their bits
// do, and the low six give way to the row, so that one max finds value and winner together.
FASTCBM_DEVICE void pool(const ConvCall& call, int part, int feature, const Place* places,
                         const float (&outputs)[4][4][4]) {
  const int rows = kWarpRows - part % 2;
  feature += lane_row() / 2 * 8 + lane_column() + lane_row() % 2;
  for (int first = 0; first < rows;) {
    const Place at = places[first];
    if (at.place > at.length) break;  // Past the last text.
    const int last = first + at.length - at.place;
    const int from = first - lane_row(), to = lesser(last, rows) - lane_row();
    int keys[8] = {};
    FASTCBM_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (8 * i < from || 8 * i >= to) continue;
      FASTCBM_UNROLL
      for (int column = 0; column < 8; ++column) {
        const uint32_t bits = bits_of(outputs[i / 2][column / 2][i % 2 * 2 + column % 2]);
        keys[column] = greater<int>(keys[column], (bits | (kWarpRows - 1)) ^ 8 * i);
      }
    }
    FASTCBM_UNROLL
    for (int column = 0; column < 8; ++column) keys[column] ^= lane_row();
    // Each round halves the columns that a lane keeps, until it has the one that is its row.
    FASTCBM_UNROLL
    for (int half = 4; half > 0; half /= 2) {
      const bool is_upper = lane_row() & half;
      FASTCBM_UNROLL
      for (int i = 0; i < half; ++i) {
        const int low = keys[i], high = keys[i + half];
        keys[i] = greater(is_upper ? high : low, shuffle_xor(is_upper ? low : high, 4 * half));
      }
    }
    call.best[int64_t(part + at.text) * (call.branches * call.channels) + feature] = keys[0];
    first = last + 1;
  }
}

template <int Channels>
constexpr int kSharedBytes = 2 * ((kRows + 1) * (Channels + kSkew) + kStages * kStage) +
                             kRows * sizeof(Place) + 4 * (kRows + kMostTaps);

template <class T, int Channels>
FASTCBM_KERNEL(kThreads, 2)
void conv_kernel(ConvCall call) {
  constexpr int kStride = Channels + kSkew, kStepsPerTap = Channels / kDepth;
  constexpr int kSteps = 2 * kStepsPerTap, kAllSteps = kSteps * Channels / kColumns;
  const int branch = call.branches - 1 - block_y(),
            deep = branch - (call.branches - call.deep_branches);
  T* const maps = reinterpret_cast<T*>(shared_memory());  // [kRows + 1][kStride]
  T* const stages = maps + (kRows + 1) * kStride;         // [kStages][kColumns][kWeightStride]
  Place* const places = reinterpret_cast<Place*>(stages + kStages * kStage);
  int* const table_rows = reinterpret_cast<int*>(places + kRows);

  const auto fetch = [&](int step) {
    const int column = thread_index() / (kDepth / 8), k = thread_index() % (kDepth / 8) * 8;
    const int row = (2 * deep + step / kStepsPerTap % 2) * Channels + step / kSteps * kColumns;
    FASTCBM_UNROLL
    for (int i = 0; i < kColumns && step < kAllSteps; i += kThreads / (kDepth / 8)) {
      copy_async(stages + step % kStages * kStage + (i + column) * kWeightStride + k,
                 static_cast<const T*>(call.second_weight) + (row + i + column) * Channels +
                     step % kStepsPerTap * kDepth + k);
    }
    end_copy_group();
  };
  if (deep >= 0) fetch(0), fetch(1);

  // Every text has a position, so those of the tile belong to the next kRows texts.
  const int first_position = block_x() * kOutputs;
  const int first_text = text_of_slot(call.texts, first_position, 1);
  if (const int token = first_position - first_text + thread_index();
      thread_index() < kRows + kMostTaps && token < call.texts.tokens) {
    table_rows[thread_index()] = call.rows[token];
  }
  if (thread_index() < kRows) {
    const int position = first_position + thread_index();
    int text = first_text;
    for (int leap = kRows / 2; leap > 0; leap /= 2) {
      if (text + leap < call.texts.count && first_slot(call.texts, text + leap, 1) <= position)
        text += leap;
    }
    places[thread_index()] = place_in(call.texts, text, position);
  }
  sync_block();

  const int channel = thread_index() % (Channels / 8) * 8;
  FASTCBM_ROLLED
  for (int first = thread_index() / (Channels / 8) * kRowsInFlight; first < kRows;
       first += kThreads / (Channels / 8) * kRowsInFlight) {
    int tokens[kRowsInFlight], tokens_left[kRowsInFlight];
    FASTCBM_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i) {
      const Place at = places[first + i];
      tokens[i] = first + i - (at.text - first_text);
      tokens_left[i] = at.length - at.place;
    }
    float d[kRowsInFlight][8];
    first_conv<T>(d, call, branch, channel, tokens_left,
                  [&](int i, int k) { return table_rows[tokens[i] + k]; });
    FASTCBM_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i)
      store_eight(maps + (first + i) * kStride + channel, d[i]);
  }
  sync_block();

  const int half = warp_index() / 4, warp_column = warp_index() % 4 * kWarpColumns;
  const T* const warp_maps = maps + half * kWarpRows * kStride;
  FASTCBM_ROLLED
  for (int first = 0; first < Channels; first += kColumns) {
    float outputs[4][4][4];  // [16 rows][8 columns][as mma holds them]
    FASTCBM_UNROLL
    for (int i = 0; i < 32; ++i) {
      const int m = i / 8, n = i / 2 % 4, lower = i % 2;
      const int column = first + warp_column + 8 * n + lane_column();
      const uint32_t start =
          deep >= 0 ? load_pair(static_cast<const T*>(call.second_bias) + deep * Channels + column)
                    : load_pair(warp_maps + (16 * m + 8 * lower + lane_row()) * kStride + column);
      outputs[m][n][2 * lower] = unpack<T>(start, 0);
      outputs[m][n][2 * lower + 1] = unpack<T>(start, 1);
    }
    FASTCBM_ROLLED
    for (int k = 0; k < kSteps && deep >= 0; ++k) {
      const int step = first / kColumns * kSteps + k;
      wait_older_copies();
      sync_block();
      uint32_t a[4], b[4][4];
      FASTCBM_UNROLL
      for (int n = 0; n < 4; ++n) {
        load_two_b(b[n], stages + step % kStages * kStage + (warp_column + 8 * n) * kWeightStride,
                   kWeightStride);
      }
      fetch(step + 2);
      const T* shifted = warp_maps + k / kStepsPerTap * kStride + k % kStepsPerTap * kDepth;
      FASTCBM_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int m = i % 4, depth = i / 4;
        load_a(a, shifted + 16 * m * kStride + 16 * depth, kStride);
        FASTCBM_UNROLL
        for (int n = 0; n < 4; ++n) mma<T>(outputs[m][n], a, b[n][2 * depth], b[n][2 * depth + 1]);
      }
    }
    pool(call, 2 * block_x() + half, branch * Channels + first + warp_column,
         places + half * kWarpRows, outputs);
  }
}

// A thread takes one feature of one text. Of equal parts the first wins.
template <class T>
FASTCBM_KERNEL(kThreads, 4)
void join_parts_kernel(ConvCall call) {
  const int text = block_x(), size = call.branches * call.channels;
  const int start = first_slot(call.texts, text, 1), end = first_slot(call.texts, text + 1, 1) - 1;
  for (int feature = thread_index(); feature < size; feature += kThreads) {
    int value = 0, winner = -1;
    for (int part = part_of(start); start < end && part <= part_of(end - 1); ++part) {
      const int key = call.best[int64_t(part + text) * size + feature],
                row = ~key & (kWarpRows - 1);
      if ((key & -kWarpRows) <= value) continue;
      value = key & -kWarpRows;
      winner = part / 2 * kOutputs + part % 2 * kWarpRows + row - start;
    }
    store_one(static_cast<T*>(call.pooled) + int64_t(text) * size + feature, float_of(value));
    call.winners[int64_t(text) * size + feature] = winner;
  }
}

// Backward, a warp takes one position of one branch. It writes d again, and spreads each pooled
// gradient to its winner: in a plain branch as the gradient of d, and in a deep one as that of the
// output here and of the one before, side by side. What follows are plain products, which torch
// does: gathering G's rows for each text would read far more.
template <class T>
FASTCBM_KERNEL(kThreads, 4)
void conv_backward_kernel(ConvCall call) {
  const int branch = block_y(), deep = branch - (call.branches - call.deep_branches);
  const int64_t positions = call.texts.tokens + call.texts.count;
  const int position = block_x() * (kThreads / kWarp) + warp_index(), channel = 8 * lane_index();
  if (position >= positions) return;
  const Place at = place_in(call.texts, text_of_slot(call.texts, position, 1), position);
  const int token = position - at.text;
  if (channel >= call.channels) return;
  if (branch == 0 && lane_index() < 2 && at.place < at.length)
    call.places[2 * token + lane_index()] = lane_index() ? at.place : position;

  const int64_t feature = (int64_t(at.text) * call.branches + branch) * call.channels + channel;
  const Eight d_pooled = load_eight(static_cast<const T*>(call.pooled) + feature);
  const Eight winners[] = {load_eight(call.winners + feature),
                           load_eight(call.winners + feature + 4)};
  T* const d_maps = static_cast<T*>(call.d_maps) +
                    (int64_t(position) * call.branches + branch) * 3 * call.channels + channel;
  const auto spread = [&](int slot, int place) {
    float values[8];
    FASTCBM_UNROLL
    for (int i = 0; i < 8; ++i) {
      const bool wins = place >= 0 && int(winners[i / 4].pairs[i % 4]) == place;
      values[i] = wins ? unpack<T>(d_pooled.pairs[i / 2], i % 2) : 0;
    }
    store_eight(d_maps + slot * call.channels, values);
  };
  spread(1, at.place);
  if (deep < 0) return spread(0, at.place);
  spread(2, at.place - 1);
  float d[1][8];
  first_conv<T>(d, call, branch, channel, {at.length - at.place},
                [&](int, int k) { return call.rows[token + k]; });
  store_eight(static_cast<T*>(call.maps) + (deep * positions + position) * call.channels + channel,
              d[0]);
}

}  // namespace

int64_t conv_slots(int64_t texts, int64_t tokens) {
  return 2 * tiles_of(tokens + texts, kOutputs) + texts;
}

void conv(const ConvCall& call, Target target) {
  const int64_t tiles = tiles_of(call.texts.tokens + call.texts.count, kOutputs);
  const bool is_wide = call.channels == 256;
  with_type(target, [&](auto type) {
    using T = decltype(type);
    launch(is_wide ? conv_kernel<T, 256> : conv_kernel<T, 128>, target,
           {tiles, call.branches, kThreads, is_wide ? kSharedBytes<256> : kSharedBytes<128>}, call);
    launch(join_parts_kernel<T>, target, {call.texts.count, 1, kThreads}, call);
  });
}

void conv_backward(const ConvCall& call, Target target) {
  const int64_t blocks = tiles_of(call.texts.tokens + call.texts.count, kThreads / kWarp);
  with_type(target, [&](auto type) {
    launch(conv_backward_kernel<decltype(type)>, target, {blocks, call.branches, kThreads}, call);
  });
}

}  // namespace fastcbm::cuda

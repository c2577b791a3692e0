// mix_attention, backward, from the gradients of the summaries (ds) and of `received` (dr):
//
//   pulls[j, h] = ds_h . x_j + dr[j, h]            dx_j = sum over h of received[j, h] ds_h
//   means[i, h] = sum over j of P_h[i, j] pulls[j, h]
//   dJ_h[i, j] = P_h[i, j] (pulls[j, h] - means[i, h]) / T
//   dS_g = sum over h of Λ[h, g] dJ_h / 8          dΛ[h, g] = sum over i, j of dJ_h S_g / 8
//   dQ_g = dS_g K_g                                dK_g = dS_g' Q_g
//
// dQ and dK are one kernel, whose blocks have either queries or keys as rows. All heads' sums would
// not fit in a warp, so each tile of dS goes through shared memory, and warp g multiplies head g.
// A block also sums its part of the biases' gradients. The keys' bias has none, since it adds the
// same to a whole row of a softmax.
#include "cuda/mix_scores.cuh"

namespace fastcbm::cuda {
namespace {

// A warp takes one token.
template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads, 2)
void pulls_kernel(MixAttentionCall call) {
  const int64_t token = int64_t(block_x()) * kAttentionWarps + warp_index();
  if (token >= call.texts.tokens) return;
  const int text =
      last_text_where(call.texts, [&](int text) { return call.texts.offsets[text] <= token; });
  const T* ds = static_cast<const T*>(call.summaries) + int64_t(text) * Heads * call.width;
  float pulls[Heads] = {};
  for (int column = 2 * lane_index(); column < call.width; column += 2 * kWarp) {
    const uint32_t x = load_pair(static_cast<const T*>(call.x) + token * call.width + column);
    float dx[2] = {};
    FASTCBM_UNROLL
    for (int i = 0; i < 2 * Heads; ++i) {
      const int head = i / 2;
      const float d = unpack<T>(load_pair(ds + head * call.width + column), i % 2);
      pulls[head] += d * unpack<T>(x, i % 2);
      dx[i % 2] += d * call.received[token * Heads + head];
    }
    store_pair(static_cast<T*>(call.d_x) + token * call.width + column, pack<T>(dx[0], dx[1]));
  }
  FASTCBM_UNROLL
  for (int head = 0; head < Heads; ++head) {
    const float pull = sum_lanes(pulls[head]);
    const int64_t at = token * Heads + head;
    if (lane_index() == head) call.pulls[at] = pull + (call.d_received ? call.d_received[at] : 0);
  }
}

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads, 2)
void means_kernel(AttentionArguments arguments) {
  Sweep<T, Heads, 2> sweep(arguments);
  if (!sweep.has_rows()) return;
  float sums[Heads][2] = {};
  sweep.run(kQueries, [&](const float (&scores)[Heads][4], int first) {
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float mixed[4];
      sweep.mix(mixed, scores, head);
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        const float pull = fast_exp2(mixed[held] - sweep.of_row(kLogSums, held, head)) *
                           sweep.of_column(kPulls, held, head);
        sums[head][held / 2] += first + sweep.column_of(held) < sweep.length ? pull : 0;
      }
    }
  });
  sweep.reduce_rows(
      sums, [](float a, float b) { return a + b; },
      [&](int64_t at, float value) { arguments.call.means[at] = value; });
}

template <class T, int Heads, Side Rows>
FASTCBM_DEVICE void gradients(const AttentionArguments& arguments) {
  using Shape = Sweep<T, Heads, 3>;
  constexpr int kStride = Shape::kScratchStride, kWidth = Shape::kWidth;
  // With four heads, two warps share each.
  constexpr int kColumnTiles = kWidth / kAttentionWarps / 8;
  // Both sides see every pair, so each sums half of dΛ. All of it would not fit in the registers.
  constexpr int kMixingRows = Heads / 2, kMixingSize = kMixingRows * Heads;
  const MixAttentionCall& call = arguments.call;
  Shape sweep(arguments);
  T* const d_biases =
      static_cast<T*>(call.d_small) + int64_t(block_x()) * (3 * kWidth + Heads * Heads);
  T* const d_mixing_part = d_biases + 3 * kWidth + Rows * kMixingSize;
  if (const int i = 2 * thread_index(); i < kWidth) {
    if (Rows == kKeys || !sweep.has_rows()) store_pair(d_biases + Rows * kWidth + i, 0);
    // The values' bias reaches each text that has tokens once.
    const T* d_pooled = static_cast<const T*>(call.pooled) + int64_t(sweep.text) * kWidth;
    const bool is_first = sweep.has_rows() && sweep.first_row == 0;
    if (Rows == kKeys)
      store_pair(d_biases + 2 * kWidth + i, is_first ? load_pair(d_pooled + i) : 0);
  }
  if (!sweep.has_rows()) {
    if (thread_index() < kMixingSize) store_one(d_mixing_part + thread_index(), 0);
    return;
  }
  T* const d_scores = reinterpret_cast<T*>(sweep.scratch());  // [head][row][kStride]
  const int warp_column = warp_index() * kColumnTiles * 8;
  float d_rows[2][kColumnTiles][4] = {}, d_mixing[kMixingRows][Heads] = {};
  const auto store_scores = [&](const float (&values)[Heads][4]) {
    FASTCBM_UNROLL
    for (int i = 0; i < 2 * Heads; ++i) {
      const int head = i / 2, held = i % 2 * 2;
      store_pair(d_scores + (head * kTile + sweep.row_of(held)) * kStride + sweep.column_of(held),
                 pack<T>(values[head][held], values[head][held + 1]));
    }
  };

  // The division by T waits until the end, which keeps dS within the range of fp16.
  const auto to_scores = [&](const float (&scores)[Heads][4], int first) {
    float unmixed[Heads][4] = {};
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float d_mixed[4];
      sweep.mix(d_mixed, scores, head);
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        const int row = sweep.first_row + sweep.row_of(held),
                  column = first + sweep.column_of(held);
        const auto of = [&](Side side, Statistic which) {
          return side == Rows ? sweep.of_row(which, held, head)
                              : sweep.of_column(which, held, head);
        };
        const float value = fast_exp2(d_mixed[held] - of(kQueries, kLogSums)) *
                            (of(kKeys, kPulls) - of(kQueries, kMeans));
        d_mixed[held] = greater(row, column) < sweep.length ? value : 0;
      }
      FASTCBM_UNROLL
      for (int i = 0; i < Heads * 4; ++i) {
        unmixed[i / 4][i % 4] += sweep.mixing()[head * Heads + i / 4] * d_mixed[i % 4];
        if (head / kMixingRows == Rows)
          d_mixing[head % kMixingRows][i / 4] += d_mixed[i % 4] * scores[i / 4][i % 4];
      }
    }
    store_scores(unmixed);
  };
  const auto to_rows = [&](const T* columns, bool was_visited) {
    if (!was_visited) store_scores({});
    sync_block();
    uint32_t a[2][2][4], b[4];
    FASTCBM_UNROLL
    for (int i = 0; i < 4; ++i) {
      load_a(a[i / 2][i % 2],
             d_scores + (warp_column / kHeadWidth * kTile + i / 2 * 16) * kStride + i % 2 * 16,
             kStride);
    }
    FASTCBM_UNROLL
    for (int n = 0; n < kColumnTiles; ++n) {
      load_two_b_down(b, columns + warp_column + 8 * n, Shape::kStride);
      FASTCBM_UNROLL
      for (int i = 0; i < 4; ++i)
        mma<T>(d_rows[i / 2][n], a[i / 2][i % 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  };
  sweep.run(Rows, to_scores, to_rows);

  const float per_query = fast_reciprocal(sweep.length), scale = per_query / kLog2E;
  FASTCBM_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int row = sweep.first_row + 8 * i + lane_row(), held = i % 2 * 2;
    if (row >= sweep.length) continue;
    T* out = static_cast<T*>(call.d_queries_keys) +
             (int64_t(sweep.start + row) * 2 + Rows) * kWidth + warp_column + lane_column();
    FASTCBM_UNROLL
    for (int n = 0; n < kColumnTiles; ++n)
      store_pair(out + 8 * n,
                 pack<T>(scale * d_rows[i / 2][n][held], scale * d_rows[i / 2][n][held + 1]));
  }

  FASTCBM_UNROLL
  for (int i = 0; i < 2 * kColumnTiles * (Rows == kQueries); ++i) {
    const int n = i / 2, held = i % 2;
    float sum =
        d_rows[0][n][held] + d_rows[0][n][2 + held] + d_rows[1][n][held] + d_rows[1][n][2 + held];
    FASTCBM_UNROLL
    for (int distance = 4; distance < kWarp; distance *= 2) sum += shuffle_xor(sum, distance);
    if (lane_row() == 0)
      store_one(d_biases + warp_column + 8 * n + lane_column() + held, scale * sum);
  }

  sync_block();
  float* const partial = reinterpret_cast<float*>(sweep.scratch());  // [warp][head][head]
  FASTCBM_UNROLL
  for (int i = 0; i < kMixingSize; ++i) {
    const float sum = sum_lanes(d_mixing[i / Heads][i % Heads]);
    if (lane_index() == 0) partial[warp_index() * kMixingSize + i] = sum;
  }
  sync_block();
  if (thread_index() >= kMixingSize) return;
  float sum = 0;
  for (int warp = 0; warp < kAttentionWarps; ++warp)
    sum += partial[warp * kMixingSize + thread_index()];
  store_one(d_mixing_part + thread_index(), sum * per_query * kScoreScale);
}

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads, 1)
void gradients_kernel(AttentionArguments arguments) {
  block_y() ? gradients<T, Heads, kKeys>(arguments) : gradients<T, Heads, kQueries>(arguments);
}

}  // namespace

void mix_attention_backward(const MixAttentionCall& call, Target target) {
  with_heads(call, target, [&](auto type, auto heads) {
    using T = decltype(type);
    constexpr int kHeads = decltype(heads)::value;
    launch(pulls_kernel<T, kHeads>, target,
           {tiles_of(call.texts.tokens, kAttentionWarps), 1, kAttentionThreads}, call);
    launch_sweep<Sweep<T, kHeads, 2>>(means_kernel<T, kHeads>, call, target);
    launch_sweep<Sweep<T, kHeads, 3>>(gradients_kernel<T, kHeads>, call, target, 2);
  });
}

}  // namespace fastcbm::cuda

// mix_attention, backward, from the gradients of the summaries (ds) and of `received` (dr):
//
//   pulls[j, h] = ds_h . x_j + dr[j, h]            dx_j = sum over h of received[j, h] ds_h
//   means[i, h] = sum over j of P_h[i, j] pulls[j, h]
//   dJ_h[i, j] = P_h[i, j] (pulls[j, h] - means[i, h]) / T
//   dS_g = sum over h of Λ[h, g] dJ_h / 8          dΛ[h, g] = sum over i, j of dJ_h S_g / 8
//   dQ_g = dS_g K_g                                dK_g = dS_g' Q_g
//
// dQ and dK are one kernel, run with queries and then with keys as rows. All heads' sums would not
// fit in a warp, so each tile of dS goes through shared memory, and warp g multiplies head g.
#include "cuda/mix_scores.cuh"

namespace fastcbm::cuda {
namespace {

// A warp takes one token.
template <int Heads>
FASTCBM_KERNEL(kAttentionThreads)
void pulls_kernel(MixAttentionCall call) {
  const int64_t token = int64_t(block_x()) * kAttentionWarps + warp_index();
  if (token >= call.texts.tokens) return;
  const int text =
      last_text_where(call.texts, [&](int text) { return call.texts.offsets[text] <= token; });
  const float* ds = call.summaries + int64_t(text) * Heads * call.width;
  float pulls[Heads] = {};
  for (int column = lane_index(); column < call.width; column += kWarp) {
    const float x = call.x[token * call.width + column];
    float dx = 0;
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      pulls[head] += ds[head * call.width + column] * x;
      dx += ds[head * call.width + column] * call.received[token * Heads + head];
    }
    call.d_x[token * call.width + column] = dx;
  }
  FASTCBM_UNROLL
  for (int head = 0; head < Heads; ++head) {
    const float pull = sum_lanes(pulls[head]);
    if (lane_index() == head) call.pulls[token * Heads + head] += pull;
  }
}

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads)
void means_kernel(AttentionArguments arguments) {
  const MixAttentionCall& call = arguments.call;
  const Sweep<T, Heads> sweep(arguments);
  if (!sweep.has_rows()) return;
  float sums[Heads][2] = {};
  sweep.run(kQueries, [&](const float (&scores)[Heads][4], int first) {
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float mixed[4];
      sweep.mix(mixed, scores, head);
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        const int query = sweep.first_row + sweep.row_of(held), key = first + sweep.column_of(held);
        const float share = fast_exp2(mixed[held] - call.log_sums[sweep.stats_of(query) + head]);
        sums[head][held / 2] +=
            key < sweep.length ? share * call.pulls[sweep.stats_of(key) + head] : 0;
      }
    }
  });
  sweep.reduce_rows(
      sums, [](float a, float b) { return a + b; },
      [&](int64_t at, float value) { call.means[at] = value; });
}

template <class T, int Heads, Side Rows>
FASTCBM_KERNEL(kAttentionThreads)
void gradients_kernel(AttentionArguments arguments) {
  using Shape = Sweep<T, Heads>;
  constexpr int kStride = Shape::kScratchStride;
  // With four heads, two warps share each.
  constexpr int kColumnTiles = Heads * kHeadWidth / kAttentionWarps / 8;
  // Both runs see every pair, so each sums half of dΛ. All of it would not fit in the registers.
  constexpr int kMixingRows = Heads / 2, kMixingSize = kMixingRows * Heads;
  const MixAttentionCall& call = arguments.call;
  const Shape sweep(arguments);
  if (!sweep.has_rows()) return;
  T* const d_scores = reinterpret_cast<T*>(sweep.scratch());  // [head][row][kStride]
  const int warp_column = warp_index() * kColumnTiles * 8;
  float d_rows[2][kColumnTiles][4] = {}, d_mixing[kMixingRows][Heads] = {};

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
        const int query = sweep.stats_of(Rows == kQueries ? row : column) + head;
        const int key = sweep.stats_of(Rows == kQueries ? column : row) + head;
        const float value =
            fast_exp2(d_mixed[held] - call.log_sums[query]) * (call.pulls[key] - call.means[query]);
        d_mixed[held] = greater(row, column) < sweep.length ? value : 0;
      }
      FASTCBM_UNROLL
      for (int i = 0; i < Heads * 4; ++i) {
        unmixed[i / 4][i % 4] += sweep.mixing()[head * Heads + i / 4] * d_mixed[i % 4];
        if (head / kMixingRows == Rows)
          d_mixing[head % kMixingRows][i / 4] += d_mixed[i % 4] * scores[i / 4][i % 4];
      }
    }
    FASTCBM_UNROLL
    for (int i = 0; i < 2 * Heads; ++i) {
      const int head = i / 2, held = i % 2 * 2;
      store_pair(d_scores + (head * kTile + sweep.row_of(held)) * kStride + sweep.column_of(held),
                 pack<T>(unmixed[head][held], unmixed[head][held + 1]));
    }
  };
  const auto to_rows = [&](const T* columns) {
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
             (int64_t(sweep.start + row) * 2 + Rows) * Shape::kWidth + warp_column + lane_column();
    FASTCBM_UNROLL
    for (int n = 0; n < kColumnTiles; ++n)
      store_pair(out + 8 * n,
                 pack<T>(scale * d_rows[i / 2][n][held], scale * d_rows[i / 2][n][held + 1]));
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
  call.d_mixing[(int64_t(block_x()) * 2 + Rows) * kMixingSize + thread_index()] =
      sum * per_query * kScoreScale;
}

}  // namespace

void mix_attention_backward(const MixAttentionCall& call, Target target) {
  with_sweep(call, target, [&](auto type, auto heads, auto launch_sweep) {
    using T = decltype(type);
    constexpr int kHeads = decltype(heads)::value;
    launch(pulls_kernel<kHeads>, target.device, target.stream,
           (call.texts.tokens + kAttentionWarps - 1) / kAttentionWarps, 1, kAttentionThreads, 0,
           call);
    launch_sweep(means_kernel<T, kHeads>);
    launch_sweep(gradients_kernel<T, kHeads, kQueries>);
    launch_sweep(gradients_kernel<T, kHeads, kKeys>);
  });
}

}  // namespace fastcbm::cuda

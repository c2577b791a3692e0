// mix_attention, with P from mix_scores.cuh. Three kernels, in memory linear in the tokens:
//
//   log_sums[i, h] = log2 of the sum over j of 2^J_h[i, j]      queries as rows
//   received[j, h] = mean over i of P_h[i, j]                   keys as rows
//   summaries[h] = sum over j of received[j, h] x_j
//
// The last also starts `pooled` at the bias. torch then adds the summaries' value projection.
#include "cuda/mix_scores.cuh"

namespace fastcbm::cuda {
namespace {

// Stands for minus infinity, from which a difference would be NaN.
constexpr float kMasked = -1e30f;

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads, 2)
void log_sums_kernel(AttentionArguments arguments) {
  Sweep<T, Heads, 0> sweep(arguments);
  if (!sweep.has_rows()) return;
  float tops[Heads][2], sums[Heads][2] = {};
  FASTCBM_UNROLL
  for (int i = 0; i < 2 * Heads; ++i) tops[i / 2][i % 2] = kMasked;

  sweep.run(kQueries, [&](const float (&scores)[Heads][4], int first) {
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float mixed[4];
      sweep.mix(mixed, scores, head);
      // Mask after mixing: a negative weight would turn the mask's sign.
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        if (first + sweep.column_of(held) >= sweep.length) mixed[held] = 2 * kMasked;
      }
      FASTCBM_UNROLL
      for (int row = 0; row < 2; ++row) {
        const float top = greater(tops[head][row], greater(mixed[2 * row], mixed[2 * row + 1]));
        sums[head][row] = sums[head][row] * fast_exp2(tops[head][row] - top) +
                          fast_exp2(mixed[2 * row] - top) + fast_exp2(mixed[2 * row + 1] - top);
        tops[head][row] = top;
      }
    }
  });

  // A thread that met a real key has a sum of 1 or more.
  FASTCBM_UNROLL
  for (int i = 0; i < 2 * Heads; ++i)
    tops[i / 2][i % 2] += fast_log2(greater(sums[i / 2][i % 2], 1.0f));
  const auto add_logs = [](float a, float b) {
    return greater(a, b) + fast_log2(1 + fast_exp2(lesser(a, b) - greater(a, b)));
  };
  sweep.reduce_rows(tops, add_logs,
                    [&](int64_t at, float value) { arguments.call.log_sums[at] = value; });
}

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads, 2)
void received_kernel(AttentionArguments arguments) {
  Sweep<T, Heads, 1> sweep(arguments);
  if (!sweep.has_rows()) return;
  float sums[Heads][2] = {};
  sweep.run(kKeys, [&](const float (&scores)[Heads][4], int first) {
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float mixed[4];
      sweep.mix(mixed, scores, head);
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        const float share = fast_exp2(mixed[held] - sweep.of_column(kLogSums, held, head));
        sums[head][held / 2] += first + sweep.column_of(held) < sweep.length ? share : 0;
      }
    }
  });
  sweep.reduce_rows(
      sums, [](float a, float b) { return a + b; },
      [&](int64_t at, float value) {
        arguments.call.received[at] = value * fast_reciprocal(sweep.length);
      });
}

constexpr int kSummaryThreads = 128, kTokensInFlight = 8;

// A thread takes two columns of one text.
template <class T, int Heads>
FASTCBM_KERNEL(kSummaryThreads, 4)
void summaries_kernel(MixAttentionCall call) {
  const int64_t text = block_x(), start = call.texts.offsets[text],
                end = call.texts.offsets[text + 1];
  for (int i = 2 * thread_index(); i < Heads * kHeadWidth && !block_y(); i += 2 * kSummaryThreads) {
    store_pair(static_cast<T*>(call.pooled) + text * Heads * kHeadWidth + i,
               start < end ? load_pair(static_cast<const T*>(call.value_bias) + i) : 0);
  }
  const int column = 2 * (block_y() * kSummaryThreads + thread_index());
  if (column >= call.width) return;
  struct alignas(16) Shares {
    float of[Heads];
  };
  float sums[Heads][2] = {};
  for (int64_t first = start; first < end; first += kTokensInFlight) {
    uint32_t pairs[kTokensInFlight];
    Shares shares[kTokensInFlight];
    FASTCBM_UNROLL
    for (int i = 0; i < kTokensInFlight; ++i) {
      const int64_t token = lesser(first + i, end - 1);
      pairs[i] = load_pair(static_cast<const T*>(call.x) + token * call.width + column);
      shares[i] = reinterpret_cast<const Shares*>(call.received)[token];
    }
    FASTCBM_UNROLL
    for (int i = 0; i < kTokensInFlight; ++i) {
      const uint32_t pair = first + i < end ? pairs[i] : 0;
      FASTCBM_UNROLL
      for (int j = 0; j < 2 * Heads; ++j)
        sums[j / 2][j % 2] += shares[i].of[j / 2] * unpack<T>(pair, j % 2);
    }
  }
  FASTCBM_UNROLL
  for (int head = 0; head < Heads; ++head) {
    store_pair(static_cast<T*>(call.summaries) + (text * Heads + head) * call.width + column,
               pack<T>(sums[head][0], sums[head][1]));
  }
}

}  // namespace

int64_t attention_tiles(int64_t texts, int64_t tokens) { return tokens / kTile + texts; }

void mix_attention(const MixAttentionCall& call, Target target) {
  with_heads(call, target, [&](auto type, auto heads) {
    using T = decltype(type);
    constexpr int kHeads = decltype(heads)::value;
    launch_sweep<Sweep<T, kHeads, 0>>(log_sums_kernel<T, kHeads>, call, target);
    launch_sweep<Sweep<T, kHeads, 1>>(received_kernel<T, kHeads>, call, target);
    const int parts = tiles_of(call.width, 2 * kSummaryThreads);
    launch(summaries_kernel<T, kHeads>, target, {call.texts.count, parts, kSummaryThreads}, call);
  });
}

}  // namespace fastcbm::cuda

// mix_attention, with P from mix_scores.cuh. Three kernels, in memory linear in the tokens:
//
//   log_sums[i, h] = log2 of the sum over j of 2^J_h[i, j]      queries as rows
//   received[j, h] = mean over i of P_h[i, j]                   keys as rows
//   summaries[h] = sum over j of received[j, h] x_j
//
// The value projection of the summaries is a plain product, which torch does.
#include "cuda/mix_scores.cuh"

namespace fastcbm::cuda {
namespace {

// Stands for minus infinity, from which a difference would be NaN.
constexpr float kMasked = -1e30f;

template <class T, int Heads>
FASTCBM_KERNEL(kAttentionThreads)
void log_sums_kernel(AttentionArguments arguments) {
  const Sweep<T, Heads> sweep(arguments);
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
FASTCBM_KERNEL(kAttentionThreads)
void received_kernel(AttentionArguments arguments) {
  const Sweep<T, Heads> sweep(arguments);
  if (!sweep.has_rows()) return;
  float sums[Heads][2] = {};
  sweep.run(kKeys, [&](const float (&scores)[Heads][4], int first) {
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) {
      float mixed[4];
      sweep.mix(mixed, scores, head);
      FASTCBM_UNROLL
      for (int held = 0; held < 4; ++held) {
        const int query = first + sweep.column_of(held);
        const float share =
            fast_exp2(mixed[held] - arguments.call.log_sums[sweep.stats_of(query) + head]);
        sums[head][held / 2] += query < sweep.length ? share : 0;
      }
    }
  });
  sweep.reduce_rows(
      sums, [](float a, float b) { return a + b; },
      [&](int64_t at, float value) {
        arguments.call.received[at] = value * fast_reciprocal(sweep.length);
      });
}

// A block takes 32 columns of one text. Its warps share the tokens, and are added in order.
template <int Heads>
FASTCBM_KERNEL(kAttentionThreads)
void summaries_kernel(MixAttentionCall call) {
  const int text = block_x(), column = block_y() * kWarp + lane_index();
  float sums[Heads] = {};
  for (int64_t token = call.texts.offsets[text] + warp_index();
       token < call.texts.offsets[text + 1] && column < call.width; token += kAttentionWarps) {
    const float x = call.x[token * call.width + column];
    FASTCBM_UNROLL
    for (int head = 0; head < Heads; ++head) sums[head] += call.received[token * Heads + head] * x;
  }
  float* const partial = reinterpret_cast<float*>(shared_memory());  // [head][thread]
  FASTCBM_UNROLL
  for (int head = 0; head < Heads; ++head)
    partial[head * kAttentionThreads + thread_index()] = sums[head];
  sync_block();
  const int head = warp_index();
  if (head >= Heads || column >= call.width) return;
  float sum = 0;
  for (int warp = 0; warp < kAttentionWarps; ++warp)
    sum += partial[head * kAttentionThreads + warp * kWarp + lane_index()];
  call.summaries[(int64_t(text) * Heads + head) * call.width + column] = sum;
}

}  // namespace

int64_t attention_tiles(int64_t texts, int64_t tokens) { return tokens / kTile + texts; }

void mix_attention(const MixAttentionCall& call, Target target) {
  with_sweep(call, target, [&](auto type, auto heads, auto launch_sweep) {
    constexpr int kHeads = decltype(heads)::value;
    launch_sweep(log_sums_kernel<decltype(type), kHeads>);
    launch_sweep(received_kernel<decltype(type), kHeads>);
    launch(summaries_kernel<kHeads>, target.device, target.stream, call.texts.count,
           (call.width + kWarp - 1) / kWarp, kAttentionThreads, 4 * kHeads * kAttentionThreads,
           call);
  });
}

}  // namespace fastcbm::cuda

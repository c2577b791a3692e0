// Runs every op of every build that this CPU supports, and compares it with the portable build in
// fp32, which the Python tests hold to the reference. other_cpus.sh runs it under qemu.
#include <cmath>
#include <cstdio>
#include <random>

#include "cpu/kernels.h"

using namespace fastcbm::cpu;
using Floats = std::vector<float>;

namespace {

constexpr int kRows = 20, kWidth = 80, kHeads = 3, kHeadWidth = 32, kThreads = 2;
constexpr int kWindows[] = {2, 3}, kConvWidth = 5 * kWidth, kTableWidth = kConvWidth + 8 * kWidth;
const std::vector<int64_t> kOffsets = {0, 3, 3, 4, 11, 81, 94};

// Every output, then in fp32 and bf16 the gradients of the LSTM and of the attention.
std::vector<Floats> run(const Kernels& kernels) {
  std::mt19937 generator;
  const auto random = [&](int count, float scale) {
    Floats values(count);
    for (float& value : values) value = scale * (generator() / 2147483648.0f - 1);
    return values;
  };
  const Texts texts = {kOffsets.data(), std::ssize(kOffsets) - 1};
  const int tokens = texts.tokens(), item = kernels.table_item_bytes;
  std::vector<int32_t> rows(tokens);
  for (int32_t& row : rows) row = generator() % kRows;

  const Floats vectors = random(kRows * 50, 1), first = random(kTableWidth * 50, 0.3f);
  const Matrix projection =
      kernels.pack_linear({first.data(), false, 50, 1}, kTableWidth, 50, kThreads);
  Floats table(kRows * kTableWidth);
  kernels.linear({&projection,
                  nullptr,
                  {vectors.data(), false, 50, 1},
                  kRows,
                  50,
                  table.data(),
                  kTableWidth,
                  item == 2},
                 kThreads);

  const Floats second = random(2 * kWidth * kWidth, 0.2f),
               bias = random(3 * kHeads * kHeadWidth, 0.5f);
  Floats pooled(texts.count * 2 * kWidth), x(tokens * kWidth),
      attended(texts.count * kHeads * kHeadWidth), received(tokens * kHeads);
  const Matrices conv = kernels.pack_conv(second.data(), 1, kWidth, kThreads);
  kernels.conv({{table.data(), kTableWidth, rows.data()},
                texts,
                kWindows,
                2,
                1,
                kWidth,
                bias.data(),
                conv.data(),
                bias.data(),
                pooled.data(),
                nullptr},
               kThreads);

  const auto saved = [&](Floats& memory) {
    return kernels.lstm_backward ? memory.data() : nullptr;
  };
  Floats factors(tokens * 2 * kLstmFactors * kWidth), previous(tokens * 2 * kWidth),
      both(tokens * 2 * kHeads * kHeadWidth);
  const Floats recurrent = random(8 * kWidth * kWidth, 0.2f);
  const Matrices lstm = kernels.pack_lstm(recurrent.data(), kWidth, kThreads);
  const Table gates = {reinterpret_cast<char*>(table.data()) + item * kConvWidth, kTableWidth,
                       rows.data()};
  const LstmCall lstm_call = {gates,    texts,          kWidth,         lstm.data(),
                              x.data(), saved(factors), saved(previous)};
  kernels.lstm(lstm_call, kThreads);

  const Floats weight = random(3 * kHeads * kHeadWidth * kWidth, 0.4f),
               mixing = random(kHeads * kHeads, 1);
  const Matrices attention =
      kernels.pack_mix_attention(weight.data(), kHeads, kHeadWidth, kWidth, kThreads);
  const MixAttentionCall call = {
      x.data(),    texts,         kWidth,          kHeads,          kHeadWidth,  attention.data(),
      bias.data(), mixing.data(), attended.data(), received.data(), saved(both), nullptr};
  kernels.mix_attention(call, kThreads);
  if (!kernels.lstm_backward) return {pooled, x, attended, received};

  const Floats d_summaries = random(texts.count * kHeads * kWidth, 1),
               d_received = random(tokens * kHeads, 1);
  Floats d_x(x.size()), d_both(both.size()), d_mixing(texts.count * kHeads * kHeads),
      d_recurrent(recurrent.size());
  kernels.mix_attention_backward(
      call, {d_summaries.data(), d_received.data(), d_x.data(), d_both.data(), d_mixing.data()},
      kThreads);
  kernels.lstm_backward(
      lstm_call, {d_x.data(), recurrent.data(), table.data(), kRows, d_recurrent.data()}, kThreads);
  return {pooled, x, attended, received, d_mixing, d_recurrent};
}

bool agrees(const char* isa, const char* precision, const Kernels& kernels,
            const std::vector<Floats>& exact, float tolerance) {
  const std::vector<Floats> results = run(kernels);
  float worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const float largest =
        std::abs(*std::ranges::max_element(exact[i], {}, [](float x) { return std::abs(x); }));
    for (size_t j = 0; j < exact[i].size(); ++j) {
      const float error = std::abs(results[i][j] - exact[i][j]) / largest;
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
  }
  std::printf("%s %s: error %.1e %s\n", isa, precision, worst,
              worst < tolerance ? "passed" : "FAILED");
  return worst < tolerance;
}

}  // namespace

int main() {
  const std::vector<Floats> exact = run(supported_builds().back()->fp32);
  bool passed = true;
  for (const Build* build : supported_builds()) {
    passed &= agrees(build->isa, "fp32", build->fp32, exact, 1e-5f);
    passed &= agrees(build->isa, "bf16", build->bf16, exact, 0.02f);
    passed &= agrees(build->isa, "int8", build->int8, exact, 0.05f);
  }
  return !passed;
}

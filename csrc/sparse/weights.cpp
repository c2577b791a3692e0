#include "sparse/weights.h"

#include <algorithm>
#include <array>
#include <bit>

#include "parallel.h"
#include "text/lanes.h"

// Every build rounds alike, since none may fuse a multiply with an add.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define FASTCBM_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define FASTCBM_WIDEST_VECTORS
#endif

namespace fastcbm::sparse {
namespace {

constexpr int kInlineOutputs = 4, kRowStep = 16;
constexpr int kOutputsPerPair = 4;  // A pair takes as long to add as so much of a dense row.

using Inline = std::array<uint16_t, kInlineOutputs>;

struct Place {
  uint32_t first;  // Its row, or its first pair.
  int32_t pairs;   // It is kDense for a row.
};
constexpr int32_t kDense = -1;

float widened(uint16_t bf16) { return std::bit_cast<float>(uint32_t(bf16) << 16); }

FASTCBM_WIDEST_VECTORS
void add_row(const uint16_t* __restrict row, float value, int count, float* __restrict out) {
  for (; count > 0; count -= kRowStep, row += kRowStep, out += kRowStep)
    for (int c = 0; c < kRowStep; ++c) out[c] += value * widened(row[c]);
}

}  // namespace

Weights::Weights(StoredWeights stored, int outputs, std::vector<uint64_t>& entries)
    : padded_(outputs <= kInlineOutputs ? kInlineOutputs : round_up(outputs, kRowStep)) {
  entries.resize(stored.starts.size() - 1);
  for (size_t f = 0; f < entries.size(); ++f) {
    const auto each_weight = [&](const auto& use) {
      for (size_t b = stored.starts[f]; b < size_t(stored.starts[f + 1]); ++b) {
        const int first = stored.blocks[b] * stored.width;
        for (int c = 0; c < std::min(stored.width, outputs - first); ++c)
          use(first + c, stored.values[b * stored.width + c]);
      }
    };
    const int64_t count = int64_t(stored.starts[f + 1] - stored.starts[f]) * stored.width;
    if (padded_ == kInlineOutputs) {
      Inline weights = {};
      each_weight([&](int output, uint16_t weight) { weights[output] = weight; });
      entries[f] = std::bit_cast<uint64_t>(weights);
    } else if (count > 2 && count * kOutputsPerPair >= padded_) {
      const size_t start = rows_.size();
      rows_.resize(start + padded_);
      each_weight([&](int output, uint16_t weight) { rows_[start + output] = weight; });
      entries[f] = std::bit_cast<uint64_t>(Place{uint32_t(start / padded_), kDense});
    } else {
      const size_t start = pairs_.size();
      int at = 0;
      each_weight([&](int output, uint16_t weight) {
        do {  // A longer way takes several pairs, of which only the last has a weight.
          const int16_t step = std::clamp(output - at, INT16_MIN, INT16_MAX);
          at += step;
          pairs_.push_back({step, at == output ? weight : uint16_t(0)});
        } while (at != output);
      });
      entries[f] = std::bit_cast<uint64_t>(Place{uint32_t(start), int32_t(pairs_.size() - start)});
    }
  }
}

void Weights::add_products(std::span<const text::Term> terms, float* out) const {
  if (padded_ == kInlineOutputs) {
    using Halves = uint16_t __attribute__((vector_size(8)));
    using Floats = float __attribute__((vector_size(16)));
    Floats sums = {};
    for (const auto& term : terms)
      sums += term.value * Floats(__builtin_convertvector(Halves(term.entry), text::Words) << 16);
    for (int c = 0; c < kInlineOutputs; ++c) out[c] += sums[c];
    return;
  }
  for (const auto& term : terms) {
    const auto place = std::bit_cast<Place>(term.entry);
    const void* starts[] = {pairs_.data() + (place.pairs == kDense ? 0 : place.first),
                            rows_.data() + (place.pairs == kDense) * size_t(place.first) * padded_};
    __builtin_prefetch(starts[place.pairs == kDense]);
  }
  for (const auto& term : terms) {
    const auto place = std::bit_cast<Place>(term.entry);
    const float value = term.value;
    if (place.pairs == kDense)
      add_row(&rows_[size_t(place.first) * padded_], value, padded_, out);
    else
      for (float* sum = out; const Pair& pair : std::span(pairs_).subspan(place.first, place.pairs))
        *(sum += pair.step) += value * widened(pair.weight);
  }
}

float Weights::along(text::Term term, const float* direction) const {
  const auto weights = std::bit_cast<Inline>(term.entry);
  const auto place = std::bit_cast<Place>(term.entry);
  float sum = 0;
  if (padded_ == kInlineOutputs || place.pairs == kDense) {
    const uint16_t* row =
        padded_ == kInlineOutputs ? weights.data() : &rows_[size_t(place.first) * padded_];
#pragma omp simd reduction(+ : sum)
    for (int c = 0; c < padded_; ++c) sum += direction[c] * widened(row[c]);
  } else {
    for (const Pair& pair : std::span(pairs_).subspan(place.first, place.pairs))
      sum += *(direction += pair.step) * widened(pair.weight);
  }
  return term.value * sum;
}

}  // namespace fastcbm::sparse

#include "text/ngram_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace fastcbm::text {
namespace {

constexpr size_t kAhead = 16;  // Most buckets miss the cache. Asking early lets the misses overlap.
constexpr float kTypeWeights[] = {1, 1, 1, 0, 0.5f};

float frequency_weight(uint32_t count) { return 1 + std::log(double(count)); }

const auto kFrequencyWeights = [] {
  std::array<float, 256> weights = {};
  for (uint32_t count = 1; count < weights.size(); ++count)
    weights[count] = frequency_weight(count);
  return weights;
}();

}  // namespace

NgramTable::NgramTable(std::span<const uint64_t> keys, const float* idf, const uint64_t* entries)
    : lower_mask_(std::ranges::any_of(keys, [](uint32_t lower) { return lower; }) ? -1 : 0) {
  Bucket empty = {};
  std::ranges::fill(empty.idf, idf[keys.size()]);
  buckets_.assign(keys.size() * 2 / 3 + 1, empty);
  for (size_t f = 0; f < keys.size(); ++f) {
    if (f + kAhead < keys.size()) __builtin_prefetch(&buckets_[home(keys[f + kAhead])], 1);
    size_t index = home(keys[f]);
    while (buckets_[index].checks[kSlots - 1]) index = after(index);
    Bucket& bucket = buckets_[index];
    const int slot = kSlots - std::ranges::count(bucket.checks, 0u);
    bucket.checks[slot] = check_of(keys[f]);
    bucket.idf[slot] = idf[f];
    bucket.entries[slot] = entries[f];
  }
}

NgramTable::Totals NgramTable::weigh(std::span<const Ngrams::Feature> features,
                                     std::vector<Term>& terms) const {
  terms.resize(features.size());
  Term* term = terms.data();
  const Lines lines = this->lines();
  const Bucket* const buckets = buckets_.data();
  float squares = 0;
  int words = 0, known_words = 0;
  for (const auto& [key, count, type] : features) {
    const uint32_t check = check_of(key);
    // An unknown feature ends at an empty last slot, so it needs no branch of its own.
    const Bucket* bucket = buckets + lines.home(key);
    uint64_t matches;
    while (!(matches = bucket->matches(check))) [[unlikely]]
      bucket = buckets + after(bucket - buckets);
    const size_t slot = unsigned(std::countr_zero(matches)) / sizeof check;
    const float weight =
        count < kFrequencyWeights.size() ? kFrequencyWeights[count] : frequency_weight(count);
    const float value = weight * kTypeWeights[uint32_t(type)] * bucket->idf[slot];
    *term++ = {bucket->entries[slot], value};
    squares += value * value;
    const uint32_t is_word = uint32_t(type) & 1;
    words += is_word;
    known_words += is_word & bucket->checks[slot];
  }
  return {features.empty() ? 0 : 1 / std::sqrt(squares), words, known_words};
}

}  // namespace fastcbm::text

#include "text/ngram.h"

#include <array>
#include <bit>
#include <cmath>

#include "text/hash.h"

namespace fastcbm::text {
namespace {

// Stored models hold the keys that these give.
constexpr size_t kStemLength = 5;
constexpr uint64_t kWordSeed = 0xA4093822299F31D0, kEdge = 0x082EFA98EC4E6C89;

uint64_t pair_key(uint64_t left, uint64_t right) {
  return (std::rotl(left * 0xD6E8FEB86659FD93, 31) ^ right) * 0x9FB21C651E98DF25;
}

float frequency_weight(uint32_t count) { return 1 + std::log(double(count)); }

const auto kFrequencyWeights = [] {
  std::array<float, 64> weights = {};
  for (uint32_t count = 1; count < weights.size(); ++count)
    weights[count] = frequency_weight(count);
  return weights;
}();

}  // namespace

std::span<const Ngrams::Feature> Ngrams::of(const Splitter& splitter, Text text) {
  keys_.clear();
  uint64_t previous = kEdge;
  splitter.split(text, word_, [&](std::u32string_view word, bool) {
    uint64_t key = hash_of(kWordSeed, word.substr(0, kStemLength));
    if (word.size() >= kStemLength) {
      keys_.push_back(extend_hash(key, U' '));
      key = hash_of(key, word.substr(kStemLength));
    }
    keys_.push_back(key);
    keys_.push_back(pair_key(previous, key));
    previous = key;
  });
  if (keys_.empty()) return {};
  keys_.push_back(pair_key(previous, kEdge));

  // A sparse table makes a probe's outcome predictable. A long text's would be too large for that.
  seen_.assign(std::bit_ceil(keys_.size() * (keys_.size() < 1024 ? 8 : 2)), 0);
  if (features_.size() < keys_.size()) features_.resize(keys_.size());
  const size_t mask = seen_.size() - 1;
  uint32_t distinct = 0;
  for (const uint64_t key : keys_) {
    size_t index = key >> 32 & mask;
    while (seen_[index] && features_[seen_[index] - 1].key != key) index = (index + 1) & mask;
    if (seen_[index]) {
      ++features_[seen_[index] - 1].count;
    } else {
      features_[distinct] = {key, 1};
      seen_[index] = ++distinct;
    }
  }
  return {features_.data(), distinct};
}

NgramTable::NgramTable(std::span<const uint64_t> keys, const float* idf, const int32_t* starts)
    : slots_(std::bit_ceil(2 * keys.size() + 1)), unknown_idf_(idf[keys.size()]) {
  constexpr size_t kAhead = 16;
  for (size_t f = 0; f < keys.size(); ++f) {
    if (f + kAhead < keys.size()) __builtin_prefetch(&slots_[home(keys[f + kAhead])], 1);
    size_t index = home(keys[f]);
    while (slots_[index].idf != 0) index = (index + 1) & (slots_.size() - 1);
    slots_[index] = {uint32_t(keys[f]), idf[f], uint32_t(starts[f]),
                     uint32_t(starts[f + 1] - starts[f])};
  }
}

float NgramTable::weigh(std::span<const Ngrams::Feature> features, std::vector<Term>& terms) const {
  // Most slots miss the cache. Asking for all of them first lets the misses overlap.
  for (const auto& feature : features) __builtin_prefetch(&slots_[home(feature.key)]);
  terms.clear();
  float known = 0, unknown = 0;
  for (const auto& [key, count] : features) {
    size_t index = home(key);
    while (slots_[index].check != uint32_t(key) && slots_[index].idf != 0)
      index = (index + 1) & (slots_.size() - 1);
    const Slot& slot = slots_[index];
    const float weight =
        count < kFrequencyWeights.size() ? kFrequencyWeights[count] : frequency_weight(count);
    if (slot.idf == 0) {
      unknown += weight * weight;
    } else {
      terms.push_back({slot.first, slot.count, weight * slot.idf});
      known += terms.back().value * terms.back().value;
    }
  }
  if (terms.empty()) return 0;
  const float total = known + unknown * unknown_idf_ * unknown_idf_, scale = 1 / std::sqrt(total);
  for (Term& term : terms) term.value *= scale;
  return known / total;
}

}  // namespace fastcbm::text

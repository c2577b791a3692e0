// A word's length and a feature's novelty are too random for the processor to predict. So the hot
// loops here do a little spare work in place of a branch.
#include "text/ngram.h"

#include <algorithm>
#include <bit>

#include "text/hash.h"

namespace fastcbm::text {
namespace {

// Stored models hold the keys that these give.
constexpr size_t kStemLength = 5, kLongestRun = 4;
constexpr uint64_t kWordSeed = 0xA4093822299F31D0, kEdge = 0x082EFA98EC4E6C89,
                   kRunSeed = 0x452821E638D01377;

constexpr size_t kUsualLength = 8, kMostWaiting = 1024, kMostAtOnce = 8;

bool is_punctuation(char32_t point) {
  return describe(point).kind == Kind::kAlone && !is_ideograph(point);
}

bool stands_alone(char32_t point) {
  const Kind kind = describe(point).kind;
  return kind == Kind::kAlone || kind == Kind::kSymbol;
}

bool has_digit(std::u32string_view word) {
  return std::ranges::any_of(word, [](char32_t point) {
    return point < 128 ? point - U'0' < 10 : describe(point).is_digit;
  });
}

uint64_t pair_key(uint64_t left, uint64_t right) {
  return (std::rotl(left * 0xD6E8FEB86659FD93, 31) ^ right) * 0x9FB21C651E98DF25;
}

}  // namespace

std::span<const Ngrams::Feature> Ngrams::of(const Splitter& splitter, Text text,
                                            bool with_characters) {
  return with_characters ? find<false, true>(splitter, text) : find<false, false>(splitter, text);
}

std::span<const Ngrams::Feature> Ngrams::with_positions(const Splitter& splitter, Text text,
                                                        bool with_characters) {
  words_.clear();
  positions_.clear();
  return with_characters ? find<true, true>(splitter, text) : find<true, false>(splitter, text);
}

void Ngrams::append_keys(const Splitter& splitter, Text text, Group group,
                         std::vector<uint64_t>& keys) {
  if (group == Group::kCharacters) {
    for (const Feature& feature : of(splitter, text, true))
      if (feature.type == Type::kCharacters) keys.push_back(feature.key);
    return;
  }
  finds_digits_ = true;
  const auto features = with_positions(splitter, text, false);
  std::vector<char> plain(features.size());
  for (const auto [feature, word] : positions_)
    plain[feature] |= features[feature].type != Type::kPair && !words_[word].has_digit;
  for (size_t f = 0; f < features.size(); ++f)
    if (bool(plain[f]) == (group == Group::kPlain)) keys.push_back(features[f].key);
}

void Ngrams::attribute_words(std::span<const float> attributions,
                             std::vector<WeightedSpan>& words) const {
  for (const Word& word : words_) words.push_back({word.start, word.end, 0});
  const auto ours = std::span(words).last(words_.size());
  for (const auto [feature, word] : positions_) {
    // The text's two ends are no words, and take no share.
    const bool shared = features_[feature].type == Type::kPair && word > 0;
    ours[word - shared].weight += attributions[feature] / 2;
    ours[std::min<size_t>(word, ours.size() - 1)].weight += attributions[feature] / 2;
  }
}

template <bool WithPositions, bool WithCharacters>
std::span<const Ngrams::Feature> Ngrams::find(const Splitter& splitter, Text text) {
  found_ = 0;
  seen_.clear();
  waiting_.resize(kMostWaiting + kMostAtOnce);
  Occurrence* const first = waiting_.data();
  Occurrence* next = first;
  const auto make_room = [&] {
    if (next < first + kMostWaiting) return;
    count<WithPositions>(next - first);
    next = first;
  };

  // runs[n] is the hash of the last n characters. Of those, `length` have no space inside them.
  uint64_t runs[kLongestRun + 1] = {kRunSeed, extend_hash(kRunSeed, U' ')};
  size_t length = 1;
  const auto add_character = [&](char32_t point, uint32_t word) {
    for (size_t n = kLongestRun; n > 0; --n) runs[n] = extend_hash(runs[n - 1], point);
    for (size_t n = 2; n <= kLongestRun; ++n) next[n - 2] = {runs[n], word, Type::kCharacters};
    next += length;
    length = point == U' ' ? 1 : std::min(length + 1, kLongestRun - 1);
    make_room();
  };

  uint64_t previous = kEdge;
  uint32_t place = 0;
  bool after_alone = false;
  splitter.split(text, word_, [&](std::u32string_view word, bool, Span span) {
    if (WithPositions)
      words_.push_back({int32_t(span.start), int32_t(span.end), finds_digits_ && has_digit(word)});
    uint64_t prefixes[kUsualLength + 1] = {kWordSeed};
    for (size_t i = 0; i < kUsualLength; ++i)
      prefixes[i + 1] = extend_hash(prefixes[i], word[std::min(i, word.size() - 1)]);
    const size_t hashed = std::min(word.size(), kUsualLength);
    const uint64_t key = hash_of(prefixes[hashed], word.substr(hashed));
    *next = {extend_hash(prefixes[kStemLength], U' '), place, Type::kWord};
    next += word.size() >= kStemLength;
    const bool is_mark = word.size() == 1 && is_punctuation(word[0]);
    *next++ = {key, place, is_mark ? Type::kPunctuation : Type::kWord};
    *next++ = {pair_key(previous, key), place, Type::kPair};
    make_room();
    if (WithCharacters) {
      const bool alone = stands_alone(word[0]);
      if (place && !(alone && after_alone)) add_character(U' ', place - 1);
      for (const char32_t point : word) add_character(point, place);
      after_alone = alone;
    }
    previous = key;
    ++place;
  });
  if (!place) return {};
  if (WithCharacters) add_character(U' ', place - 1);
  *next++ = {pair_key(previous, kEdge), place, Type::kPair};
  count<WithPositions>(next - first);
  return {features_.data(), found_};
}

template <bool WithPositions>
void Ngrams::count(size_t waiting) {
  const size_t most = found_ + waiting;
  if (features_.size() < most) features_.resize(2 * most);
  // A sparse table makes collisions rare. A long text's would be too large so.
  const bool grows = seen_.size() < 3 * most;
  if (grows) seen_.assign(std::bit_ceil(most * (most < (1 << 13) ? 16 : 4)), 0);

  // A slot holds a feature's place plus one, or else zero.
  uint32_t* const slots = seen_.data();
  Feature* const features = features_.data();
  const size_t mask = seen_.size() - 1;
  const auto slot_of = [&](uint64_t key) -> uint32_t& {
    size_t index = key >> 32 & mask;
    while ((slots[index] != 0) & (features[slots[index] - (slots[index] != 0)].key != key))
      index = (index + 1) & mask;
    return slots[index];
  };
  for (size_t f = 0; grows && f < found_; ++f) slot_of(features[f].key) = f + 1;

  uint32_t found = found_;
  for (const auto& [key, word, type] : std::span(waiting_).first(waiting)) {
    uint32_t& slot = slot_of(key);
    const uint32_t is_new = slot == 0;
    features[found] = {key, 0, type};
    found += is_new;
    slot |= found & -is_new;
    ++features[slot - 1].count;
    if (WithPositions) positions_.push_back({slot - 1, word});
  }
  found_ = found;
}

}  // namespace fastcbm::text

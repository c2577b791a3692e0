// A word's length and a feature's novelty are too random for the processor to predict. So the hot
// loops here do a little spare work in place of a branch.
#include "text/ngram.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/hash.h"

namespace fastcbm::text {
namespace {

// Stored models hold the keys that these give.
constexpr size_t kStemLength = 5, kLongestRun = 4;
constexpr uint64_t kWordSeed = 0xA4093822299F31D0, kEdge = 0x082EFA98EC4E6C89,
                   kRunSeed = 0x452821E638D01377;

constexpr size_t kUsualLength = kReadable, kMostWaiting = 1024, kMostAtOnce = 8;

bool is_punctuation(char32_t point) {
  return describe(point).kind == Kind::kAlone && !is_ideograph(point);
}

// The type of a word of one ASCII character.
const auto kAsciiTypes = [] {
  std::array<Ngrams::Type, 128> types;
  for (char32_t point = 0; point < types.size(); ++point)
    types[point] = is_punctuation(point) ? Ngrams::Type::kPunctuation : Ngrams::Type::kWord;
  return types;
}();

Ngrams::Type type_of(std::u32string_view word) {
  const char32_t point = word.size() == 1 ? word[0] : U'a';
  if (point < kAsciiTypes.size()) [[likely]]
    return kAsciiTypes[point];
  return is_punctuation(point) ? Ngrams::Type::kPunctuation : Ngrams::Type::kWord;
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
                                            bool with_characters, Lines lines) {
  return with_characters ? find<false, true>(splitter, text, lines)
                         : find<false, false>(splitter, text, lines);
}

std::span<const Ngrams::Feature> Ngrams::with_positions(const Splitter& splitter, Text text,
                                                        bool with_characters, Lines lines) {
  words_.clear();
  positions_.clear();
  return with_characters ? find<true, true>(splitter, text, lines)
                         : find<true, false>(splitter, text, lines);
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
std::span<const Ngrams::Feature> Ngrams::find(const Splitter& splitter, Text text, Lines lines) {
  earlier_ += found_;
  found_ = slots_ = 0;
  waiting_.resize(kMostWaiting + kMostAtOnce);
  if (WithPositions) waiting_words_.resize(waiting_.size());
  Feature* const first = waiting_.data();
  Feature* next = first;
  const auto put = [this, first](Feature* at, uint64_t key, Type type, uint32_t word) {
    *at = {key, 0, type};
    if (WithPositions) waiting_words_[at - first] = word;
  };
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
    for (size_t n = 2; n <= kLongestRun; ++n) {
      put(next + n - 2, runs[n], Type::kCharacters, word);
      lines.prefetch(runs[n > length + 1 ? 2 : n]);
    }
    next += length;
    length = point == U' ' ? 1 : std::min(length + 1, kLongestRun - 1);
    make_room();
  };

  uint64_t previous = kEdge;
  uint32_t place = 0;
  bool after_alone = false;
  splitter.split(text, word_, [&, lines](std::u32string_view word, bool, Span span) {
    if (WithPositions)
      words_.push_back({int32_t(span.start), int32_t(span.end), finds_digits_ && has_digit(word)});
    uint64_t prefixes[kUsualLength + 1];
    prefixes[0] = kWordSeed;
    for (size_t i = 0; i < kUsualLength; ++i)
      prefixes[i + 1] = extend_hash(prefixes[i], word.data()[i]);
    const size_t hashed = std::min(word.size(), kUsualLength);
    const uint64_t key = hash_of(prefixes[hashed], {word.begin() + hashed, word.end()});
    const uint64_t stem = extend_hash(prefixes[kStemLength], U' '), pair = pair_key(previous, key);
    const bool has_stem = word.size() >= kStemLength;
    Feature* at = next;
    put(at, stem, Type::kWord, place);
    at += has_stem;
    put(at, key, type_of(word), place);
    put(at + 1, pair, Type::kPair, place);
    next = at + 2;
    lines.prefetch(has_stem ? stem : key);
    lines.prefetch(key);
    lines.prefetch(pair);
    make_room();
    if (WithCharacters) {
      const bool alone = stands_alone(word[0]);
      if (place && !(alone && after_alone)) add_character(U' ', place - 1);
      for (const char32_t point : word) add_character(point, place);
      after_alone = alone;
    }
    previous = key;
    if (WithPositions || WithCharacters) ++place;
  });
  if (next == first && !found_) return {};
  if (WithCharacters) add_character(U' ', place - 1);
  put(next++, pair_key(previous, kEdge), Type::kPair, place);
  count<WithPositions>(next - first);
  return {features_.data(), found_};
}

template <bool WithPositions>
void Ngrams::count(size_t waiting) {
  const size_t most = found_ + waiting;
  if (features_.size() < most) features_.resize(2 * most);
  // A sparse table makes collisions rare. A long text's would be too large so.
  const bool grows = slots_ < 3 * most;
  if (grows) {
    slots_ = std::bit_ceil(most * (most < (1 << 12) ? 12 : 4));
    earlier_ += found_;
    if (seen_.size() < slots_ || earlier_ > INT32_MAX) {
      seen_.assign(slots_, 0);
      earlier_ = 0;
    }
  }

  uint64_t* const slots = seen_.data();
  const size_t mask = slots_ - 1;
  const uint32_t first = earlier_ + 1;
  uint64_t next = first + (grows ? 0 : found_);
  const auto number_of = [&](uint64_t key) -> uint32_t {
    const uint64_t fresh = key << 32 | next;
    for (size_t index = key >> 32;; ++index) {
      uint64_t& slot = slots[index & mask];
      const uint64_t is_free = -uint64_t(uint32_t(slot) < first);
      const uint64_t change = (slot ^ fresh) & ~is_free;
      if (change >> 32) [[unlikely]]
        continue;
      next -= is_free;
      return slot = fresh ^ change;
    }
  };
  Feature* const features = features_.data();
  for (size_t f = 0; grows && f < found_; ++f) number_of(features[f].key);

  uint32_t numbers[kMostWaiting + kMostAtOnce];
  const Feature* const occurrences = waiting_.data();
  for (size_t i = 0; i < waiting; ++i) {
    features[next - first] = occurrences[i];
    numbers[i] = number_of(occurrences[i].key);
  }
  found_ = next - first;
  // In the loop above, these loads would wait for its stores, whose addresses come late.
#pragma GCC unroll 4
  for (size_t i = 0; i < waiting; ++i) {
    ++features[size_t(numbers[i]) - first].count;
    if (WithPositions) positions_.push_back({numbers[i] - first, waiting_words_[i]});
  }
}

}  // namespace fastcbm::text

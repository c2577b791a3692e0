// The hashed features of a text: each word, each pair of neighbours (the text's two ends count as
// words), and the first five characters of a word that has as many.
//
// With character n-grams, there are also all runs of two to four characters in " word word ", with
// no space inside a run. Two neighbours that both stand alone, such as ideographs, have no space
// between them, so a script without spaces gets runs too.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/attribution.h"
#include "text/splitter.h"

namespace fastcbm::text {

// The cache lines of a table, of which a key's upper half picks one.
struct Lines {
  const char* first = nullptr;
  uint64_t count = 0;

  size_t home(uint64_t key) const { return (key >> 32) * count >> 32; }
  void prefetch(uint64_t key) const { __builtin_prefetch(first + 64 * home(key)); }
};

// Finds the distinct features of one text. A thread keeps one, for its buffers.
class Ngrams {
 public:
  // A stem is a kWord. Only that type is odd, which makes words cheap to count.
  enum class Type : uint32_t { kPunctuation = 0, kWord = 1, kPair = 2, kCharacters = 4 };

  struct Feature {
    uint64_t key;
    uint32_t count;
    Type type;
  };

  // Revealing features are the pairs, and the words with a digit and their stems.
  enum class Group { kPlain, kRevealing, kCharacters };

  // In order of first occurrence. They last until the next call. Their `lines` are fetched while
  // the text is still being read, since most will miss the cache.
  std::span<const Feature> of(const Splitter& splitter, Text text, bool with_characters,
                              Lines lines = {});

  // Appends the text's distinct keys of one group.
  void append_keys(const Splitter& splitter, Text text, Group group, std::vector<uint64_t>& keys);

  // As `of`, and it notes where each feature occurs.
  std::span<const Feature> with_positions(const Splitter& splitter, Text text, bool with_characters,
                                          Lines lines = {});

  // Appends the words of the text that `with_positions` last read. Each occurrence of a feature
  // adds `attributions[feature]` to its word, and a pair gives half of that to each of its two.
  void attribute_words(std::span<const float> attributions, std::vector<WeightedSpan>& words) const;

 private:
  struct Position {
    uint32_t feature, word;
  };

  struct Word {
    int32_t start, end;
    bool has_digit;
  };

  template <bool WithPositions, bool WithCharacters>
  std::span<const Feature> find(const Splitter& splitter, Text text, Lines lines);

  // Adds the first `waiting` occurrences to the features.
  template <bool WithPositions>
  void count(size_t waiting);

  bool finds_digits_ = false;  // Explanations need positions too, but no digits.
  std::u32string word_;
  // Occurrences, with a count of zero, and the word of each. A pair has its second word.
  std::vector<Feature> waiting_;
  std::vector<uint32_t> waiting_words_;
  // A slot has the lower half of a key above the feature's number. It is in use if that number is
  // above `earlier_`, so a new text has nothing to clear.
  std::vector<uint64_t> seen_;
  size_t slots_ = 0;               // How much of `seen_` this text uses.
  uint32_t earlier_ = 0;           // The features of this text are numbered on from here.
  std::vector<Feature> features_;  // Only the first `found_` are this text's.
  size_t found_ = 0;
  std::vector<Word> words_;
  std::vector<Position> positions_;
};

}  // namespace fastcbm::text

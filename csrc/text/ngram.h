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

// Finds the distinct features of one text. A thread keeps one, for its buffers.
class Ngrams {
 public:
  enum class Type : uint32_t { kWord, kPunctuation, kPair, kCharacters };  // A stem is a kWord.

  struct Feature {
    uint64_t key;
    uint32_t count;
    Type type;
  };

  // Revealing features are the pairs, and the words with a digit and their stems.
  enum class Group { kPlain, kRevealing, kCharacters };

  // In order of first occurrence. They last until the next call.
  std::span<const Feature> of(const Splitter& splitter, Text text, bool with_characters);

  // Appends the text's distinct keys of one group.
  void append_keys(const Splitter& splitter, Text text, Group group, std::vector<uint64_t>& keys);

  // As `of`, and it notes where each feature occurs.
  std::span<const Feature> with_positions(const Splitter& splitter, Text text,
                                          bool with_characters);

  // Appends the words of the text that `with_positions` last read. Each occurrence of a feature
  // adds `attributions[feature]` to its word, and a pair gives half of that to each of its two.
  void attribute_words(std::span<const float> attributions, std::vector<WeightedSpan>& words) const;

 private:
  struct Occurrence {
    uint64_t key;
    uint32_t word;  // A pair has the place of its second word.
    Type type;
  };

  struct Position {
    uint32_t feature, word;
  };

  struct Word {
    int32_t start, end;
    bool has_digit;
  };

  template <bool WithPositions, bool WithCharacters>
  std::span<const Feature> find(const Splitter& splitter, Text text);

  // Adds the first `waiting` occurrences to the features.
  template <bool WithPositions>
  void count(size_t waiting);

  bool finds_digits_ = false;  // Explanations need positions too, but no digits.
  std::u32string word_;
  std::vector<Occurrence> waiting_;
  std::vector<uint32_t> seen_;
  std::vector<Feature> features_;  // Only the first `found_` are this text's.
  size_t found_ = 0;
  std::vector<Word> words_;
  std::vector<Position> positions_;
};

}  // namespace fastcbm::text

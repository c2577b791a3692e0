// Looks up a text's features, and gives their TF-IDF weights:
//
//   x[f] = (1 + ln count[f]) * idf[f], halved for a character n-gram, and scaled to length 1
//
// A feature that the table lacks counts towards that length at the highest idf, so that a text of
// mostly new words gets weak scores.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "huge_pages.h"
#include "text/lanes.h"
#include "text/ngram.h"

namespace fastcbm::text {

struct Term {
  uint64_t entry;  // What the table holds for the feature. It is zero for an unknown one.
  float value;     // Before the scaling.
};

class NgramTable {
 public:
  struct Totals {
    float scale;
    int words, known_words;  // Stems count too.
  };

  // `idf` has one more item than `keys`: that of all other features. If the lower half of every
  // key is zero, as in a small file, only the upper halves are compared.
  NgramTable(std::span<const uint64_t> keys, const float* idf, const uint64_t* entries);

  Lines lines() const { return {reinterpret_cast<const char*>(buckets_.data()), buckets_.size()}; }

  // Leaves a term for each of the features in `terms`.
  Totals weigh(std::span<const Ngrams::Feature> features, std::vector<Term>& terms) const;

 private:
  static constexpr int kSlots = 4;

  // One cache line. An empty slot has a check of zero, and the idf of an unknown feature.
  struct alignas(64) Bucket {
    uint32_t checks[kSlots];
    float idf[kSlots];
    uint64_t entries[kSlots];

    // Has four bits for the slot with this check, and for the last one if that is empty.
    uint64_t matches(uint32_t check) const {
      const Words found = load_lanes<Words>(checks);
      return byte_bits((found == check) | (found == Words{2, 2, 2, 0}));  // A check is odd.
    }
  };

  size_t home(uint64_t key) const { return lines().home(key); }
  size_t after(size_t index) const { return index + 1 < buckets_.size() ? index + 1 : 0; }
  uint32_t check_of(uint64_t key) const { return (key >> 32 ^ (key & lower_mask_)) | 1; }

  HugeVector<Bucket> buckets_;
  uint32_t lower_mask_;
};

}  // namespace fastcbm::text

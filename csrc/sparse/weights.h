// The n-gram branch's weights, laid out for scoring: out = W x.
//
// Each feature has one 64-bit entry, which lies in the table beside its key. With up to four
// outputs, that is the weights themselves, so a feature costs one cache line. With more, it points
// to a dense row of bf16, or to a list of outputs and weights where few are not zero.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "huge_pages.h"
#include "text/ngram_table.h"

namespace fastcbm::sparse {

// Weights as a model's file has them. Feature f owns the blocks from starts[f] to starts[f + 1].
struct StoredWeights {
  std::span<const int32_t> starts;
  const int32_t* blocks;   // Block b is for the outputs from width * blocks[b] on.
  const uint16_t* values;  // [blocks, width], bf16
  int width;
};

class Weights {
 public:
  // Leaves an entry for each feature in `entries`. An entry of zero has no weights.
  Weights(StoredWeights stored, int outputs, std::vector<uint64_t>& entries);

  // How many numbers `out` and `direction` have.
  int padded_outputs() const { return padded_; }

  // out += W x
  void add_products(std::span<const text::Term> terms, float* out) const;

  // What one term adds to `direction` . W x.
  float along(text::Term term, const float* direction) const;

 private:
  struct Pair {
    int16_t step;     // From the output of the pair before, or from zero.
    uint16_t weight;  // bf16
  };

  int padded_;
  HugeVector<uint16_t> rows_;
  HugeVector<Pair> pairs_;
};

}  // namespace fastcbm::sparse

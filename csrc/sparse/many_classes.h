// Fits a linear model in which a feature has weights for only a few of the outputs. A step then
// costs as much with ten thousand outputs as with a hundred.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fastcbm::sparse {

struct AdagradWeight {
  float weight;
  float squares;  // The sum of its squared gradients.
};

// Feature f has the weights from starts[f] to starts[f + 1], for those `outputs`.
struct SparseModel {
  const int32_t* starts;
  const int32_t* outputs;
  AdagradWeight* weights;
  std::span<const float> bias;  // It stays fixed. A softmax's must be zero.
  const float* label_weights;   // How much each output's own texts count.
  bool is_softmax;              // Otherwise each output has a logistic loss of its own.
  float margin;                 // By so much a text's labels must win.
};

class Adagrad {
 public:
  explicit Adagrad(SparseModel model);

  // One step (Duchi et al. 2011) on the cross-entropy of a text that has these `labels`.
  void step(std::span<const uint32_t> terms, std::span<const int32_t> labels, float weight,
            float rate);

 private:
  // Turns the touched outputs' logits into probabilities.
  void normalise(std::span<const int32_t> touched);

  SparseModel model_;
  std::vector<float> values_;  // Logits, and then gradients. They are zero between two steps.
  std::vector<char> is_touched_;
  std::vector<int32_t> touched_;
};

}  // namespace fastcbm::sparse

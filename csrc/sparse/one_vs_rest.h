// Fits a linear model for each output. The outputs come in blocks of eight, so that a feature's
// weights are whole vectors.
#pragma once

#include <cstdint>
#include <span>

namespace fastcbm::sparse {

constexpr int kBlock = 8;

// One cache line.
struct Coefficients {
  float weight[kBlock];
  float variance[kBlock];
};

// The losses of a margin m = w x with target t. In the first two, t is a sign.
enum class Loss {
  kHinge,     // max(0, 1 - t m)^2
  kLogistic,  // log(1 + exp(-4 t m)), which falls as steeply at 0
  kSquare,    // (t - m)^2
};

// One step of dual coordinate descent (Hsieh et al. 2008) for each of a block's outputs, on
//
//   sum_f w[f]^2 / (2 variance[f]) + cost * sum_i weight_i loss(w x_i)
//
// Returns how far the text was from the optimum's condition, in units of a margin.
float descend(std::span<const uint32_t> terms, const float* targets, const float* weights,
              float cost, Loss loss, float* duals, Coefficients* features, Coefficients& bias);

}  // namespace fastcbm::sparse

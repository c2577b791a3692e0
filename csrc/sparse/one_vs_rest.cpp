#include "sparse/one_vs_rest.h"

#include <cmath>

#include "sparse/terms.h"

namespace fastcbm::sparse {
namespace {

// The dual at which a text's logistic loss is at its optimum: 4 `cost` sigmoid(u), where
// u = -4 (margin + curvature (that dual - `dual`)). From the inflection Newton cannot overshoot.
float logistic_dual(float margin, float curvature, float dual, float cost) {
  constexpr float kSlope = 4;
  float u = 0, share = 0.5;
  for (int round = 0; round < 20; ++round) {
    const float excess = u + kSlope * (margin + curvature * (kSlope * cost * share - dual));
    const float step = excess / (1 + kSlope * kSlope * curvature * cost * share * (1 - share));
    u -= step;
    share = 1 / (1 + std::exp(-u));
    if (std::abs(step) < 1e-3f) break;
  }
  return kSlope * cost * share;
}

}  // namespace

float descend(std::span<const uint32_t> terms, const float* targets, const float* weights,
              float cost, Loss loss, float* duals, Coefficients* features, Coefficients& bias) {
  Coefficients sums = bias;  // w x, and the curvature along x.
  for (const uint32_t term : terms) {
    const Coefficients& feature = features[feature_of(term)];
    const float value = value_of(term), square = value * value;
#pragma omp simd
    for (int c = 0; c < kBlock; ++c) {
      sums.weight[c] += value * feature.weight[c];
      sums.variance[c] += square * feature.variance[c];
    }
  }

  float steps[kBlock], violation = 0;
  for (int c = 0; c < kBlock; ++c) {
    const bool by_sign = loss != Loss::kSquare;
    const float target = targets[c];
    const float row_cost = cost * weights[c], slack = 1 / (2 * row_cost);
    const float curvature = sums.variance[c] + slack;
    if (loss == Loss::kLogistic) {
      steps[c] = target * logistic_dual(target * sums.weight[c], sums.variance[c],
                                        target * duals[c], row_cost) -
                 duals[c];
    } else {
      steps[c] = (target - sums.weight[c] - slack * duals[c]) / curvature;
      if (by_sign && (duals[c] + steps[c]) * target < 0) steps[c] = -duals[c];
    }
    duals[c] += steps[c];
    bias.weight[c] += steps[c] * bias.variance[c];
    violation = std::max(violation, std::abs(steps[c]) * curvature);
  }
  if (violation == 0) return 0;

  for (const uint32_t term : terms) {
    Coefficients& feature = features[feature_of(term)];
    const float value = value_of(term);
#pragma omp simd
    for (int c = 0; c < kBlock; ++c) feature.weight[c] += value * steps[c] * feature.variance[c];
  }
  return violation;
}

}  // namespace fastcbm::sparse

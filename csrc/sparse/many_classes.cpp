#include "sparse/many_classes.h"

#include <cmath>

#include "sparse/terms.h"

namespace fastcbm::sparse {
namespace {

constexpr float kLeastGradient = 1e-4f;  // Most outputs are so unlikely that they can be skipped.

}  // namespace

Adagrad::Adagrad(SparseModel model)
    : model_(model),
      values_(model.bias.size()),
      is_touched_(model.bias.size()),
      touched_(model.bias.size() + 1) {}

void Adagrad::step(std::span<const uint32_t> terms, std::span<const int32_t> labels, float weight,
                   float rate) {
  const auto each_weight = [&](const auto& use) {
    for (const uint32_t term : terms) {
      const int32_t* range = model_.starts + feature_of(term);
      for (int32_t entry = range[0]; entry < range[1]; ++entry)
        use(model_.outputs[entry], value_of(term), model_.weights[entry]);
    }
  };
  for (const uint32_t term : terms) {
    const int32_t first = model_.starts[feature_of(term)];
    __builtin_prefetch(model_.outputs + first);
    __builtin_prefetch(model_.weights + first);
  }
  size_t count = 0;
  const auto add = [&](int32_t output, float value) {
    touched_[count] = output;
    count += !is_touched_[output];
    is_touched_[output] = true;
    values_[output] += value;
  };
  each_weight([&](int32_t output, float x, const AdagradWeight& w) { add(output, x * w.weight); });
  for (const int32_t label : labels) add(label, -model_.margin);

  const auto touched = std::span(touched_).first(count);
  normalise(touched);
  for (const int32_t label : labels) {
    values_[label] -= 1;
    (model_.is_softmax ? weight : values_[label]) *= model_.label_weights[label];
  }
  each_weight([&](int32_t output, float x, AdagradWeight& w) {
    if (std::abs(values_[output]) < kLeastGradient) return;
    const float gradient = weight * values_[output] * x;
    w.squares += gradient * gradient;
    w.weight -= rate * gradient / std::sqrt(w.squares);
  });
  for (const int32_t output : touched) values_[output] = is_touched_[output] = 0;
}

void Adagrad::normalise(std::span<const int32_t> touched) {
  if (!model_.is_softmax) {
    for (const int32_t output : touched)
      values_[output] = 1 / (1 + std::exp(-values_[output] - model_.bias[output]));
    return;
  }
  float top = 0;
  for (const int32_t output : touched) top = std::max(top, values_[output]);
  // Every other output's logit is zero.
  float total = (values_.size() - touched.size()) * std::exp(-top) + 1e-30f;
  for (const int32_t output : touched) total += values_[output] = std::exp(values_[output] - top);
  for (const int32_t output : touched) values_[output] /= total;
}

}  // namespace fastcbm::sparse

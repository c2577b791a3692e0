#include "text/cbow.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fastcbm::text {
namespace {

constexpr int kNegatives = 5;
constexpr double kNoisePower = 0.75, kCommonShare = 1e-3;

void add(const float* from, float scale, size_t count, float* to) {
  for (size_t i = 0; i < count; ++i) to[i] += scale * from[i];
}

}  // namespace

Cbow::Cbow(std::span<const int64_t> counts, int width, int window, uint64_t seed)
    : width_(width),
      window_(window),
      random_(seed),
      inputs_(counts.size() * width),
      outputs_(inputs_.size()) {
  for (float& value : inputs_) value = (2 * uniform() - 1) / width;
  const double common = kCommonShare * std::reduce(counts.begin(), counts.end());
  for (const int64_t count : counts) {
    kept_shares_.push_back(count ? std::sqrt(common / count) + common / count : 0);
    noise_.push_back((noise_.empty() ? 0 : noise_.back()) + std::pow(count, kNoisePower));
  }
}

void Cbow::learn(std::span<const int32_t> text, float rate) {
  words_.clear();
  for (const int32_t word : text)
    if (uniform() < kept_shares_[word]) words_.push_back(word);
  for (size_t place = 0; words_.size() > 1 && place < words_.size(); ++place) step(place, rate);
}

void Cbow::step(size_t place, float rate) {
  const size_t reach = 1 + random_() % window_;  // So near words count more often than far ones.
  const size_t first = place - std::min(place, reach);
  const size_t end = std::min(words_.size(), place + reach + 1);
  mean_.assign(width_, 0);
  gradient_.assign(width_, 0);
  for (size_t i = first; i < end; ++i)
    if (i != place)
      add(&inputs_[words_[i] * width_], 1.f / (end - first - 1), width_, mean_.data());

  for (int draw = 0; draw <= kNegatives; ++draw) {
    const size_t word =
        draw ? std::ranges::upper_bound(noise_, uniform() * noise_.back()) - noise_.begin()
             : words_[place];
    if (draw && word == size_t(words_[place])) continue;
    float* output = &outputs_[word * width_];
    const float logit = std::transform_reduce(mean_.begin(), mean_.end(), output, 0.f);
    const float error = rate * ((draw == 0) - 1 / (1 + std::exp(-logit)));
    add(output, error, width_, gradient_.data());
    add(mean_.data(), error, width_, output);
  }
  for (size_t i = first; i < end; ++i)
    if (i != place) add(gradient_.data(), 1, width_, &inputs_[words_[i] * width_]);
}

}  // namespace fastcbm::text

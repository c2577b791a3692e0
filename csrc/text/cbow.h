// word2vec's continuous bag of words with negative sampling (Mikolov et al. 2013). The mean of the
// input vectors around a word learns to tell that word's output vector from those of random words.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace fastcbm::text {

class Cbow {
 public:
  // `counts` says how often each word occurs. One that never does is skipped in a text.
  Cbow(std::span<const int64_t> counts, int width, int window, uint64_t seed);

  // Takes a step for each word of a text, apart from some of the commonest.
  void learn(std::span<const int32_t> text, float rate);

  const std::vector<float>& vectors() const { return inputs_; }

 private:
  float uniform() { return (random_() >> 40) * 0x1p-24f; }
  void step(size_t place, float rate);

  size_t width_, window_;
  std::mt19937_64 random_;
  std::vector<float> inputs_, outputs_, kept_shares_, mean_, gradient_;
  std::vector<double> noise_;  // The running total of the words' chances to be a negative.
  std::vector<int32_t> words_;
};

}  // namespace fastcbm::text

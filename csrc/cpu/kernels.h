// What every instruction set's build offers: plain structs in, arrays filled. The bindings check
// the arguments; the kernels trust them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "cpu/buffer.h"

namespace fastcbm::cpu {

// Channels, hidden units and head widths are multiples of this, the widest vector's lanes.
constexpr int kWidthStep = 16;

// A weight matrix in one build's and one precision's tile layout. See matrix.h.
struct Matrix {
  int columns = 0;
  int depth = 0;
  int words = 0;
  Buffer<uint32_t> panels;
  Buffer<float> scales;
  Buffer<int32_t> starts;
};
using Matrices = std::vector<Matrix>;

// Text i holds tokens offsets[i] to offsets[i + 1].
struct Texts {
  const int64_t* offsets;
  int64_t count;

  int64_t length(int64_t text) const { return offsets[text + 1] - offsets[text]; }
  int64_t tokens() const { return offsets[count]; }
  std::vector<int64_t> longest_first() const {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](auto a, auto b) { return length(a) > length(b); });
    return order;
  }
};

// The first layer's output for token t is row rows[t] of a table: fp32 in fp32, else bf16.
struct Table {
  const void* data;
  int64_t stride;
  const int32_t* rows;
};

// A matrix of [rows, depth] in fp32 or bf16, as it lies in memory. One of its strides is 1.
struct Strided {
  const void* data;
  bool bf16;
  int64_t row_stride;
  int64_t depth_stride;
};

struct LinearCall {
  const Matrix* weight;
  const float* bias = nullptr;
  Strided x;
  int64_t count;
  int64_t width;
  void* out;
  int64_t out_stride;
  bool out_bf16 = false;
  bool accumulate = false;            // Add to `out`, which is fp32.
  const int32_t* out_rows = nullptr;  // If given, row i goes to out_rows[i].
};

// In the calls below, what is marked "saved" is for the backward pass, and may be null. An untyped
// array is fp32 in fp32, else bf16.

struct ConvCall {
  Table table;  // a row: [sum of windows, channels]
  Texts texts;
  const int* windows;
  int branches;
  int deep_branches;
  int channels;
  const float* first_bias;
  const Matrix* second_weight;
  const float* second_bias;
  float* pooled;     // [texts, branches, channels]
  int32_t* winners;  // saved: where in its text each pooled value came from
};

struct ConvAttentionCall {
  ConvCall conv;  // one plain branch
  const float* query;
  float* log_sums;  // [texts]
};

struct ConvGradients {
  const float* pooled;         // in: under a max, zero where the pooled value was
  const float* second_weight;  // in: the weight itself, [deep branches, 2, channels, channels]
  void* table;
  int64_t table_rows;
  float* attribution;  // [branches, tokens], added to. If given, it is the only result.
  float* first_bias;   // [texts, branches, channels], for the caller to sum
  float* query;        // [texts, channels], likewise
  float* second_weight_gradient;
};

struct LstmCall {
  Table table;  // a row: [2 directions, 4 gates, hidden], bias included
  Texts texts;
  int hidden;
  const Matrix* recurrent_weight;
  float* x;        // [tokens, hidden]
  void* factors;   // saved: [tokens, 2, kLstmFactors * hidden], see lstm_backward.h
  void* previous;  // saved: [tokens, 2, hidden], the state that each token met
};
constexpr int kLstmFactors = 6;

struct LstmGradients {
  const float* x;                 // in
  const float* recurrent_weight;  // in: the weight itself
  void* table;
  int64_t table_rows;
  float* recurrent_weight_gradient;
  bool int8_products = false;  // in
};

struct MixAttentionCall {
  const float* x;  // [tokens, width]
  Texts texts;
  int width;
  int heads;
  int head_width;
  const Matrix* weight;
  const float* bias;    // [3, heads, head_width]
  const float* mixing;  // [heads, heads]
  float* pooled;        // [texts, heads, head_width]
  float* received;      // [tokens, heads], or null
  void* queries_keys;   // saved: [tokens, 2, heads, head_width]
  float* summaries;     // saved: [texts, heads, width], what the value projection was given
};

struct MixAttentionGradients {
  const float* summaries;  // in
  const float* received;   // in
  float* x;                // what reaches x through the summaries
  void* queries_keys;
  float* mixing;  // [texts, heads, heads], for the caller to sum
};

struct StateAttributionCall {
  const float* x;  // [tokens, width]
  Texts texts;
  int width;
  int heads;
  const float* weights;     // [tokens, heads]
  const float* directions;  // [texts, heads, width]
  float* attribution;       // [tokens]
};

// One precision on one instruction set.
struct Kernels {
  int table_item_bytes;
  Matrix (*pack_linear)(Strided weight, int outputs, int inputs, int threads);
  void (*linear)(const LinearCall&, int threads);
  Matrices (*pack_conv)(const float* second_weight, int deep_branches, int channels, int threads);
  void (*conv)(const ConvCall&, int threads);
  void (*conv_attention)(const ConvAttentionCall&, int threads);
  Matrices (*pack_lstm)(const float* recurrent_weight, int hidden, int threads);
  void (*lstm)(const LstmCall&, int threads);
  Matrices (*pack_mix_attention)(const float* weight, int heads, int head_width, int width,
                                 int threads);
  void (*mix_attention)(const MixAttentionCall&, int threads);
  void (*state_attribution)(const StateAttributionCall&, int threads);
  // These are null in int8, and read no packed weight.
  void (*conv_backward)(const ConvCall&, const ConvGradients&, int threads) = nullptr;
  void (*conv_attention_backward)(const ConvAttentionCall&, const ConvGradients&,
                                  int threads) = nullptr;
  void (*lstm_backward)(const LstmCall&, const LstmGradients&, int threads) = nullptr;
  void (*mix_attention_backward)(const MixAttentionCall&, const MixAttentionGradients&,
                                 int threads) = nullptr;
};

struct Build {
  const char* isa;
  bool has_bf16_dot;  // Without its dot instruction a precision still runs, but gains no speed.
  bool has_int8_dot;
  Kernels fp32, bf16, int8;
};

// The builds that this CPU can run, fastest first.
const std::vector<const Build*>& supported_builds();

}  // namespace fastcbm::cpu

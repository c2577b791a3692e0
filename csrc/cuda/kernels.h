// The CUDA kernels' launchers: plain structs of device pointers in, arrays filled. An untyped
// array holds 16-bit floats. No launcher knows a text's length: the blocks read the offsets.
#pragma once

#include <cstdint>

namespace fastcbm::cuda {

constexpr int kMostBranches = 8, kMostTaps = 64;
constexpr int kChannelStep = 128, kMostChannels = 256;
constexpr int kHeadWidth = 64;

struct Target {
  int device;
  uintptr_t stream;
  bool bf16;  // else fp16
};

struct Texts {
  const int64_t* offsets;
  int count;
  int tokens;
};

// Each text has one position more than it has tokens: token t of text b is at position t + b.
struct ConvCall {
  const void* table;  // [rows, taps, channels]
  const int32_t* rows;
  Texts texts;
  int branches, deep_branches, channels;
  int first_taps[kMostBranches + 1];
  const float* first_bias;
  // Forward.
  const void* second_weight;
  const float* second_bias;
  uint64_t* best;  // [texts, branches, channels], zeroed: the value's bits, then ~its position
  // Backward.
  const float* d_pooled;
  const int32_t* winners;
  void* maps;       // [deep branches, positions, channels]
  void* d_outputs;  // [branches, positions, channels]
};

// Block k of a table row is the sum, over the tokens that read that row, of the source's row at
// the token's position less shifts[k], where that is inside the text.
struct TableGradientCall {
  const void* source;
  int64_t source_stride;
  int blocks, block_width;
  int64_t block_starts[kMostTaps];
  int shifts[kMostTaps];
  const int64_t* order;     // the tokens, sorted by row
  const int64_t* row_ends;  // where in `order` each row's tokens end
  const int64_t* text_of;   // or null, if positions are tokens and nothing is shifted
  const int64_t* offsets;
  void* table;
  int table_rows;
};

struct LstmCall {
  Texts texts;
  const int64_t* order;  // the texts, longest first
  int hidden;
  const void* weight;  // [2, hidden / 16 steps, hidden / 16 warps, 4 gates, 32 lanes, 8]: mma's `a`
  void* factors;       // [tokens, 2, 6, hidden]; forward, null to save nothing
  // Forward.
  const void* table;
  const int32_t* rows;
  void* states;    // [tokens, 2, hidden]
  void* previous;  // the same
  // Backward.
  const float* d_x;
  void* d_gates;  // [tokens, 2, 4, hidden]
};

struct MixAttentionCall {
  Texts texts;
  int heads, width;
  const float* x;            // [tokens, width]
  const void* queries_keys;  // [tokens, 2, heads, kHeadWidth]
  const float* mixing;
  float* log_sums;   // [tokens, heads], base 2
  float* received;   // [tokens, heads]
  float* summaries;  // [texts, heads, width]; backward, their gradient
  // Backward.
  float* pulls;  // [tokens, heads]: comes in as the gradient of `received`
  float* means;  // [tokens, heads], scratch
  float* d_x;
  void* d_queries_keys;
  float* d_mixing;  // [attention_tiles, heads, heads], zeroed, for the caller to sum
};

constexpr int kProbeResults = 14;
struct ProbeCall {
  const void* given;  // [2, 32 lanes, 8]
  uint32_t* results;  // [32 lanes, kProbeResults]
};

int device_count();
int64_t attention_tiles(int64_t texts, int64_t tokens);

void conv(const ConvCall&, Target);
void conv_backward(const ConvCall&, Target);
void table_gradient(const TableGradientCall&, Target);
void lstm(const LstmCall&, Target);
void lstm_backward(const LstmCall&, Target);
void mix_attention(const MixAttentionCall&, Target);
void mix_attention_backward(const MixAttentionCall&, Target);
void probe(const ProbeCall&, Target);

}  // namespace fastcbm::cuda

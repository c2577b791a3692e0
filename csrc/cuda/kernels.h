// The CUDA kernels' launchers: plain structs of device pointers in, arrays filled. An untyped
// array holds 16-bit floats. No launcher knows a text's length: the blocks read the offsets.
#pragma once

#include <cstdint>

namespace fastcbm::cuda {

constexpr int kMostBranches = 8, kMostTaps = 64;
constexpr int kChannelStep = 128, kMostChannels = 256;
constexpr int kHeadWidth = 64;
constexpr int kMostTensors = 32, kWeightStep = 1024;

struct Target {
  int device;
  uintptr_t stream;
  bool bf16;  // else fp16
};

// A version is 1000 times CUDA's major one plus 10 times its minor one, or 0 with no driver.
struct Driver {
  int devices, version, built_for;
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
  const void* first_bias;
  int32_t* winners;  // [texts, branches, channels]; -1 where the maximum is 0
  void* pooled;      // the same shape; backward, its gradient
  // Forward.
  const void* second_weight;
  const void* second_bias;
  int32_t* best;  // [conv_slots, branches, channels], scratch
  // Backward.
  void* maps;       // [deep branches, positions, channels]
  void* d_maps;     // [positions, branches, 3, channels]
  int32_t* places;  // [tokens, 2]: each token's position, and its place in its text
};

// Block k of a table row is the sum, over the tokens that read that row, of the source's row at
// the token's position less shifts[k], where that is inside the text.
struct TableGradientCall {
  const void* source;
  int source_stride;
  int blocks, block_width;
  int block_starts[kMostTaps], shifts[kMostTaps];
  const int32_t* row_ends;  // where in `order` each row's tokens end
  const int32_t* order;     // the tokens, sorted by row
  const int32_t* places;    // or null, if positions are tokens and nothing is shifted
  void* table;
  int table_rows;
};

struct LstmCall {
  Texts texts;
  const int64_t* order;  // the texts, longest first; or null, for the order that they have
  int hidden;
  const void* weight;   // [2, 4 gates, hidden, hidden]
  uint64_t* mailboxes;  // [lstm_mailbox_words], zeroed; or null, to run in clusters
  void* factors;        // [tokens, 2, 6 * hidden]; forward, null to save nothing
  // Forward.
  const void* table;
  const int32_t* rows;
  void* states;    // [2, tokens, hidden]
  void* previous;  // [tokens, 2, hidden]
  // Backward.
  const void* d_x;
  void* d_gates;  // [tokens, 2, 4, hidden]
};

struct MixAttentionCall {
  Texts texts;
  int heads, width;
  const void* x;             // [tokens, width]
  const void* queries_keys;  // [tokens, 2, heads, kHeadWidth]
  const void* mixing;
  float* log_sums;  // [tokens, heads], base 2
  float* received;  // [tokens, heads]
  void* summaries;  // [texts, heads, width]; backward, their gradient
  void* pooled;     // [texts, heads, kHeadWidth]; backward, its gradient
  // Forward.
  const void* value_bias;
  // Backward.
  const float* d_received;  // or null
  float* pulls;             // [tokens, heads], scratch
  float* means;             // the same
  void* d_x;
  void* d_queries_keys;
  void* d_small;  // [attention_tiles, the three biases and the mixing], for the caller to sum
};

// The network's weights lie end to end, each from a multiple of kWeightStep on.
struct StepCall {
  int64_t size;
  float *weights, *gradients;  // The gradients have one more step, which starts with the loss.
  float* embeddings;
  const int32_t* rows;  // of the embeddings, which the step uses
  int distinct, padded_rows, width;
  float *kept, *d_vectors;  // [padded rows, width]
};

struct StartStepCall {
  StepCall step;
  void* weight_halves;
  float* vectors;
  void* vector_halves;
  float* head_mask;
  int64_t head_mask_size;
  uint64_t seed;
  int dropped_of_vectors, dropped_of_head;  // in 256
};

struct AdamCall {
  StepCall step;
  float *first, *second, *embeddings_first, *embeddings_second;
  int tensors, first_blocks[kMostTensors + 1];
  float rates[kMostTensors], embeddings_rate;
  float decay, first_share, second_share, epsilon;  // A share is 1 - β.
  float first_correction, second_correction;        // 1 / (1 - β^step)
};

struct AccumulateCall {
  int tensors, first_blocks[kMostTensors + 1];
  const void* sources[kMostTensors];
  bool is_float[kMostTensors];
  float* sums[kMostTensors];
  int64_t sizes[kMostTensors];
};

constexpr int kProbeResults = 17;
struct ProbeCall {
  const void* given;  // [2, 32 lanes, 8]
  uint32_t* results;  // [32 lanes, kProbeResults]
};

Driver driver();
bool has_clusters(int device);
int64_t lstm_mailbox_words(int device, int texts, int hidden);
int64_t conv_slots(int64_t texts, int64_t tokens);
int64_t attention_tiles(int64_t texts, int64_t tokens);

void conv(const ConvCall&, Target);
void conv_backward(const ConvCall&, Target);
void table_gradient(const TableGradientCall&, Target);
void lstm(const LstmCall&, Target);
void lstm_backward(const LstmCall&, Target);
void mix_attention(const MixAttentionCall&, Target);
void mix_attention_backward(const MixAttentionCall&, Target);
void start_step(const StartStepCall&, Target);
void accumulate(const AccumulateCall&, Target);
void adam(const AdamCall&, Target);
void probe(const ProbeCall&, Target);

}  // namespace fastcbm::cuda

// What a training step does around its passes, each as one launch where torch would take a dozen:
//
//   start_step   rounds the weights, gathers the embeddings, draws dropout, and clears the sums
//   accumulate   adds a pass's gradients to those sums
//   adam         AdamW on the network, and Adam on the rows of the embeddings that the step used
//
// A block takes kWeightStep values, four to a thread.
#include <algorithm>

#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kEach = 4, kThreads = kWeightStep / kEach;

struct alignas(16) Four {
  float of[kEach];
};

FASTCBM_DEVICE Four& four(float* values) {
  return reinterpret_cast<Four*>(values)[int64_t(block_x()) * kThreads + thread_index()];
}

// Calls visit(index) for this thread's values of an array.
template <class Visit>
FASTCBM_DEVICE void for_values(int64_t size, Visit visit) {
  FASTCBM_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const int64_t at = (int64_t(block_x()) * kEach + i) * kThreads + thread_index();
    if (at < size) visit(at);
  }
}

template <class Call>
FASTCBM_DEVICE int tensor_of_block(const Call& call) {
  int tensor = 0;
  while (block_x() >= call.first_blocks[tensor + 1]) ++tensor;
  return tensor;
}

// SplitMix64 (Steele et al. 2014) gives each value's draw from its index alone.
FASTCBM_DEVICE float dropout(uint64_t seed, int64_t index, int dropped) {
  uint64_t z = seed + index * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return int(z >> 56) < dropped ? 0 : 256.0f / (256 - dropped);
}

FASTCBM_DEVICE int64_t in_embeddings(const StepCall& step, int at) {
  return int64_t(step.rows[at / step.width]) * step.width + at % step.width;
}

template <class T>
FASTCBM_KERNEL(kThreads, 4)
void start_step_kernel(StartStepCall call) {
  const StepCall& step = call.step;
  for_values(call.head_mask_size, [&](int64_t at) {
    call.head_mask[at] = dropout(call.seed, -1 - at, call.dropped_of_head);
  });
  for_values(step.padded_rows * step.width, [&](int at) {
    const bool is_used = at < step.distinct * step.width;
    const float kept = is_used ? dropout(call.seed, at, call.dropped_of_vectors) : 0;
    const float value = is_used ? kept * step.embeddings[in_embeddings(step, at)] : 0;
    step.kept[at] = kept;
    step.d_vectors[at] = 0;
    call.vectors[at] = value;
    store_one(static_cast<T*>(call.vector_halves) + at, value);
  });
  const int64_t first = (int64_t(block_x()) * kThreads + thread_index()) * kEach;
  if (first < step.size + kWeightStep) four(step.gradients) = {};
  if (first >= step.size) return;
  const Four weights = four(step.weights);
  *reinterpret_cast<uint64_t*>(static_cast<T*>(call.weight_halves) + first) =
      pack<T>(weights.of[0], weights.of[1]) | uint64_t(pack<T>(weights.of[2], weights.of[3])) << 32;
}

template <class T>
FASTCBM_KERNEL(kThreads, 4)
void accumulate_kernel(AccumulateCall call) {
  const int tensor = tensor_of_block(call);
  const void* source = call.sources[tensor];
  // All loads come first, since a store could alias the next and would hold it back.
  float sums[kEach] = {};
  const int64_t first =
      int64_t(block_x() - call.first_blocks[tensor]) * kWeightStep + thread_index();
  FASTCBM_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const int64_t at = first + i * kThreads;
    if (at >= call.sizes[tensor]) continue;
    sums[i] = call.sums[tensor][at] + (call.is_float[tensor]
                                           ? static_cast<const float*>(source)[at]
                                           : load_one(static_cast<const T*>(source) + at));
  }
  FASTCBM_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < call.sizes[tensor])
      call.sums[tensor][first + i * kThreads] = sums[i];
  }
}

FASTCBM_DEVICE void update(const AdamCall& call, float rate, float decay, float gradient,
                           float& weight, float& first, float& second) {
  const float mean = first + call.first_share * (gradient - first);
  const float square = second + call.second_share * (gradient * gradient - second);
  const float spread = square_root(square * call.second_correction) + call.epsilon;
  weight -= rate * (decay * weight + mean * call.first_correction * fast_reciprocal(spread));
  first = mean;
  second = square;
}

FASTCBM_KERNEL(kThreads, 4)
void adam_kernel(AdamCall call) {
  const StepCall& step = call.step;
  // The rows come first, since their scattered reads take longest.
  for_values(step.distinct * step.width, [&](int at) {
    const int64_t row = in_embeddings(step, at);
    update(call, call.embeddings_rate, 0, step.d_vectors[at] * step.kept[at], step.embeddings[row],
           call.embeddings_first[row], call.embeddings_second[row]);
  });
  if (block_x() >= call.first_blocks[call.tensors]) return;
  const float rate = call.rates[tensor_of_block(call)];
  Four weights = four(step.weights), first = four(call.first), second = four(call.second);
  const Four gradients = four(step.gradients);
  FASTCBM_UNROLL
  for (int i = 0; i < kEach; ++i)
    update(call, rate, call.decay, gradients.of[i], weights.of[i], first.of[i], second.of[i]);
  four(step.weights) = weights;
  four(call.first) = first;
  four(call.second) = second;
}

Grid grid_of(const StepCall& step, int64_t more) {
  const int64_t vectors = int64_t(step.padded_rows) * step.width;
  return {tiles_of(std::max({step.size + kWeightStep, vectors, more}), kWeightStep), 1, kThreads};
}

}  // namespace

void start_step(const StartStepCall& call, Target target) {
  with_type(target, [&](auto type) {
    launch(start_step_kernel<decltype(type)>, target, grid_of(call.step, call.head_mask_size),
           call);
  });
}

void accumulate(const AccumulateCall& call, Target target) {
  with_type(target, [&](auto type) {
    launch(accumulate_kernel<decltype(type)>, target,
           {call.first_blocks[call.tensors], 1, kThreads}, call);
  });
}

void adam(const AdamCall& call, Target target) {
  launch(adam_kernel, target, grid_of(call.step, 0), call);
}

}  // namespace fastcbm::cuda

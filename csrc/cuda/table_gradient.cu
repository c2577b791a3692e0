// The gradient of a table row is the sum over the tokens that read it. A block takes one block of
// one row; its warps share the tokens and are added in order, so that a run repeats bit for bit.
#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kWarps = 8, kThreads = kWarps * kWarp;
static_assert(kMostChannels == 8 * kWarp);

template <class T>
FASTCBM_KERNEL(kThreads)
void table_gradient_kernel(TableGradientCall call) {
  const int row = block_x(), block = block_y(), column = 8 * lane_index();
  const bool inside = column < call.block_width;
  const int64_t first = row ? call.row_ends[row - 1] : 0, last = call.row_ends[row];
  const T* source = static_cast<const T*>(call.source) + call.block_starts[block] + column;
  float sums[8] = {};
  for (int64_t use = first + warp_index(); use < last && inside; use += kWarps) {
    int64_t position = call.order[use];
    if (call.text_of) {
      const int64_t text = call.text_of[position];
      position -= call.shifts[block];
      if (position < call.offsets[text]) continue;
      position += text;
    }
    add_eight(sums, source + position * call.source_stride);
  }

  float* const partial = reinterpret_cast<float*>(shared_memory());  // [8][thread]
  FASTCBM_UNROLL
  for (int i = 0; i < 8; ++i) partial[i * kThreads + thread_index()] = sums[i];
  sync_block();
  if (warp_index() > 0 || !inside) return;
  for (int warp = 1; warp < lesser<int64_t>(kWarps, last - first); ++warp) {
    FASTCBM_UNROLL
    for (int i = 0; i < 8; ++i) sums[i] += partial[i * kThreads + warp * kWarp + lane_index()];
  }
  store_eight(static_cast<T*>(call.table) +
                  (int64_t(row) * call.blocks + block) * call.block_width + column,
              sums);
}

}  // namespace

void table_gradient(const TableGradientCall& call, Target target) {
  with_type(target, [&](auto type) {
    launch(table_gradient_kernel<decltype(type)>, target.device, target.stream, call.table_rows,
           call.blocks, kThreads, 8 * kThreads * sizeof(float), call);
  });
}

}  // namespace fastcbm::cuda

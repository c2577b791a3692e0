// The gradient of a table row is the sum over the tokens that read it. A thread takes eight columns
// of one row, and adds its tokens in order, so that a run repeats bit for bit. Most rows have one
// token, but the commonest has hundreds and sets the time, so many loads are in flight at once.
#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kThreads = 64, kInFlight = 16;

template <class T>
FASTCBM_KERNEL(kThreads, 8)
void table_gradient_kernel(TableGradientCall call) {
  const int row = block_x(), column = 8 * (block_y() * kThreads + thread_index());
  const int width = call.blocks * call.block_width;
  const int block = lesser(column, width - 1) / call.block_width, shift = call.shifts[block];
  const T* source =
      static_cast<const T*>(call.source) + call.block_starts[block] + column % call.block_width;
  const int last = call.row_ends[row];
  float sums[8] = {};
  for (int first = row ? call.row_ends[row - 1] : 0; first < last; first += kWarp) {
    // Each lane looks up one token for the whole warp.
    const int count = lesser(kWarp, last - first);
    int position = 0, place = -1;
    if (lane_index() < count) {
      const int token = call.order[first + lane_index()];
      position = call.places ? call.places[2 * token] : token;
      place = call.places ? call.places[2 * token + 1] : 0;
    }
    const auto load = [&](int lane) {
      const int64_t from = shuffle(position, lane) - shift;
      return shuffle(place, lane) >= shift ? load_eight(source + from * call.source_stride)
                                           : Eight{};
    };
    int done = 0;
    for (; count - done > 2; done += kInFlight) {
      Eight values[kInFlight];
      FASTCBM_UNROLL
      for (int i = 0; i < kInFlight; ++i) values[i] = load(done + i);
      FASTCBM_UNROLL
      for (int i = 0; i < kInFlight; ++i) add_eight<T>(sums, values[i]);
    }
    for (; done < count; ++done) add_eight<T>(sums, load(done));
  }
  if (column < width)
    store_eight(static_cast<T*>(call.table) + int64_t(row) * width + column, sums);
}

}  // namespace

void table_gradient(const TableGradientCall& call, Target target) {
  const int parts = tiles_of(call.blocks * call.block_width, 8 * kThreads);
  with_type(target, [&](auto type) {
    launch(table_gradient_kernel<decltype(type)>, target, {call.table_rows, parts, kThreads}, call);
  });
}

}  // namespace fastcbm::cuda

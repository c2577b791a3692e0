// linear: out = x W' + b. It fills the first layer's table, runs the head, and in training does
// every large product of the backward pass, so either operand may lie transposed.
// A task takes up to kLinearRows rows through a slice of the columns, kLinearWords of depth at a
// time.

constexpr int kLinearRows = 16 * kTileRows;
constexpr int kLinearWords = 256;

static_assert(kLinearRows % kLanes == 0);

template <class P>
Matrix pack_linear(Strided weight, int outputs, int inputs, int threads) {
  Matrix matrix;
  with_source(weight, [&](const auto* data) {
    if (weight.depth_stride != 1)
      return pack_down<P>(matrix, data, weight.depth_stride, outputs, inputs, threads);
    const auto weights_of = [&](int, int column) { return data + column * weight.row_stride; };
    matrix = std::move(pack<P>(1, outputs, inputs, threads, weights_of)[0]);
  });
  return matrix;
}

// A block of x, ready to be a tile's left-hand operand.
template <class P>
struct EncodedRows {
  Buffer<typename P::Item> items;
  Buffer<float> steps;
  int64_t rows;
  int first_word, words, stride;

  void assign(const Strided& x, int64_t first_row, int64_t count, int64_t first, int width) {
    rows = count;
    first_word = first / kItemsPerWord<P>;
    words = ceil_div(width, kItemsPerWord<P>);
    // The spare vector keeps long rows out of each other's cache sets.
    stride = (round_up(words, kLanes) + kLanes) * kItemsPerWord<P>;
    items.reserve(round_up(count, kLanes) * stride);
    steps.reserve(round_up(count, kLanes));
    with_source(x, [&](const auto* data) {
      data += first_row * x.row_stride + first * x.depth_stride;
      if (x.depth_stride != 1) return assign_transposed(data, x.depth_stride, width);
      encode_activations<P>(items.data(), stride, steps.data(), count, width,
                            [&](int64_t row) { return data + row * x.row_stride; });
    });
  }

  template <class Source>
  void assign_transposed(const Source* data, int64_t depth_stride, int width) {
    constexpr int kDepth = kLanes * kItemsPerWord<P>;
    const int64_t count = rows, out_stride = stride / kItemsPerWord<P>;
    uint32_t* out = reinterpret_cast<uint32_t*>(items.data());
    if constexpr (P::kQuantised) steps_down<false>(steps.data(), data, depth_stride, width, count);
    for (int first = 0; first < width;
         first += kDepth, data += kDepth * depth_stride, out += kLanes) {
      // No hardware prefetcher follows such short runs.
      for (int at = kDepth; at < std::min(2 * kDepth, width - first); ++at)
        prefetch(data + at * depth_stride, count * sizeof(Source) + 63);
      const auto turn = [&](int64_t row, int64_t depth_left,
                            int64_t rows_left) FASTCBM_INLINE_LAMBDA {
        const Floats per_step = P::kQuantised ? 1 / load(steps.data() + row) : Floats{};
        Words square[kLanes];
        FASTCBM_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const int at = i * kItemsPerWord<P>;
          square[i] = encode_down<P>(data + at * depth_stride + row, depth_stride, depth_left - at,
                                     rows_left, per_step, kSignedZero);
        }
        transpose(square);
        FASTCBM_UNROLL
        for (int i = 0; i < kLanes; ++i) store(out + (row + i) * out_stride, square[i]);
      };
      int64_t row = 0;
      for (; first + kDepth <= width && row + kLanes <= count; row += kLanes)
        turn(row, kDepth, kLanes);
      for (; row < count; row += kLanes) turn(row, width - first, count - row);
    }
  }
};

// Calls emit(row, column, values) for every vector of x W' + b in the panel at `first`, and
// prepare(row) before the tile that holds that row.
template <class P, class Prepare, class Emit>
FASTCBM_INLINE void project_panel(const EncodedRows<P>& x, const Matrix& weight, const float* bias,
                                  int first, Prepare&& prepare, Emit&& emit) {
  Panel panel = panel_at(weight, first);
  panel.words = static_cast<const uint32_t*>(panel.words) + int64_t(x.first_word) * kPanelColumns;
  panel.depth = x.words;
  Floats biases[kTileVectors] = {}, scales[kTileVectors] = {};
  for (int v = 0; v < panel.vectors; ++v) {
    const int column = first + v * kLanes;
    if (bias) biases[v] = load_some(bias + column, weight.columns - column);
    if (P::kQuantised) scales[v] = load(weight.scales.data() + column);
  }
  for (int64_t row = 0, count; row < x.rows; row += count) {
    count = next_tile_rows(x.rows - row);
    for (int r = 0; r < count; ++r) prepare(row + r);
    alignas(64) float sums[kTileRows][kPanelColumns];
    multiply<P>(x.items.data() + row * x.stride, x.stride, count, panel, sums[0]);
    for (int r = 0; r < count; ++r) {
      const float step = P::kQuantised ? x.steps.data()[row + r] : 1;
      FASTCBM_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        if (v == panel.vectors) break;
        const Floats sum = load(sums[r] + v * kLanes);
        emit(row + r, first + v * kLanes,
             P::kQuantised ? fma(sum, scales[v] * step, biases[v]) : sum + biases[v]);
      }
    }
  }
}

// Fetches a block of a matrix into cache, a few lines at each call.
class BlockPrefetcher {
 public:
  BlockPrefetcher(const Strided& x, int64_t first_row, int64_t rows, int64_t first, int64_t width,
                  int64_t calls) {
    const int item = x.bf16 ? 2 : 4;
    const bool across = x.depth_stride == 1;
    next_ = static_cast<const char*>(x.data) +
            (first_row * x.row_stride + first * x.depth_stride) * item;
    stride_ = (across ? x.row_stride : x.depth_stride) * item;
    bytes_ = (across ? width : rows) * item + 63;
    left_ = width <= 0 ? 0 : across ? rows : width;
    period_ = std::max<int64_t>(1, calls / std::max<int64_t>(1, left_));
    burst_ = ceil_div(left_, calls);
  }

  FASTCBM_INLINE void operator()() {
    if (--wait_ > 0) return;
    wait_ = period_;
    for (int i = 0; i < burst_ && left_ > 0; ++i, --left_, next_ += stride_)
      prefetch(next_, bytes_);
  }

 private:
  const char* next_;
  int64_t stride_, bytes_, left_, period_, burst_, wait_ = 0;
};

template <class P, class Out>
void linear_task(const LinearCall& call, int64_t first_row, int64_t rows, int first_panel,
                 int last_panel) {
  static thread_local EncodedRows<P> x;
  const int columns = call.weight->columns;
  Out* out[kLinearRows];
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    out[row - first_row] =
        static_cast<Out*>(call.out) + (call.out_rows ? call.out_rows[row] : row) * call.out_stride;
  }
  // Partial sums need an fp32 output to wait in.
  const bool whole = P::kQuantised || sizeof(Out) == 2;
  const int64_t block = whole ? call.width : kLinearWords * kItemsPerWord<P>;
  for (int64_t first = 0; first < call.width; first += block) {
    x.assign(call.x, first_row, rows, first, std::min(block, call.width - first));
    BlockPrefetcher fetch_next(call.x, first_row, rows, first + block,
                               std::min(block, call.width - first - block),
                               rows * (last_panel - first_panel));
    const bool adding = call.accumulate || first > 0;
    for (int start = first_panel * kPanelColumns; start < last_panel * kPanelColumns;
         start += kPanelColumns) {
      const auto prepare = [&](int64_t row) {
        prefetch(out[row] + start, kPanelColumns * sizeof(Out));
        fetch_next();
      };
      project_panel<P>(x, *call.weight, first == 0 ? call.bias : nullptr, start, prepare,
                       [&](int64_t row, int column, Floats y) {
                         if (adding) y += load_some(out[row] + column, columns - column);
                         store_some(out[row] + column, y, columns - column);
                       });
    }
  }
}

template <class P>
void linear(const LinearCall& call, int threads) {
  const int panels = ceil_div(call.weight->columns, kPanelColumns);
  int64_t blocks = ceil_div(call.count, kLinearRows);
  if (blocks >= 2 * threads) blocks = round_up(blocks, threads);
  const int slices = slices_for(blocks, threads, panels);
  parallel_for(blocks * slices, threads, [&](int64_t task) {
    const int64_t block = task / slices, slice = task % slices;
    // A transposed block is read in whole vectors.
    const int step = call.x.depth_stride == 1 ? 1 : kLanes;
    const auto edge = [&](int64_t i) {
      return std::min(call.count, i * ceil_div(call.count, step) / blocks * step);
    };
    const int64_t first = edge(block), last = edge(block + 1);
    const auto run = call.out_bf16 ? linear_task<P, uint16_t> : linear_task<P, float>;
    run(call, first, last - first, slice * panels / slices, (slice + 1) * panels / slices);
  });
}

// linear: out = x W' + b, for the rows of the first layer's table and for the head.
// A task takes up to kLinearRows rows through a slice of the columns.

constexpr int kLinearRows = 16 * kTileRows;

template <class P>
Matrix pack_linear(const float* weight, int outputs, int inputs, int threads) {
  const auto weights_of = [&](int, int64_t column) { return weight + column * inputs; };
  return std::move(pack<P>(1, outputs, inputs, threads, weights_of)[0]);
}

// Rows of x, ready to be a tile's left-hand operand.
template <class P>
struct EncodedRows {
  Buffer<typename P::Item> items;
  Buffer<float> steps;
  int stride;

  void assign(const float* x, int64_t x_stride, int64_t count, int width) {
    stride = round_up(width, kLanes);
    items.reserve(count * stride);
    steps.reserve(count);
    for (int64_t row = 0; row < count; ++row) {
      steps.data()[row] =
          encode_activations<P>(items.data() + row * stride, x + row * x_stride, width);
    }
  }
};

// Calls emit(row, column, values) for every vector of x W' + b in the panel at `first`.
template <class P, class Emit>
FASTCBM_INLINE void project_panel(const EncodedRows<P>& x, int64_t rows, const Matrix& weight,
                                  const float* bias, int first, Emit&& emit) {
  const Panel panel = panel_at(weight, first);
  Floats biases[kTileVectors];
  for (int v = 0; v < panel.vectors; ++v) {
    biases[v] = load_some(bias + first + v * kLanes, weight.columns - first - v * kLanes);
  }
  for (int64_t row = 0, count; row < rows; row += count) {
    count = next_tile_rows(rows - row);
    alignas(64) float sums[kTileRows][kPanelColumns];
    multiply<P>(x.items.data() + row * x.stride, x.stride, count, panel, sums[0]);
    for (int r = 0; r < count; ++r) {
      const float step = x.steps.data()[row + r];
      FASTCBM_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        if (v == panel.vectors) break;
        const int column = first + v * kLanes;
        emit(row + r, column,
             rescale<P>(load(sums[r] + v * kLanes), weight, column, step, biases[v]));
      }
    }
  }
}

template <class P>
void linear(const LinearCall& call, int threads) {
  const Matrix& weight = *call.weight;
  const int columns = weight.columns, panels = ceil_div(columns, kPanelColumns);
  const int64_t blocks = ceil_div(call.count, kLinearRows);
  const int slices = slices_for(blocks, threads, panels);
  parallel_for(blocks * slices, threads, [&](int64_t task) {
    static thread_local EncodedRows<P> x;
    const int64_t block = task / slices, slice = task % slices;
    const int64_t start = block * call.count / blocks,
                  rows = (block + 1) * call.count / blocks - start;
    x.assign(call.x + start * call.x_stride, call.x_stride, rows, call.width);
    for (int panel = slice * panels / slices; panel < (slice + 1) * panels / slices; ++panel) {
      project_panel<P>(
          x, rows, weight, call.bias, panel * kPanelColumns,
          [&](int64_t row, int column, Floats y) {
            if (call.table_rows) {
              auto* out = static_cast<typename P::TableItem*>(call.out);
              store_some(out + call.table_rows[start + row] * call.out_stride + column, y,
                         columns - column);
            } else {
              store_some(static_cast<float*>(call.out) + (start + row) * call.out_stride + column,
                         y, columns - column);
            }
          });
    }
  });
}

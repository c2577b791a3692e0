// Packing the right-hand operand of a tile. A Matrix is [panel][word of depth][column of panel];
// in int8 each column also has a scale, and the start of its sums.

template <class P>
void reshape(Matrix& matrix, int columns, int depth) {
  matrix.columns = columns;
  matrix.depth = round_up(depth, kLanes);
  matrix.words = matrix.depth / kItemsPerWord<P>;
  const int64_t padded = round_up(columns, kPanelColumns);
  matrix.panels.reserve(padded * matrix.words);
  matrix.scales.reserve(padded);
  matrix.starts.reserve(padded);
}

FASTCBM_INLINE Panel panel_at(const Matrix& matrix, int64_t column) {
  return {matrix.panels.data() + column * matrix.words, kPanelColumns, matrix.words,
          vectors_from(column, matrix.columns), matrix.starts.data() + column};
}

// Fills one vector of columns, starting at `first`. encode_column(column, items) writes a column.
template <class P, class EncodeColumn>
void pack_vector(Matrix& matrix, int first, int activation_zero,
                 const EncodeColumn& encode_column) {
  static thread_local Buffer<uint32_t> scratch;
  const int words = matrix.words, stride = round_up(words, kLanes);
  uint32_t* columns = scratch.reserve(kLanes * stride);
  for (int lane = 0; lane < kLanes; ++lane) {
    uint32_t* column = columns + lane * stride;
    if (first + lane < matrix.columns) {
      encode_column(first + lane, reinterpret_cast<typename P::Item*>(column));
    } else {
      std::memset(column, 0, 4 * stride);
    }
  }

  const int in_panel = first % kPanelColumns;
  uint32_t* to = matrix.panels.data() + int64_t(first - in_panel) * words + in_panel;
  const Words zero = uint8_t(activation_zero) * 0x01010101u + Words{};
  Ints of_zeros = {};
  for (int word = 0; word < words; word += kLanes) {
    Words square[kLanes];
    FASTCBM_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = load_as<Words>(columns + i * stride + word);
    transpose(square);
    FASTCBM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (word + i >= words) break;
      store(to + (word + i) * kPanelColumns, square[i]);
      if constexpr (P::kQuantised) of_zeros = dot_int8(of_zeros, zero, square[i]);
    }
  }
  store(reinterpret_cast<uint32_t*>(matrix.starts.data() + first), Words(-of_zeros));
}

// AVX2 adds two neighbouring products in 16 bits, so no two neighbours may sum to more than 127.
// That costs a third of a bit. Every build obeys it: int8 is then the same model on all of them.
template <class P, class Source>
float weight_step(const Source* weights, int count) {
  Floats largest = {};
  for (int i = 0; P::kQuantised && i < count; i += kLanes) {
    const Floats x = load_some(weights + i, count - i);
    largest = max(largest, max(abs(x), abs(x + shuffle<Swap<1>>(x, x, kEachLane))));
  }
  return step_for<P>(largest);
}

// Packs `count` matrices of one shape. weights_of(matrix, column) points at `depth` values, and
// zero_of(matrix) is the zero byte of the activations that the matrix will meet.
template <class P, class WeightsOf, class ZeroOf>
Matrices pack(int count, int columns, int depth, int threads, const WeightsOf& weights_of,
              const ZeroOf& zero_of) {
  Matrices matrices(count);
  for (Matrix& matrix : matrices) reshape<P>(matrix, columns, depth);
  const int panels = ceil_div(columns, kPanelColumns);
  parallel_for(count * panels, threads, [&](int64_t task) {
    const int index = task / panels, start = task % panels * kPanelColumns;
    Matrix& matrix = matrices[index];
    std::fill_n(matrix.scales.data() + start, kPanelColumns, 0.0f);
    for (int first = start; first < std::min(columns, start + kPanelColumns); first += kLanes) {
      pack_vector<P>(matrix, first, zero_of(index), [&](int column, typename P::Item* items) {
        const auto* weights = weights_of(index, column);
        const float step = matrix.scales.data()[column] = weight_step<P>(weights, depth);
        encode_row<P>(items, weights, depth, step, kWeightZero);
      });
    }
  });
  return matrices;
}

template <class P, class WeightsOf>
Matrices pack(int count, int columns, int depth, int threads, const WeightsOf& weights_of) {
  return pack<P>(count, columns, depth, threads, weights_of, [](int) { return kSignedZero; });
}

// Packs a [depth, columns] source, which needs no transposing.
template <class P, class Source>
void pack_down(Matrix& matrix, const Source* source, int64_t stride, int columns, int depth,
               int threads) {
  constexpr int kAhead = 16;
  reshape<P>(matrix, columns, depth);
  const int64_t words = matrix.words;
  parallel_for(ceil_div(columns, kPanelColumns), threads, [=, &matrix](int64_t panel) {
    const int first = panel * kPanelColumns, count = std::min(kPanelColumns, columns - first);
    Floats per_step[kTileVectors] = {};
    Ints of_zeros[kTileVectors] = {};
    if constexpr (P::kQuantised) {
      float* steps = matrix.scales.data() + first;
      steps_down<true>(steps, source + first, stride, depth, count);
      for (int v = 0; v * kLanes < count; ++v) per_step[v] = 1 / load(steps + v * kLanes);
    }
    uint32_t* to = matrix.panels.data() + first * words;
    for (int64_t row = 0; row < words * kItemsPerWord<P>; row += kItemsPerWord<P>) {
      const Source* from = source + row * stride + first;
      for (int at = kAhead; at < kAhead + kItemsPerWord<P> && row + at < depth; ++at)
        prefetch(from + at * stride, count * sizeof(Source));
      FASTCBM_UNROLL
      for (int v = 0; v < kTileVectors; ++v, to += kLanes) {
        if (v * kLanes >= count) continue;
        const Words word = encode_down<P>(from + v * kLanes, stride, depth - row,
                                          count - v * kLanes, per_step[v], kWeightZero);
        store(to, word);
        if constexpr (P::kQuantised)
          of_zeros[v] = dot_int8(of_zeros[v], kSignedZero * 0x01010101u + Words{}, word);
      }
    }
    for (int v = 0; P::kQuantised && v < kTileVectors; ++v) {
      store(reinterpret_cast<uint32_t*>(matrix.starts.data() + first + v * kLanes),
            Words(-of_zeros[v]));
    }
  });
}

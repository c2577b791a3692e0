// The register tile under every kernel: out[r][c] = sum over k of a[r][k] * b[k][c], for up to
// kTileRows rows and four vectors of columns. Each sum runs over k in order, whatever the tile's
// shape, which is why a text's result does not depend on its neighbours.

constexpr int kTileVectors = 4;
constexpr int kPanelColumns = kTileVectors * kLanes;

// Up to kPanelColumns columns of the right-hand operand.
struct Panel {
  const void* words;  // [depth][stride]
  int64_t stride;
  int depth;
  int vectors;
  const int32_t* starts = nullptr;  // int8 sums start here, to cancel the activations' zero byte
};

template <class P, int Rows, int Vectors>
void tile(const void* a, int64_t a_words, const Panel& panel, float* out, int64_t out_stride) {
  typename P::Sum sums[Rows][Vectors];
  FASTCBM_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    typename P::Sum start = {};
    if constexpr (P::kQuantised) start = load_as<Ints>(panel.starts + v * kLanes);
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  }

  const char* left = static_cast<const char*>(a);
  const char* right = static_cast<const char*>(panel.words);
  const char* const end = left + 4 * panel.depth;
  const int64_t right_bytes = 4 * panel.stride;
  do {
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Words word = load_as<uint32_t>(left + 4 * r * a_words) + Words{};
      FASTCBM_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = P::dot(sums[r][v], word, load_as<Words>(right + v * sizeof(Words)));
      }
    }
    right += right_bytes;
    left += 4;
  } while (left != end);

  FASTCBM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FASTCBM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store(out + r * out_stride + v * kLanes, __builtin_convertvector(sums[r][v], Floats));
    }
  }
}

template <class P, int... Shape>
constexpr auto tiles_of(std::integer_sequence<int, Shape...>) {
  return std::array{&tile<P, Shape / kTileVectors + 1, Shape % kTileVectors + 1>...};
}
template <class P>
constexpr auto kTiles = tiles_of<P>(std::make_integer_sequence<int, kTileRows * kTileVectors>());

// How many of `remaining` rows the next tile takes. The last two share evenly: a tile of one row
// waits on its own sums.
FASTCBM_INLINE int next_tile_rows(int64_t remaining) {
  if (remaining >= 2 * kTileRows) return kTileRows;
  return remaining > kTileRows ? (remaining + 1) / 2 : remaining;
}

// Any number of rows times one panel. `a_stride` counts items.
template <class P>
FASTCBM_INLINE void multiply(const typename P::Item* a, int64_t a_stride, int64_t rows,
                             const Panel& panel, float* out, int64_t out_stride = kPanelColumns) {
  for (int64_t row = 0, count; row < rows; row += count) {
    count = next_tile_rows(rows - row);
    kTiles<P>[(count - 1) * kTileVectors + panel.vectors - 1](
        a + row* a_stride, a_stride / kItemsPerWord<P>, panel, out + row* out_stride, out_stride);
  }
}

// The vectors of the panel that starts at column `first` of `columns`.
FASTCBM_INLINE int vectors_from(int64_t first, int64_t columns) {
  return std::min<int64_t>(kTileVectors, ceil_div(columns - first, kLanes));
}

// Into how many slices to cut each of `tasks` tasks, so that a small batch keeps all threads busy.
inline int slices_for(int64_t tasks, int threads, int most) {
  if (tasks >= 4 * threads || tasks == 0) return 1;
  return std::min<int64_t>(most, threads / std::gcd<int64_t>(tasks, threads));
}

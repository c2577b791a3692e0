// A row that is mostly zeros, as a ReLU leaves it, times a matrix: only the matrix's rows at the
// other places are read and added up, in order.

// For each byte, which of its bits are set.
alignas(64) constexpr auto kSetBits = [] {
  std::array<std::array<uint16_t, 8>, 256> table = {};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) table[byte][count++] = bit;
    }
  }
  return table;
}();

// Lists the places of the lanes that are not zero, for a vector at place `first`, and returns the
// list's new end. It has no branch to mispredict, but writes up to kListSlack items past that end.
constexpr int kListSlack = 8;
FASTCBM_INLINE uint16_t* list_nonzeros(uint16_t* end, Floats x, int first) {
  typedef uint16_t Places __attribute__((vector_size(16), aligned(2)));
  const unsigned lanes = nonzero_lanes(x);
  FASTCBM_UNROLL
  for (int lane = 0; lane < kLanes; lane += 8) {
    const unsigned byte = lanes >> lane & 0xFF;
    *reinterpret_cast<Places*>(end) = load_as<Places>(&kSetBits[byte]) + uint16_t(first + lane);
    end += __builtin_popcount(byte);
  }
  return end;
}

// A sum of rows of fp32 or bf16, over as many columns as registers hold.
template <class Item, int Vectors>
class RowSum {
 public:
  FASTCBM_INLINE void add(const Item* row) {
    each_of(row, [](Floats& sum, Floats x) FASTCBM_INLINE_LAMBDA { sum += x; });
  }
  FASTCBM_INLINE void add(const Item* row, float factor) {
    each_of(row,
            [=](Floats& sum, Floats x) FASTCBM_INLINE_LAMBDA { sum = fma(x, splat(factor), sum); });
  }
  FASTCBM_INLINE static void prefetch(const Item* row) {
    FASTCBM_UNROLL
    for (int at = 0; at < Vectors * kLanes; at += 64 / sizeof(Item)) __builtin_prefetch(row + at);
  }

  // Calls emit(column, sums) for each vector, counting the columns from `first`.
  template <class Emit>
  FASTCBM_INLINE void each(int first, Emit&& emit) const {
    FASTCBM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Floats sum = sums_[v];
      if constexpr (kSplit) {
        sum = v % 2 ? shuffle<Zip<1>>(sums_[v - 1], sum, kEachLane)
                    : shuffle<Zip<0>>(sum, sums_[v + 1], kEachLane);
      }
      emit(first + v * kLanes, sum);
    }
  }

 private:
  // Widening bf16 in order takes a shuffle, so even and odd columns stay apart until the end.
  static constexpr bool kSplit = sizeof(Item) == 2 && Vectors % 2 == 0;

  template <class Use>
  FASTCBM_INLINE void each_of(const Item* row, const Use& use) {
    FASTCBM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (kSplit) {
        const Words pairs = load_as<Words>(row + v / 2 * 2 * kLanes);
        use(sums_[v], Floats(v % 2 ? pairs & 0xFFFF0000 : pairs << 16));
      } else {
        use(sums_[v], load(row + v * kLanes));
      }
    }
  }

  Floats sums_[Vectors] = {};
};

// Calls use(column, sum) with an empty RowSum for each block of the columns from `first` to `last`.
template <class Item, int Vectors = kLanes == 16 ? 16 : 8, class Use>
FASTCBM_INLINE void with_row_sums(int first, int last, Use&& use) {
  for (; first + Vectors * kLanes <= last; first += Vectors * kLanes)
    use(first, RowSum<Item, Vectors>());
  if constexpr (Vectors > 1) with_row_sums<Item, Vectors == 16 ? 8 : 1>(first, last, use);
}

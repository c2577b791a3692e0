// The three precisions. Each packs its operands into 32-bit words, so that one tile serves all:
// a word is one float, two bf16 or four int8.

struct Fp32 {
  using Item = float;
  using TableItem = float;
  using Sum = Floats;
  static constexpr bool kExact = true, kQuantised = false;
  FASTCBM_INLINE static Sum dot(Sum sum, Words a, Words b) {
    return fma(Floats(a), Floats(b), sum);
  }
};

struct Bf16 {
  using Item = uint16_t;
  using TableItem = uint16_t;
  using Sum = Floats;
  static constexpr bool kExact = false, kQuantised = false;
  FASTCBM_INLINE static Sum dot(Sum sum, Words a, Words b) { return dot_bf16(sum, a, b); }
};

struct Int8 {
  using Item = uint8_t;
  using TableItem = uint16_t;
  using Sum = Ints;
  static constexpr bool kExact = false, kQuantised = true;
  FASTCBM_INLINE static Sum dot(Sum sum, Words a, Words b) { return dot_int8(sum, a, b); }
};

template <class P>
constexpr int kItemsPerWord = 4 / sizeof(typename P::Item);

// In int8, the byte that stands for zero: in weights, in activations of either sign (-127 to 127),
// and in activations after a ReLU (0 to 254).
constexpr int kWeightZero = 0;
constexpr int kSignedZero = kUnsignedDot ? 128 : 0;
constexpr int kRectifiedZero = kUnsignedDot ? 0 : -128;
constexpr float kLargestCode = 127;
constexpr float kLeastRange = 1e-20f;  // A row of zeros still needs a step.

// The value of one int8 step, for values up to `largest` in size. Other precisions do not scale.
template <class P>
FASTCBM_INLINE float step_for(Floats largest, float codes = kLargestCode) {
  if constexpr (P::kQuantised) return std::max(spread_max(largest)[0], kLeastRange) / codes;
  return 1;
}

// Stores `x` as operands. In int8 that is round(x * per_step) + zero, which must fit a byte.
template <class P>
FASTCBM_INLINE void encode(typename P::Item* to, Floats x, float per_step, int zero) {
  if constexpr (P::kQuantised) {
    store_low_bytes(to, Words(fma(x, splat(per_step), splat(kRounder + zero))));
  } else {
    store(to, x);
  }
}

// Encodes vector_at(i) at each multiple i of kLanes up to `count`, which is one too.
template <class P, class VectorAt>
FASTCBM_INLINE void encode_each(typename P::Item* to, int count, float per_step, int zero,
                                const VectorAt& vector_at) {
  int i = 0;
#ifdef FASTCBM_HAS_PACK_BYTES  // It lays four vectors of bytes end to end.
  for (; P::kQuantised && i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto codes = [&](int v) FASTCBM_INLINE_LAMBDA {
      return Words(fma(vector_at(i + v * kLanes), splat(per_step), splat(kRounder + zero))) & 0xFF;
    };
    store(reinterpret_cast<uint32_t*>(to + i), pack_bytes(codes(0), codes(1), codes(2), codes(3)));
  }
#endif
  for (; i < count; i += kLanes) encode<P>(to + i, vector_at(i), per_step, zero);
}

// Encodes `count` values, and zeros up to a whole vector.
template <class P, class Source>
FASTCBM_INLINE void encode_row(typename P::Item* to, const Source* from, int count, float step,
                               int zero) {
  const float per_step = 1 / step;
  const int whole = count & -kLanes;
  encode_each<P>(to, whole, per_step, zero,
                 [=](int i) FASTCBM_INLINE_LAMBDA { return load(from + i); });
  if (whole < count) encode<P>(to + whole, load_some(from + whole, count - whole), per_step, zero);
}

// The step of a row of activations.
template <class P, class Source>
FASTCBM_INLINE float row_step(const Source* from, int count) {
  if constexpr (!P::kQuantised) return 1;
  Floats largest = {};
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes)
    largest = max(largest, max(abs(load(from + i)), abs(load(from + i + kLanes))));
  for (; i < count; i += kLanes) largest = max(largest, abs(load_some(from + i, count - i)));
  return step_for<P>(largest);
}

// Encodes `rows` rows of activations, each with a step of its own. from(row) says where it lies.
template <class P, class From>
FASTCBM_INLINE void encode_activations(typename P::Item* to, int64_t stride, float* steps,
                                       int64_t rows, int count, const From& from) {
  // A step takes long to work out, so each is found a row early.
  for (int64_t row = -1; row < rows; ++row) {
    if (row + 1 < rows) steps[row + 1] = row_step<P>(from(row + 1), count);
    if (row >= 0) encode_row<P>(to + row * stride, from(row), count, steps[row], kSignedZero);
  }
}

// For a source whose depth runs down its rows: one word for each of `count` neighbouring columns,
// made of the next `rows_left` rows or as many as a word holds.
template <class P, class Source>
FASTCBM_INLINE Words encode_down(const Source* from, int64_t stride, int64_t rows_left,
                                 int64_t count, Floats per_step, int zero) {
  const auto row = [&](int i) FASTCBM_INLINE_LAMBDA {
    return i < rows_left ? load_some(from + i * stride, count) : Floats{};
  };
  if constexpr (P::kQuantised) {
    // The codes are made positive, so that adding them carries nothing from byte to byte.
    Words word = -0x01010101u * std::bit_cast<uint32_t>(kRounder) + Words{};
    FASTCBM_UNROLL
    for (int i = 0; i < 4; ++i)
      word += Words(fma(row(i), per_step, splat(kRounder + 128))) << 8 * i;
    return zero ? word : word ^ 0x80808080;
  }
  if constexpr (kItemsPerWord<P> == 1) return Words(row(0));
  if constexpr (sizeof(Source) == 2) return Words(row(1)) | Words(row(0)) >> 16;
  return (round_to_bf16(row(1)) & 0xFFFF0000) | round_to_bf16(row(0)) >> 16;
}

// Writes the int8 step of each column of such a source, up to a whole vector. Weights also bound
// the sum of two neighbours: see weight_step.
template <bool AreWeights, class Source>
void steps_down(float* steps, const Source* from, int64_t stride, int64_t depth, int columns) {
  constexpr int kAhead = 16;
  std::fill_n(steps, round_up(columns, kLanes), kLeastRange);
  for (int64_t row = 0; row < depth; row += 2, from += 2 * stride) {
    for (int64_t ahead = kAhead; ahead < std::min<int64_t>(kAhead + 2, depth - row); ++ahead)
      prefetch(from + ahead * stride, columns * sizeof(Source));
    for (int c = 0; c < columns; c += kLanes) {
      const Floats a = load_some(from + c, columns - c),
                   b = row + 1 < depth ? load_some(from + stride + c, columns - c) : Floats{};
      const Floats larger = max(abs(a), abs(b));
      store(steps + c, max(load(steps + c), AreWeights ? max(larger, abs(a + b)) : larger));
    }
  }
  for (int c = 0; c < columns; c += kLanes) store(steps + c, load(steps + c) / kLargestCode);
}

// Calls use(pointer) with the matrix's data as the type that it has.
template <class Use>
FASTCBM_INLINE void with_source(const Strided& matrix, Use&& use) {
  if (matrix.bf16) return use(static_cast<const uint16_t*>(matrix.data));
  use(static_cast<const float*>(matrix.data));
}

template <class Item>
Strided strided(const Item* data, int64_t row_stride, int64_t depth_stride) {
  return {data, sizeof(Item) == 2, row_stride, depth_stride};
}

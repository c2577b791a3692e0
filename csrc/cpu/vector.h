// Vector arithmetic on top of an instruction set's few primitives.

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = std::numbers::log2e_v<float>;
// Adding this to a small float leaves it, rounded to an integer, in the low bits.
constexpr float kRounder = 0x1.8p23f;

FASTCBM_INLINE Floats splat(float x) { return x - Floats{}; }

template <class Vector>
FASTCBM_INLINE Vector load_as(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
FASTCBM_INLINE Floats load(const float* from) { return load_as<Floats>(from); }
FASTCBM_INLINE Floats load(const uint16_t* from) { return Floats(load_high_halves(from)); }

// Typed stores: one through memcpy could alias anything, and would have every pointer reloaded.
typedef Floats UnalignedFloats __attribute__((aligned(4)));
typedef Words UnalignedWords __attribute__((aligned(4)));
FASTCBM_INLINE void store(float* to, Floats x) { *reinterpret_cast<UnalignedFloats*>(to) = x; }
FASTCBM_INLINE void store(uint32_t* to, Words x) { *reinterpret_cast<UnalignedWords*>(to) = x; }

// The high half of each lane is x in bf16, rounded to nearest even.
FASTCBM_INLINE Words round_to_bf16(Floats x) { return Words(x) + 0x7FFF + (Words(x) >> 16 & 1); }

#ifdef FASTCBM_HAS_BF16_DOT
constexpr bool kHasBf16Dot = true;
#else
constexpr bool kHasBf16Dot = false;

FASTCBM_INLINE Floats dot_bf16(Floats sum, Words a, Words b) {
  sum = fma(Floats(a & 0xFFFF0000), Floats(b & 0xFFFF0000), sum);
  return fma(Floats(a << 16), Floats(b << 16), sum);
}

FASTCBM_INLINE void store(uint16_t* to, Floats x) { store_high_halves(to, round_to_bf16(x)); }
#endif

// The first `count` lanes, the rest zero.
template <class Item>
FASTCBM_INLINE Floats load_some(const Item* from, int64_t count) {
  if (count >= kLanes) return load(from);
  Item lanes[kLanes] = {};
  std::copy_n(from, count, lanes);
  return load(lanes);
}

template <class Item>
FASTCBM_INLINE void store_some(Item* to, Floats x, int count) {
  if (count >= kLanes) return store(to, x);
  Item lanes[kLanes];
  store(lanes, x);
  std::copy_n(lanes, count, to);
}

// Lane i of the result is lane Pick::of(i) of a and b laid end to end.
template <class Pick, class Vector, int... Lane>
FASTCBM_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::of(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::of(Lane)...});
#endif
}
constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();

template <int Distance>
struct Swap {
  static constexpr int of(int lane) { return lane ^ Distance; }
};
template <int Half>
struct Zip {
  static constexpr int of(int lane) { return lane % 2 * kLanes + Half * kLanes / 2 + lane / 2; }
};

// The maximum and the sum of all lanes, in every lane.
template <int Distance = kLanes / 2>
FASTCBM_INLINE Floats spread_max(Floats x) {
  x = max(x, shuffle<Swap<Distance>>(x, x, kEachLane));
  if constexpr (Distance > 1) x = spread_max<Distance / 2>(x);
  return x;
}
template <int Distance = kLanes / 2>
FASTCBM_INLINE Floats spread_sum(Floats x) {
  x += shuffle<Swap<Distance>>(x, x, kEachLane);
  if constexpr (Distance > 1) x = spread_sum<Distance / 2>(x);
  return x;
}

FASTCBM_INLINE void transpose(Words (&square)[kLanes]) {
  FASTCBM_UNROLL
  for (int stage = 1; stage < kLanes; stage *= 2) {
    Words zipped[kLanes];
    FASTCBM_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = shuffle<Zip<0>>(square[i], square[i + kLanes / 2], kEachLane);
      zipped[2 * i + 1] = shuffle<Zip<1>>(square[i], square[i + kLanes / 2], kEachLane);
    }
    FASTCBM_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = zipped[i];
  }
}

// True in the lanes below `count`.
template <int... Lane>
FASTCBM_INLINE Ints lanes_below(int count, std::integer_sequence<int, Lane...>) {
  return Ints{Lane...} < count;
}
FASTCBM_INLINE Ints lanes_below(int count) { return lanes_below(count, kEachLane); }

FASTCBM_INLINE Floats abs(Floats x) { return Floats(Words(x) & 0x7FFFFFFF); }
FASTCBM_INLINE Floats relu(Floats x) { return max(Floats{}, x); }

// 2^(x * scale) for |x * scale| < 126. Its relative error is 2e-7 if Exact, else 1e-4.
template <bool Exact>
FASTCBM_INLINE Floats exp2(Floats x, float scale) {
  const Floats rounded = fma(x, splat(scale), splat(kRounder));
  const Floats fraction = fma(x, splat(scale), kRounder - rounded);
  constexpr float kExact[] = {0.00132647273f, 0.00967151277f, 0.0555073374f,
                              0.240222421f,   0.693146978f,   1.0f};
  constexpr float kRough[] = {0.0550089314f, 0.242210967f, 0.693282928f, 1.0f};
  const float* coefficients = Exact ? kExact : kRough;
  Floats power = splat(coefficients[0]);
  constexpr int kCount = Exact ? std::size(kExact) : std::size(kRough);
  FASTCBM_UNROLL
  for (int i = 1; i < kCount; ++i) {
    power = fma(power, fraction, splat(coefficients[i]));
  }
  return Floats(Words(power) + (Words(rounded) << 23));
}

FASTCBM_INLINE Floats reciprocal(Floats x) {
  const Floats rough = rough_reciprocal(x);
  return fma(rough, fma(-x, rough, splat(1)), rough);
}

#ifndef FASTCBM_HAS_ROUGH_TANH
// tanh(x / Shrink) / Shrink to 1e-3, as a ratio of polynomials that reaches 1 at 4.1.
template <int Shrink>
FASTCBM_INLINE Floats rough_tanh(Floats x) {
  constexpr float k = 1.0f / Shrink / Shrink;
  x = min(splat(4.1f * Shrink), max(splat(-4.1f * Shrink), x));
  const Floats square = x * x;
  const Floats above = x * fma(square, splat(0.07739736f * k * k), splat(0.99766843f * k));
  const Floats below = fma(square, splat(0.00570279f * k * k), splat(0.40531063f * k));
  return above * rough_reciprocal(fma(below, square, splat(1)));
}
#endif

template <bool Exact>
FASTCBM_INLINE Floats tanh(Floats x) {
  if constexpr (!Exact) return rough_tanh<1>(x);
  const Floats clamped = min(splat(20), max(splat(-20), x));
  return fma(reciprocal(1.0f + exp2<true>(clamped, -2 * kLog2E)), splat(2), splat(-1));
}

template <bool Exact>
FASTCBM_INLINE Floats sigmoid(Floats x) {
  if constexpr (!Exact) return rough_tanh<2>(x) + 0.5f;
  return fma(tanh<true>(0.5f * x), splat(0.5f), splat(0.5f));
}

// Starts loading `bytes` bytes into the second-level cache.
FASTCBM_INLINE void prefetch(const void* from, int bytes) {
  for (int at = 0; at < bytes; at += 64)
    __builtin_prefetch(static_cast<const char*>(from) + at, 0, 2);
}

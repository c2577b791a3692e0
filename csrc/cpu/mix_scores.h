// The scores of MIX attention for one text, which its forward and backward passes both walk:
//
//   S_g = Q_g K_g' / sqrt(head width);    P_h = softmax(sum over g of Λ[h, g] S_g)
//
// They exist for one tile of queries at a time. In int8, Q and K have one step for each text and
// head, which folds into Λ.

// One query's row of every head. `raw` is [panel of keys][head][key]; `powers` is [head][padded],
// and times its head's `shares` it is P.
struct QueryScores {
  const float* raw;
  float* powers;
  const Floats* shares;
};

template <class P>
class MixScores {
 public:
  int heads, head_width;
  int64_t length, padded;

  void start(const MixAttentionCall& call, int64_t text) {
    heads = call.heads;
    head_width = call.head_width;
    length = call.texts.length(text);
    padded = round_up(length, kLanes);
    given_mixing_ = call.mixing;
    queries_.reserve(heads * length * head_width);
    keys_.resize(heads);
    query_steps_.resize(heads);
    mixing_.reserve(heads * heads);
  }

  // Each head's queries come before its keys. `largest` matters in int8 alone.
  template <class Source>
  void set_queries(int head, const Source* queries, int64_t stride, Floats largest) {
    const int width = head_width;
    const float step = query_steps_[head] = step_for<P>(largest);
    auto* to = queries_.data() + head * length * width;
    for (int64_t token = 0; token < length; ++token) {
      encode_row<P>(to + token * width, queries + token * stride, width, step, kSignedZero);
    }
  }

  template <class Source>
  void set_keys(int head, const Source* keys, int64_t stride, Floats largest) {
    const int width = head_width;
    const float step = step_for<P>(largest, kNarrowDot ? 64 : kLargestCode);
    reshape<P>(keys_[head], length, width);
    for (int first = 0; first < length; first += kLanes) {
      pack_vector<P>(keys_[head], first, kSignedZero, [=](int64_t key, typename P::Item* items) {
        encode_row<P>(items, keys + key * stride, width, step, kWeightZero);
      });
    }
    const float scale = query_steps_[head] * step / std::sqrt(float(width));
    for (int i = head; i < heads * heads; i += heads) mixing_.data()[i] = given_mixing_[i] * scale;
  }

  // Calls use(query, scores) for each query from `first` to `last`.
  template <class Use>
  void each_query(int64_t first, int64_t last, const Use& use) const {
    static thread_local Buffer<float> raw_scratch, mixed_scratch, shares_scratch;
    // The spare vector keeps the rows of a 512-token text out of each other's cache sets.
    const int64_t query_stride = heads * round_up(length, kPanelColumns) + kLanes;
    float* raw = raw_scratch.reserve(kTileRows * query_stride);
    float* mixed = mixed_scratch.reserve(heads * padded);
    Floats* shares = reinterpret_cast<Floats*>(shares_scratch.reserve(heads * kLanes));

    for (int64_t query = first, count; query < last; query += count) {
      count = next_tile_rows(last - query);
      for (int head = 0; head < heads; ++head) {
        const auto* queries = queries_.data() + (head * length + query) * head_width;
        for (int64_t key = 0; key < length; key += kPanelColumns) {
          float* out = raw + key * heads + head * kPanelColumns;
          multiply<P>(queries, head_width, count, panel_at(keys_[head], key), out, query_stride);
        }
      }
      for (int row = 0; row < count; ++row) {
        const float* unmixed = raw + row * query_stride;
        for (int64_t key = 0; key < length; key += kPanelColumns) {
          const Panel panel = {unmixed + key * heads, kPanelColumns, heads,
                               vectors_from(key, length)};
          multiply<Fp32>(mixing_.data(), heads, heads, panel, mixed + key, padded);
        }
        int head = 0;
        for (; head + 8 <= heads; head += 8) softmax<8>(mixed + head * padded, shares + head);
        for (; head < heads; ++head) softmax<1>(mixed + head * padded, shares + head);
        use(query + row, QueryScores{unmixed, mixed, shares});
      }
    }
  }

 private:
  // Several rows at once, because each is a chain of dependent steps.
  template <int Rows>
  FASTCBM_INLINE void softmax(float* rows, Floats* shares) const {
    const int64_t stride = padded, tail = stride - kLanes;
    const Ints real = lanes_below(length - tail);
    Floats top[Rows], total[Rows];
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      // Mask after mixing: a negative weight would turn -inf into +inf.
      top[r] = real ? load(rows + r * stride + tail) : splat(-kInfinity);
      store(rows + r * stride + tail, top[r]);
      total[r] = Floats{};
    }
    for (int64_t key = 0; key < tail; key += kLanes) {
      FASTCBM_UNROLL
      for (int r = 0; r < Rows; ++r) top[r] = max(top[r], load(rows + r * stride + key));
    }
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) top[r] = spread_max(top[r]);
    for (int64_t key = 0; key < stride; key += kLanes) {
      FASTCBM_UNROLL
      for (int r = 0; r < Rows; ++r) {
        float* at = rows + r * stride + key;
        // e^-40 is lost in any sum, and keeps later products clear of slow subnormals.
        const Floats power = exp2<P::kExact>(max(splat(-40), load(at) - top[r]), kLog2E);
        store(at, power);
        total[r] += power;
      }
    }
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) shares[r] = reciprocal(spread_sum(total[r]));
  }

  const float* given_mixing_;
  Buffer<typename P::Item> queries_;  // [head][token][head width]
  Matrices keys_;
  std::vector<float> query_steps_;
  Buffer<float> mixing_;
};

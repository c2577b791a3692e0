// mix_attention: for each text of T tokens x, and each head,
//
//   S_g = Q_g K_g' / sqrt(head width);    P_h = softmax(sum over g of Λ[h, g] S_g)
//   received[h, j] = mean over i of P_h[i, j];    pooled_h = Wv_h (sum over j of received[h, j]
//   x_j) + b_h
//
// The mean over time moves inside the value projection, so neither V nor P V is ever computed.
// Scores exist for one tile of queries at a time. In int8, Q and K have one step for each text and
// head, which folds into Λ.

constexpr int kAttentionQueries = 4 * kTileRows;
enum Projection { kQuery, kKey, kValue, kProjections };

template <class P>
Matrices pack_mix_attention(const float* weight, int heads, int head_width, int width,
                            int threads) {
  return pack<P>(kProjections * heads, head_width, width, threads, [&](int64_t matrix, int column) {
    return weight + (matrix * head_width + column) * width;
  });
}

// One text's attention. Its buffers are reused from text to text.
template <class P>
class TextAttention {
 public:
  // Writes the attention-weighted mean of x for each head: [heads][width].
  void summarise(const MixAttentionCall& call, int64_t text, float* summary, int threads) {
    call_ = &call;
    length_ = call.texts.length(text);
    padded_ = round_up(length_, kLanes);
    const int heads = call.heads;
    const float* x = call.x + call.texts.offsets[text] * call.width;

    x_.assign(x, call.width, length_, call.width);
    queries_.reserve(heads * length_ * call.head_width);
    keys_.resize(heads);
    steps_.resize(heads);
    parallel_for(heads, threads, [&](int head) { project(head); });
    float* mixing = mixing_.reserve(heads * heads);
    for (int i = 0; i < heads * heads; ++i) {
      mixing[i] = call.mixing[i] * steps_[i % heads] / std::sqrt(float(call.head_width));
    }

    // Blocks are cut by the text's length alone and added in order, so threads change nothing.
    const int64_t blocks = std::min<int64_t>(ceil_div(length_, kAttentionQueries), kMostBlocks);
    const int64_t size = heads * padded_, tiles = ceil_div(length_, kTileRows);
    float* received = received_.reserve(blocks * size);
    parallel_for(blocks, threads, [&](int64_t block) {
      const int64_t last = std::min(length_, (block + 1) * tiles / blocks * kTileRows);
      attend(block * tiles / blocks * kTileRows, last, received + block * size);
    });
    for (int64_t i = 0; i < size; i += kLanes) {
      Floats total = load(received + i);
      for (int64_t block = 1; block < blocks; ++block) total += load(received + block * size + i);
      store(received + i, total * (1.0f / length_));
    }

    for (int column = 0; column < call.width; column += kPanelColumns) {
      const Panel panel = {x + column, call.width, int(length_), vectors_from(column, call.width)};
      multiply<Fp32>(received, padded_, heads, panel, summary + column, call.width);
    }
    if (!call.received) return;
    float* out = call.received + call.texts.offsets[text] * heads;
    for (int64_t token = 0; token < length_; ++token) {
      for (int head = 0; head < heads; ++head) *out++ = received[head * padded_ + token];
    }
  }

 private:
  static constexpr int kMostBlocks = 8;

  // Writes one head's projection of the text, and returns its largest values.
  Floats project(int projection, int head, float* out) const {
    const int index = projection * call_->heads + head, width = call_->head_width;
    Floats largest = {};
    for (int first = 0; first < width; first += kPanelColumns) {
      project_panel<P>(x_, length_, call_->weight[index], call_->bias + index * width, first,
                       [&](int64_t row, int column, Floats y) {
                         store(out + row * width + column, y);
                         if constexpr (P::kQuantised) largest = max(largest, abs(y));
                       });
    }
    return largest;
  }

  void project(int head) {
    static thread_local Buffer<float> scratch;
    const int width = call_->head_width;
    float* values = scratch.reserve(length_ * width);
    const float query_step = step_for<P>(project(kQuery, head, values));
    encode_row<P>(queries_.data() + head * length_ * width, values, length_ * width, query_step,
                  kSignedZero);

    const float key_step = step_for<P>(project(kKey, head, values), kNarrowDot ? 64 : kLargestCode);
    reshape<P>(keys_[head], length_, width);
    for (int first = 0; first < length_; first += kLanes) {
      pack_vector<P>(keys_[head], first, kSignedZero, [&](int64_t key, typename P::Item* items) {
        encode_row<P>(items, values + key * width, width, key_step, kWeightZero);
      });
    }
    steps_[head] = query_step * key_step;
  }

  // Sums the rows of P for queries `first` to `last` into `received`: [heads][padded].
  void attend(int64_t first, int64_t last, float* received) const {
    static thread_local Buffer<float> scores_scratch, mixed_scratch;
    const int heads = call_->heads, width = call_->head_width;
    const int64_t size = heads * padded_;
    // The extra vector keeps the rows of a 512-token text out of each other's cache sets.
    const int64_t query_stride = heads * round_up(length_, kPanelColumns) + kLanes;
    float* scores = scores_scratch.reserve(kTileRows * query_stride);  // [query][panel][head][key]
    float* mixed = mixed_scratch.reserve(size);
    std::fill_n(received, size, 0.0f);

    for (int64_t query = first, count; query < last; query += count) {
      count = next_tile_rows(last - query);
      for (int head = 0; head < heads; ++head) {
        const auto* queries = queries_.data() + (head * length_ + query) * width;
        for (int64_t key = 0; key < length_; key += kPanelColumns) {
          float* out = scores + key * heads + head * kPanelColumns;
          multiply<P>(queries, width, count, panel_at(keys_[head], key), out, query_stride);
        }
      }
      for (int row = 0; row < count; ++row) {
        for (int64_t key = 0; key < length_; key += kPanelColumns) {
          const Panel panel = {scores + row * query_stride + key * heads, kPanelColumns, heads,
                               vectors_from(key, length_)};
          multiply<Fp32>(mixing_.data(), heads, heads, panel, mixed + key, padded_);
        }
        int head = 0;
        for (; head + 4 <= heads; head += 4)
          add_softmax<4>(mixed + head * padded_, received + head * padded_);
        for (; head < heads; ++head)
          add_softmax<1>(mixed + head * padded_, received + head * padded_);
      }
    }
  }

  // Several rows at once, because each is a chain of dependent steps.
  template <int Rows>
  FASTCBM_INLINE void add_softmax(float* rows, float* received) const {
    const int64_t padded = padded_, tail = padded - kLanes;
    const Ints real = lanes_below(length_ - tail);
    Floats top[Rows], total[Rows];
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      // Mask after mixing: a negative weight would turn -inf into +inf.
      top[r] = real ? load(rows + r * padded + tail) : splat(-kInfinity);
      store(rows + r * padded + tail, top[r]);
      total[r] = Floats{};
    }
    for (int64_t key = 0; key < tail; key += kLanes) {
      FASTCBM_UNROLL
      for (int r = 0; r < Rows; ++r) top[r] = max(top[r], load(rows + r * padded + key));
    }
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) top[r] = spread_max(top[r]);
    for (int64_t key = 0; key < padded; key += kLanes) {
      FASTCBM_UNROLL
      for (int r = 0; r < Rows; ++r) {
        float* at = rows + r * padded + key;
        const Floats power = exp2<P::kExact>(max(splat(-50), load(at) - top[r]), kLog2E);
        store(at, power);
        total[r] += power;
      }
    }
    FASTCBM_UNROLL
    for (int r = 0; r < Rows; ++r) total[r] = reciprocal<true>(spread_sum(total[r]));
    for (int64_t key = 0; key < padded; key += kLanes) {
      FASTCBM_UNROLL
      for (int r = 0; r < Rows; ++r) {
        float* at = received + r * padded + key;
        store(at, fma(load(rows + r * padded + key), total[r], load(at)));
      }
    }
  }

  const MixAttentionCall* call_;
  int64_t length_, padded_;
  EncodedRows<P> x_;
  Buffer<typename P::Item> queries_;  // [head][token][head width]
  Matrices keys_;
  std::vector<float> steps_;
  Buffer<float> mixing_, received_;
};

template <class P>
void mix_attention(const MixAttentionCall& call, int threads) {
  static thread_local Buffer<float> scratch;
  const Texts texts = call.texts;
  const int64_t summary_size = call.heads * call.width, pooled_size = call.heads * call.head_width;
  float* const summaries = scratch.reserve(texts.count * summary_size);
  const auto summarise = [&](int64_t text, int text_threads) {
    static thread_local TextAttention<P> attention;
    float* summary = summaries + text * summary_size;
    if (texts.length(text) > 0) return attention.summarise(call, text, summary, text_threads);
    std::fill_n(summary, summary_size, 0.0f);
  };
  if (texts.count < threads) {
    for (int64_t text = 0; text < texts.count; ++text) summarise(text, threads);
  } else {
    const std::vector<int64_t> order = texts.longest_first();
    parallel_for(texts.count, threads, [&](int64_t i) { summarise(order[i], 1); });
  }

  parallel_for(call.heads, threads, [&](int head) {
    const int index = kValue * call.heads + head;
    linear<P>({call.weight + index, call.bias + index * call.head_width,
               summaries + head * call.width, summary_size, call.width, texts.count,
               call.pooled + head * call.head_width, pooled_size, nullptr},
              1);
  });
  for (int64_t text = 0; text < texts.count; ++text) {
    if (texts.length(text) == 0) std::fill_n(call.pooled + text * pooled_size, pooled_size, 0.0f);
  }
}

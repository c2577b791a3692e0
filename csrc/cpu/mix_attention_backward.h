// mix_attention, backward, from the gradients of the summaries (ds) and of `received` (dr):
//
//   u[h, j] = (ds_h . x_j + dr[h, j]) / T          dx_j = sum over h of received[h, j] ds_h
//   dJ_h[i, j] = P_h[i, j] (u[h, j] - sum over k of P_h[i, k] u[h, k])
//   dS_g = sum over h of Λ[h, g] dJ_h              dΛ[h, g] = sum over i, j of dJ_h S_g
//   dQ_g = dS_g K_g / sqrt(head width)             dK_g = dS_g' Q_g / sqrt(head width)
//
// P is computed again from the saved Q and K. A task is one text, and dS exists for kLinearRows
// queries at a time.

template <class P>
class TextAttentionBackward {
  using Item = typename P::Item;

 public:
  void run(const MixAttentionCall& call, const MixAttentionGradients& gradients, int64_t text) {
    scores_.start(call, text);
    const int heads = call.heads, width = call.head_width;
    const int64_t length = scores_.length, padded = scores_.padded;
    const int64_t keys_at = heads * width, stride = 2 * keys_at, start = call.texts.offsets[text];
    const Item* saved = static_cast<const Item*>(call.queries_keys) + start * stride;
    Item* out = static_cast<Item*>(gradients.queries_keys) + start * stride;
    const float scale = 1 / std::sqrt(float(width));

    through_summaries(call, gradients, text);
    keys_.resize(heads);
    for (int head = 0; head < heads; ++head) {
      scores_.set_queries(head, saved + head * width, stride, Floats{});
      scores_.set_keys(head, saved + keys_at + head * width, stride, Floats{});
      pack_down<P>(keys_[head], saved + keys_at + head * width, stride, width, length, 1);
    }
    unmixing_.reserve(heads * heads);
    for (int i = 0; i < heads * heads; ++i)
      unmixing_.data()[i] = call.mixing[i % heads * heads + i / heads] * scale;
    std::fill_n(mixing_sums_.reserve(heads * heads * kLanes), heads * heads * kLanes, 0.0f);

    const int64_t blocks = ceil_div(length, kLinearRows), row_stride = padded + 2 * kLanes;
    Item* ds = score_gradients_.reserve(heads * kLinearRows * row_stride);  // [head][query][key]
    float* dk = key_gradients_.reserve(heads * padded * width);             // [head][key][width]
    unmixed_.reserve(heads * kPanelColumns);
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = block * length / blocks, count = (block + 1) * length / blocks - first;
      scores_.each_query(first, first + count, [&](int64_t query, QueryScores row) {
        through_softmax(row);
        add_to_mixing(row);
        unmix(row, ds + (query - first) * row_stride, count * row_stride);
      });
      for (int head = 0; head < heads; ++head) {
        const Item* d_head = ds + head * count * row_stride;
        linear<P>({.weight = &keys_[head],
                   .x = strided(d_head, row_stride, 1),
                   .count = count,
                   .width = padded,  // Whole vectors are much faster to read.
                   .out = out + first * stride + head * width,
                   .out_stride = stride,
                   .out_bf16 = sizeof(Item) == 2},
                  1);
        pack_down<P>(queries_, saved + first * stride + head * width, stride, width, count, 1);
        linear<P>({.weight = &queries_,
                   .x = strided(d_head, 1, row_stride),
                   .count = padded,
                   .width = count,
                   .out = dk + head * padded * width,
                   .out_stride = width,
                   .accumulate = block > 0},
                  1);
      }
    }

    for (int64_t key = 0; key < length; ++key) {
      for (int head = 0; head < heads; ++head) {
        encode_row<P>(out + key * stride + keys_at + head * width,
                      dk + (head * padded + key) * width, width, 1, 0);
      }
    }
    for (int i = 0; i < heads * heads; ++i) {
      gradients.mixing[text * heads * heads + i] =
          spread_sum(load(mixing_sums_.data() + i * kLanes))[0] * scale;
    }
  }

 private:
  // Writes u and dx.
  void through_summaries(const MixAttentionCall& call, const MixAttentionGradients& gradients,
                         int64_t text) {
    const int heads = call.heads, width = call.width;
    const int64_t start = call.texts.offsets[text], length = scores_.length,
                  padded = scores_.padded;
    const float* ds = gradients.summaries + text * heads * width;
    float* u = u_.reserve(heads * padded);
    std::fill_n(u, heads * padded, 0.0f);
    for (int64_t token = start; token < start + length; ++token) {
      for (int head = 0; head < heads; ++head) {
        Floats sum = {};
        for (int i = 0; i < width; i += kLanes)
          sum = fma(load(ds + head * width + i), load(call.x + token * width + i), sum);
        const float direct = gradients.received[token * heads + head];
        u[head * padded + token - start] = (spread_sum(sum)[0] + direct) / length;
      }
    }
    for (int column = 0; column < width; column += kPanelColumns) {
      const Panel panel = {ds + column, width, heads, vectors_from(column, width)};
      multiply<Fp32>(call.received + start * heads, heads, length, panel,
                     gradients.x + start * width + column, width);
    }
  }

  // Turns the row's powers into dJ.
  FASTCBM_INLINE void through_softmax(QueryScores row) const {
    const int64_t padded = scores_.padded;
    for (int head = 0; head < scores_.heads; ++head) {
      float* powers = row.powers + head * padded;
      const float* u = u_.data() + head * padded;
      const Floats share = row.shares[head];
      Floats sum = {};
      for (int64_t key = 0; key < padded; key += kLanes)
        sum = fma(load(powers + key), load(u + key), sum);
      const Floats mean = spread_sum(sum) * share;
      for (int64_t key = 0; key < padded; key += kLanes)
        store(powers + key, load(powers + key) * share * (load(u + key) - mean));
    }
  }

  FASTCBM_INLINE void add_to_mixing(QueryScores row) const {
    const int heads = scores_.heads, block = heads % 4 ? 1 : 4;
    for (int h = 0; h < heads; h += block) {
      for (int g = 0; g < heads; g += block)
        block == 4 ? add_to_mixing<4>(row, h, g) : add_to_mixing<1>(row, h, g);
    }
  }

  template <int Block>
  FASTCBM_INLINE void add_to_mixing(QueryScores row, int h, int g) const {
    const int64_t heads = scores_.heads, padded = scores_.padded;
    Floats sums[Block * Block] = {};
    for (int64_t key = 0; key < padded; key += kLanes) {
      const float* raw =
          row.raw + (key / kPanelColumns * heads + g) * kPanelColumns + key % kPanelColumns;
      FASTCBM_UNROLL
      for (int i = 0; i < Block * Block; ++i) {
        sums[i] = fma(load(row.powers + (h + i / Block) * padded + key),
                      load(raw + i % Block * kPanelColumns), sums[i]);
      }
    }
    float* total = mixing_sums_.data() + (h * heads + g) * kLanes;
    FASTCBM_UNROLL
    for (int i = 0; i < Block * Block; ++i) {
      float* at = total + (i / Block * heads + i % Block) * kLanes;
      store(at, load(at) + sums[i]);
    }
  }

  // Writes the row of dS for each head, `head_stride` apart.
  FASTCBM_INLINE void unmix(QueryScores row, Item* ds, int64_t head_stride) const {
    const int heads = scores_.heads;
    float* unmixed = unmixed_.data();
    for (int64_t key = 0; key < scores_.length; key += kPanelColumns) {
      const Panel panel = {row.powers + key, scores_.padded, heads,
                           vectors_from(key, scores_.length)};
      multiply<Fp32>(unmixing_.data(), heads, heads, panel, unmixed);
      for (int head = 0; head < heads; ++head) {
        for (int v = 0; v < panel.vectors; ++v) {
          store(ds + head * head_stride + key + v * kLanes,
                load(unmixed + head * kPanelColumns + v * kLanes));
        }
      }
    }
  }

  MixScores<P> scores_;
  Matrices keys_;
  Matrix queries_;
  Buffer<Item> score_gradients_;
  Buffer<float> u_, unmixing_, unmixed_, mixing_sums_, key_gradients_;
};

template <class P>
void mix_attention_backward(const MixAttentionCall& call, const MixAttentionGradients& gradients,
                            int threads) {
  const std::vector<int64_t> order = call.texts.longest_first();
  parallel_for(call.texts.count, threads, [&](int64_t i) {
    static thread_local TextAttentionBackward<P> backward;
    if (call.texts.length(order[i]) > 0) return backward.run(call, gradients, order[i]);
    std::fill_n(gradients.mixing + order[i] * call.heads * call.heads, call.heads * call.heads,
                0.0f);
  });
}

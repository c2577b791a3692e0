// mix_attention: for each text of tokens x, and each head, with P from mix_scores.h,
//
//   received[h, j] = mean over i of P_h[i, j]
//   pooled_h = Wv_h (sum over j of received[h, j] x_j) + b_h
//
// The mean over time moves inside the value projection, so neither V nor P V is ever computed.
// A task is one text; with fewer texts than threads, a head or a block of queries.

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
    scores_.start(call, text);
    const int heads = call.heads;
    const int64_t start = call.texts.offsets[text], length = scores_.length,
                  padded = scores_.padded;
    const float* x = call.x + start * call.width;

    x_.assign(strided(x, call.width, 1), 0, length, 0, call.width);
    parallel_for(heads, threads, [&](int head) {
      static thread_local Buffer<float> scratch;
      float* values = scratch.reserve(length * call.head_width);
      scores_.set_queries(head, values, call.head_width,
                          project(call, start, kQuery * heads + head, values));
      scores_.set_keys(head, values, call.head_width,
                       project(call, start, kKey * heads + head, values));
    });

    // Blocks are cut by the text's length alone and added in order, so threads change nothing.
    const int64_t size = heads * padded, tiles = ceil_div(length, kTileRows);
    const int64_t blocks = std::min(ceil_div(tiles, kTilesPerBlock), kMostBlocks);
    float* received = received_.reserve(blocks * size);
    parallel_for(blocks, threads, [&](int64_t block) {
      const int64_t last = std::min(length, (block + 1) * tiles / blocks * kTileRows);
      sum_rows(block * tiles / blocks * kTileRows, last, received + block * size);
    });
    for (int64_t i = 0; i < size; i += kLanes) {
      Floats total = load(received + i);
      for (int64_t block = 1; block < blocks; ++block) total += load(received + block * size + i);
      store(received + i, total * (1.0f / length));
    }

    for (int column = 0; column < call.width; column += kPanelColumns) {
      const Panel panel = {x + column, call.width, int(length), vectors_from(column, call.width)};
      multiply<Fp32>(received, padded, heads, panel, summary + column, call.width);
    }
    if (!call.received) return;
    float* out = call.received + start * heads;
    for (int64_t token = 0; token < length; ++token) {
      for (int head = 0; head < heads; ++head) *out++ = received[head * padded + token];
    }
  }

 private:
  static constexpr int64_t kTilesPerBlock = 4, kMostBlocks = 8;

  // Writes one head's queries or keys, and returns their largest values.
  Floats project(const MixAttentionCall& call, int64_t start, int matrix, float* out) const {
    const int width = call.head_width;
    const int64_t saved_stride = 2 * call.heads * width;
    auto* saved = static_cast<typename P::TableItem*>(call.queries_keys);
    if (saved) saved += start * saved_stride + matrix * width;
    Floats largest = {}, other = {};
    for (int first = 0; first < width; first += kPanelColumns) {
      const auto prepare = [&](int64_t row) {
        if (saved) prefetch(saved + row * saved_stride + first, kPanelColumns * sizeof *saved);
      };
      project_panel<P>(x_, call.weight[matrix], call.bias + matrix * width, first, prepare,
                       [&](int64_t row, int column, Floats y) {
                         store(out + row * width + column, y);
                         if constexpr (P::kQuantised) {
                           largest = max(largest, abs(y));
                           std::swap(largest, other);  // Two chains are faster than one.
                         }
                         if (saved) store(saved + row * saved_stride + column, y);
                       });
    }
    return max(largest, other);
  }

  // Sums the rows of P for queries `first` to `last` into `sums`: [heads][padded].
  void sum_rows(int64_t first, int64_t last, float* sums) const {
    const int64_t heads = scores_.heads, padded = scores_.padded;
    std::fill_n(sums, heads * padded, 0.0f);
    scores_.each_query(first, last, [=](int64_t, QueryScores row) {
      for (int64_t head = 0, at = 0; head < heads; ++head) {
        const Floats share = row.shares[head];
        for (; at < (head + 1) * padded; at += kLanes)
          store(sums + at, fma(load(row.powers + at), share, load(sums + at)));
      }
    });
  }

  EncodedRows<P> x_;
  MixScores<P> scores_;
  Buffer<float> received_;
};

template <class P>
void mix_attention(const MixAttentionCall& call, int threads) {
  static thread_local Buffer<float> scratch;
  const Texts texts = call.texts;
  const int64_t summary_size = call.heads * call.width, pooled_size = call.heads * call.head_width;
  float* const summaries =
      call.summaries ? call.summaries : scratch.reserve(texts.count * summary_size);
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
    const int matrix = kValue * call.heads + head;
    linear<P>({.weight = call.weight + matrix,
               .bias = call.bias + matrix * call.head_width,
               .x = strided(summaries + head * call.width, summary_size, 1),
               .count = texts.count,
               .width = call.width,
               .out = call.pooled + head * call.head_width,
               .out_stride = pooled_size},
              1);
  });
  for (int64_t text = 0; text < texts.count; ++text) {
    if (texts.length(text) == 0) std::fill_n(call.pooled + text * pooled_size, pooled_size, 0.0f);
  }
}

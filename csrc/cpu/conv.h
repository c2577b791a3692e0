// conv: for each branch, with tap[k](t) the k-th block of token t's table row (zero past the end),
//
//   d[t] = relu(b1 + sum over k of tap[k](t + k))
//   pooled = max over t of d[t]                                  in a plain branch
//   pooled = relu(b2 + max over t of (G0 d[t] + G1 d[t + 1]))    in a deep one
//
// In a trained network the ReLU leaves few values of d, so a text starts by adding up only their
// rows of G0 and G1. If they prove too many, the rest of the text is multiplied in full. There
// Winograd's F(2, 2) gives two neighbouring outputs for three products instead of four:
//
//   y[t]     = (G0 + G1) d[t + 1] + G0 (d[t] - d[t + 1])
//   y[t + 1] = (G0 + G1) d[t + 1] + G1 (d[t + 2] - d[t + 1])
//
// A task takes one branch over a run of texts, kConvPairs such pairs at a time. No feature map
// leaves the first-level cache.

constexpr int kConvPairs = 4 * kTileRows;
constexpr int kConvTaskTokens = 512;
// Adding up rows is the faster way while under one value in so many is left.
template <class P>
constexpr int kSparseBelow = P::kQuantised ? (kNarrowDot ? 4 : 14) : (P::kExact ? 4 : 6);
enum WinogradTerm { kBefore, kShared, kAfter, kWinogradTerms };

// Gives Winograd's matrices for each deep branch. The last matrix is not for tiles: it has table
// items, as [deep branch][tap][input][output].
template <class P>
Matrices pack_conv(const float* second_weight, int deep_branches, int channels, int threads) {
  const int64_t tap = int64_t(channels) * channels;
  const auto weights_of = [&](int matrix, int64_t column) -> const float* {
    const float* g0 = second_weight + matrix / kWinogradTerms * 2 * tap + column * channels;
    if (matrix % kWinogradTerms == kBefore) return g0;
    if (matrix % kWinogradTerms == kAfter) return g0 + tap;
    static thread_local Buffer<float> scratch;
    float* sum = scratch.reserve(channels);
    for (int c = 0; c < channels; c += kLanes) store(sum + c, load(g0 + c) + load(g0 + tap + c));
    return sum;
  };
  const auto zero_of = [](int matrix) {
    return matrix % kWinogradTerms == kShared ? kRectifiedZero : kSignedZero;
  };
  Matrices matrices =
      pack<P>(deep_branches * kWinogradTerms, channels, channels, threads, weights_of, zero_of);

  using Item = typename P::TableItem;
  auto* by_input = reinterpret_cast<Item*>(
      matrices.emplace_back().panels.reserve(2 * deep_branches * tap * sizeof(Item) / 4));
  parallel_for(2 * deep_branches, threads, [&](int64_t k) {
    for (int64_t output = 0; output < channels; output += kLanes) {
      for (int64_t input = 0; input < channels; input += kLanes) {
        Words square[kLanes];
        for (int i = 0; i < kLanes; ++i)
          square[i] = Words(load(second_weight + k * tap + (output + i) * channels + input));
        transpose(square);
        for (int i = 0; i < kLanes; ++i)
          store(by_input + k * tap + (input + i) * channels + output, Floats(square[i]));
      }
    }
  });
  return matrices;
}

// One branch's first convolution, read from the table.
template <class P>
struct FirstConv {
  using Item = typename P::TableItem;
  const Item* taps;
  int64_t stride;
  const int32_t* rows;
  const float* bias;
  int window;
  int channels;
  int64_t tokens;

  FirstConv(const ConvCall& call, int branch)
      : taps(static_cast<const Item*>(call.table.data) +
             std::accumulate(call.windows, call.windows + branch, 0) * call.channels),
        stride(call.table.stride),
        rows(call.table.rows),
        bias(call.first_bias + branch * call.channels),
        window(call.windows[branch]),
        channels(call.channels),
        tokens(call.texts.tokens()) {}

  // Calls emit(channel, values) for channels `first` to `last` of d[token], in a text up to `end`.
  template <class Emit>
  FASTCBM_INLINE void each(int64_t token, int64_t end, int first, int last, Emit&& emit) const {
    const int count = std::min<int64_t>(window, end - token);
    // A later token's row is fetched bit by bit, since a burst of prefetches would stall.
    constexpr int kAhead = 6, kFetches = ceil_div(6 * kLanes * sizeof(Item), 64);
    const int64_t later = token + window + kAhead;
    const int64_t spacing = ceil_div(window * kLanes * sizeof(Item), kFetches);
    auto* ahead = reinterpret_cast<const char*>(taps + (later < tokens ? rows[later] : 0) * stride);
    with_row_sums<Item>(first, last, [&](int column, auto sum) FASTCBM_INLINE_LAMBDA {
      for (int k = 0; k < count; ++k)
        sum.add(taps + rows[token + k] * stride + k * channels + column);
      sum.each(column, [&](int channel, Floats x) FASTCBM_INLINE_LAMBDA {
        FASTCBM_UNROLL
        for (int i = 0; i < kFetches; ++i, ahead += spacing) __builtin_prefetch(ahead);
        emit(channel, relu(x + load(bias + channel)));
      });
    });
  }

  // Writes d[token] and returns its largest values.
  FASTCBM_INLINE Floats write(int64_t token, int64_t end, float* d) const {
    Floats largest = {};
    each(token, end, 0, channels, [&](int channel, Floats values) {
      store(d + channel, values);
      largest = max(largest, values);
    });
    return largest;
  }
};

// The part of the output that one task fills.
struct ConvTask {
  int branch;
  int64_t first_text, last_text;
  int first_channel, last_channel;
};

FASTCBM_INLINE float* pooled_of(const ConvCall& call, int64_t text, int branch) {
  return call.pooled + (text * call.branches + branch) * call.channels;
}

// The winners that go with `pooled`, or null if nobody wants them.
FASTCBM_INLINE int32_t* winners_of(const ConvCall& call, const float* pooled) {
  return call.winners ? call.winners + (pooled - call.pooled) : nullptr;
}

FASTCBM_INLINE int32_t* start_pooling(const ConvCall& call, const ConvTask& task, float* pooled,
                                      float least) {
  std::fill(pooled + task.first_channel, pooled + task.last_channel, least);
  int32_t* winners = winners_of(call, pooled);
  if (winners) std::fill(winners + task.first_channel, winners + task.last_channel, 0);
  return winners;
}

FASTCBM_INLINE void record_winners(int32_t* winners, Ints wins, Ints positions) {
  store(reinterpret_cast<uint32_t*>(winners), Words(wins ? positions : load_as<Ints>(winners)));
}

FASTCBM_INLINE void keep_larger(float* pooled, int32_t* winners, int channel, Floats values,
                                int32_t position) {
  const Floats best = load(pooled + channel);
  if (winners) record_winners(winners + channel, values > best, position + Ints{});
  store(pooled + channel, max(best, values));
}

template <class P>
void plain_branch(const ConvCall& call, const ConvTask& task) {
  const FirstConv<P> first(call, task.branch);
  for (int64_t text = task.first_text; text < task.last_text; ++text) {
    float* pooled = pooled_of(call, text, task.branch);
    int32_t* winners = start_pooling(call, task, pooled, 0);
    const int64_t start = call.texts.offsets[text], end = call.texts.offsets[text + 1];
    for (int64_t token = start; token < end; ++token) {
      first.each(token, end, task.first_channel, task.last_channel, [&](int channel, Floats d) {
        keep_larger(pooled, winners, channel, d, token - start);
      });
    }
  }
}

template <class P>
class DeepBranch {
  using TableItem = typename P::TableItem;

 public:
  DeepBranch(const ConvCall& call, const ConvTask& task)
      : call_(call), task_(task), first_(call, task.branch), channels_(call.channels) {
    static thread_local Buffer<typename P::Item> operands;
    static thread_local Buffer<float> maps;
    operands_ = operands.reserve(kWinogradTerms * kConvPairs * channels_);
    static thread_local Buffer<uint16_t> lists;
    maps_ = maps.reserve(3 * channels_);
    lists_ = lists.reserve(2 * (channels_ + kListSlack));
    const int deep = task.branch - (call.branches - call.deep_branches);
    weight_ = call.second_weight + deep * kWinogradTerms;
    const Matrix& by_input = call.second_weight[call.deep_branches * kWinogradTerms];
    by_input_ = reinterpret_cast<const TableItem*>(by_input.panels.data()) +
                int64_t(2 * deep) * channels_ * channels_;
    bias_ = call.second_bias + deep * channels_;
  }

  void run() {
    for (int64_t text = task_.first_text; text < task_.last_text; ++text) {
      float* pooled = pooled_of(call_, text, task_.branch);
      start_pooling(call_, task_, pooled, -kInfinity);
      const int64_t start = call_.texts.offsets[text], end = call_.texts.offsets[text + 1];
      add_pairs(pooled, start, pool_while_sparse(pooled, start, end), end);
    }
    pool_pairs();
    for (int64_t text = task_.first_text; text < task_.last_text; ++text) {
      float* pooled = pooled_of(call_, text, task_.branch);
      for (int c = task_.first_channel; c < task_.last_channel; c += kLanes) {
        store(pooled + c, relu(load(pooled + c) + load(bias_ + c)));
      }
    }
  }

 private:
  struct Pair {
    float* pooled;
    float step;
    int32_t position;
    bool whole;  // False at the odd end of a text, which has no second output.
  };

  typename P::Item* operand(int term, int pair) const {
    return operands_ + (term * kConvPairs + pair) * channels_;
  }

  // One token's d, and the list of its channels that are not zero.
  struct SparseMap {
    float* values;
    uint16_t *first, *last;
  };

  FASTCBM_INLINE void write_sparse(int64_t token, int64_t end, SparseMap& map) const {
    float* const values = map.values;
    uint16_t* last = map.first;
    first_.each(token, end, 0, channels_, [&](int channel, Floats d) FASTCBM_INLINE_LAMBDA {
      store(values + channel, d);
      last = list_nonzeros(last, d, channel);
    });
    map.last = last;
  }

  // Returns the token at which it gave up. That depends on the text alone.
  int64_t pool_while_sparse(float* pooled, int64_t start, int64_t end) {
    constexpr int kGraceTokens = 3;
    const int64_t channels = channels_;
    const int64_t allowed = channels / kSparseBelow<P>;
    int32_t* const winners = winners_of(call_, pooled);
    SparseMap now = {maps_, lists_, lists_};
    SparseMap next = {maps_ + channels, lists_ + channels + kListSlack, nullptr};
    write_sparse(start, end, now);
    int64_t credit = kGraceTokens * allowed - (now.last - now.first);
    for (int64_t token = start; token < end; ++token, std::swap(now, next)) {
      write_sparse(token + 1, end, next);
      credit += allowed - (next.last - next.first);
      if (credit < 0) return token;
      const auto pool = [&](int column, auto y) FASTCBM_INLINE_LAMBDA {
        const TableItem *g0 = by_input_ + column, *g1 = g0 + channels * channels;
        for (const uint16_t* c = now.first; c != now.last; ++c)
          y.add(g0 + *c * channels, now.values[*c]);
        for (const uint16_t* c = next.first; c != next.last; ++c)
          y.add(g1 + *c * channels, next.values[*c]);
        y.each(column, [&](int channel, Floats values) FASTCBM_INLINE_LAMBDA {
          keep_larger(pooled, winners, channel, values, token - start);
        });
      };
      with_row_sums<TableItem>(task_.first_channel, task_.last_channel, pool);
    }
    return end;
  }

  // Queues the pairs from token `from` on, of the text from `start` to `end`.
  void add_pairs(float* pooled, int64_t start, int64_t from, int64_t end) {
    if (from == end) return;
    const int channels = channels_;
    float *d0 = maps_, *d1 = d0 + channels, *d2 = d1 + channels;
    Floats largest0 = first_.write(from, end, d0);
    for (int64_t token = from; token < end; token += 2) {
      const Floats largest1 = first_.write(token + 1, end, d1);
      const Floats largest2 = first_.write(token + 2, end, d2);
      const float step = step_for<P>(max(largest0, max(largest1, largest2))), per_step = 1 / step;
      const auto encode_change = [&](int term, const float* d) FASTCBM_INLINE_LAMBDA {
        encode_each<P>(operand(term, count_), channels, per_step, kSignedZero,
                       [=](int c) FASTCBM_INLINE_LAMBDA { return load(d + c) - load(d1 + c); });
      };
      encode_change(kBefore, d0);
      encode_change(kAfter, d2);
      // With no sign, it has half the step.
      encode_row<P>(operand(kShared, count_), d1, channels, step / 2, kRectifiedZero);
      pairs_[count_++] = {pooled, step, int32_t(token - start), token + 1 < end};
      if (count_ == kConvPairs) pool_pairs();
      std::swap(d0, d2);
      largest0 = largest2;
    }
  }

  // Multiplies the waiting pairs.
  void pool_pairs() {
    for (int column = task_.first_channel; column < task_.last_channel; column += kPanelColumns) {
      alignas(64) float sums[kWinogradTerms][kConvPairs][kPanelColumns];
      for (int term = 0; term < kWinogradTerms; ++term)
        multiply<P>(operand(term, 0), channels_, count_, panel_at(weight_[term], column),
                    sums[term][0]);
      for (int v = 0; v < vectors_from(column, channels_); ++v) {
        const int lane = v * kLanes, channel = column + lane;
        Floats scales[kWinogradTerms];
        for (int term = 0; term < kWinogradTerms; ++term)
          scales[term] = load(weight_[term].scales.data() + channel);
        scales[kShared] *= 0.5f;
        for (int i = 0; i < count_;) {
          float* const pooled = pairs_[i].pooled;
          int32_t* const winners = winners_of(call_, pooled);
          Floats best = load(pooled + channel);
          for (; i < count_ && pairs_[i].pooled == pooled; ++i) {
            Floats better = load(sums[kBefore][i] + lane), after = load(sums[kAfter][i] + lane);
            if constexpr (P::kQuantised) better *= scales[kBefore], after *= scales[kAfter];
            const Floats before = better, shared = load(sums[kShared][i] + lane);
            if (pairs_[i].whole) better = max(better, after);
            const Floats y = P::kQuantised ? fma(shared, scales[kShared], better) * pairs_[i].step
                                           : shared + better;
            if (winners)
              record_winners(winners + channel, y > best, pairs_[i].position - (better > before));
            best = max(best, y);
          }
          store(pooled + channel, best);
        }
      }
    }
    count_ = 0;
  }

  const ConvCall& call_;
  const ConvTask& task_;
  const FirstConv<P> first_;
  const int channels_;
  const Matrix* weight_;
  const TableItem* by_input_;
  const float* bias_;
  typename P::Item* operands_;  // [term][pair][channel]
  float* maps_;
  uint16_t* lists_;
  Pair pairs_[kConvPairs];
  int count_ = 0;
};

template <class P>
void conv(const ConvCall& call, int threads) {
  std::vector<int64_t> cuts = {0};
  for (int64_t text = 1; text <= call.texts.count; ++text) {
    const int64_t tokens = call.texts.offsets[text] - call.texts.offsets[cuts.back()];
    if (tokens >= kConvTaskTokens || text == call.texts.count) cuts.push_back(text);
  }
  const int64_t runs = cuts.size() - 1;
  const int panels = ceil_div(call.channels, kPanelColumns);
  // Every slice reads all of d, which is most of a sparse text's work.
  const int slices =
      std::clamp<int64_t>(threads / std::max<int64_t>(1, runs * call.deep_branches), 1, panels);
  // Branch by branch, so that its weights stay in cache; the cheap ones last, to fill the gaps.
  parallel_for(call.branches * runs * slices, threads, [&](int64_t index) {
    const int slice = index % slices;
    const int64_t run = index / slices % runs;
    const ConvTask task = {call.branches - 1 - int(index / slices / runs), cuts[run], cuts[run + 1],
                           slice * panels / slices * kPanelColumns,
                           std::min(call.channels, (slice + 1) * panels / slices * kPanelColumns)};
    if (task.branch < call.branches - call.deep_branches) return plain_branch<P>(call, task);
    DeepBranch<P>(call, task).run();
  });
}

// conv, backward. Under the max only one position t of each text and channel c has a gradient g:
//
//   plain branch:  dd[t][c] = g
//   deep branch:   dd[t + k] += g G_k[c],    dG_k[c] += g d[t + k],    for k = 0 and 1
//
// so the second convolution costs four rows for each channel, however long the text. d is read
// from the table again.

// The channels that have a gradient, in order of the position that won them. A position's sum over
// them can then stay in registers.
class ChannelsByWinner {
 public:
  ChannelsByWinner(const float* g, const int32_t* winners, int channels, int64_t length) {
    static thread_local Buffer<int32_t> memory;
    order_ = memory.reserve(2 * channels + length + 4);
    int32_t* const live = order_ + channels;
    starts_ = live + channels;
    int count = 0;
    for (int c = 0; c < channels; ++c) {  // Without a branch, which nothing could predict.
      live[count] = c;
      count += load_as<uint32_t>(g + c) << 1 != 0;
    }
    std::fill_n(starts_, length + 4, 0);
    for (int i = 0; i < count; ++i) ++starts_[winners[live[i]] + 3];
    std::partial_sum(starts_, starts_ + length + 4, starts_);
    for (int i = 0; i < count; ++i) order_[starts_[winners[live[i]] + 2]++] = live[i];
  }

  // For positions from -1 to length + 1.
  const int32_t* first(int64_t position) const { return order_ + starts_[position + 1]; }

 private:
  int32_t *order_, *starts_;
};

template <class P>
class ConvBackward {
  using Item = typename P::TableItem;

 public:
  ConvBackward(const ConvCall& call, const ConvGradients& gradients)
      : call_(call),
        gradients_(gradients),
        channels_(call.channels),
        plain_(call.branches - call.deep_branches),
        positions_(call.texts.tokens() + call.texts.count) {
    static thread_local Buffer<Item> maps, map_gradients;
    if (gradients.attribution) return;
    maps_ = maps.reserve(call.deep_branches * positions_ * channels_);
    map_gradients_ = map_gradients.reserve(call.branches * positions_ * channels_);
  }

  void run(int threads) const {
    const int64_t texts = call_.texts.count;
    parallel_for(call_.branches * texts, threads, [&](int64_t task) {
      const int branch = call_.branches - 1 - task / texts;
      gradients_.attribution ? to_tokens(branch, task % texts) : to_maps(branch, task % texts);
    });
    if (gradients_.attribution) return;
    const int slices = slices_for(call_.deep_branches, threads, channels_);
    parallel_for(call_.deep_branches * slices, threads, [&](int task) {
      const int slice = task % slices;
      to_second_weight(task / slices, slice * channels_ / slices, (slice + 1) * channels_ / slices);
    });
    taps_to_table<P>(call_, gradients_, threads, [this](int branch, int64_t text, int64_t token) {
      return map_gradients_ + at(branch, text, token);
    });
  }

 private:
  // Each text has one position more than it has tokens: the second convolution reads it.
  int64_t at(int branch, int64_t text, int64_t token) const {
    return (branch * positions_ + token + text) * channels_;
  }

  void to_maps(int branch, int64_t text) const {
    const int channels = channels_, deep = branch - plain_;
    float* bias = gradients_.first_bias + (text * call_.branches + branch) * channels;
    std::fill_n(bias, channels, 0.0f);
    each_position(branch, text, [&](int64_t token, const float* d, const float* dd) {
      Item* out = map_gradients_ + at(branch, text, token);
      for (int c = 0; c < channels; c += kLanes) {
        if (d) store(maps_ + at(deep, text, token) + c, load(d + c));
        store(out + c, load(dd + c));
        store(bias + c, load(bias + c) + load(dd + c));
      }
    });
  }

  void to_tokens(int branch, int64_t text) const {
    const FirstConv<P> first(call_, branch);
    float* attribution = gradients_.attribution + branch * call_.texts.tokens();
    each_position(branch, text, [&](int64_t token, const float*, const float* dd) {
      attribute_taps(first, token, call_.texts.offsets[text + 1], dd, attribution);
    });
  }

  // Calls use(token, d, dd), with dd behind the ReLU. Only a deep branch needs d, and has it.
  template <class Use>
  void each_position(int branch, int64_t text, const Use& use) const {
    static thread_local Buffer<float> scratch;
    const int channels = channels_, deep = branch - plain_;
    const int64_t start = call_.texts.offsets[text], length = call_.texts.length(text);
    const int64_t pooled_at = (text * call_.branches + branch) * channels;
    const float* g = gradients_.pooled + pooled_at;
    const int32_t* winners = call_.winners + pooled_at;
    float *const d = scratch.reserve(2 * channels), *const dd = d + channels;
    const FirstConv<P> first(call_, branch);
    for (int32_t t = 0; t < length && deep < 0; ++t) {
      if (const int64_t ahead = start + t + first.window + 3;
          gradients_.attribution && ahead < first.tokens)
        prefetch(first.taps + first.rows[ahead] * first.stride,
                 first.window * channels * sizeof(Item));
      for (int c = 0; c < channels; c += kLanes)
        store(dd + c, load_as<Ints>(winners + c) == t ? load(g + c) : Floats{});
      use(start + t, nullptr, dd);
    }
    if (deep < 0 || length == 0) return;

    const ChannelsByWinner won(g, winners, channels, length);
    const float* taps = gradients_.second_weight + int64_t(2 * deep) * channels * channels;
    for (int64_t t = 0; t <= length; ++t) {
      first.write(start + t, start + length, d);
      with_row_sums<float>(0, channels, [&](int column, auto sum) FASTCBM_INLINE_LAMBDA {
        for (int64_t k = 0; k < 2; ++k) {
          for (const int32_t* c = won.first(t - k); c != won.first(t - k + 1); ++c)
            sum.add(taps + (k * channels + *c) * channels + column, g[*c]);
        }
        sum.each(column, [=](int c, Floats x) FASTCBM_INLINE_LAMBDA {
          store(dd + c, load(d + c) > 0 ? x : Floats{});
        });
      });
      use(start + t, d, dd);
    }
  }

  void to_second_weight(int deep, int first_channel, int last_channel) const {
    constexpr int64_t kTexts = 16;  // Their maps stay in cache from channel to channel.
    const int64_t channels = channels_, tap = channels * channels, texts = call_.texts.count;
    float* weight = gradients_.second_weight_gradient + 2 * deep * tap;
    for (int k = 0; k < 2; ++k)
      std::fill(weight + k * tap + first_channel * channels,
                weight + k * tap + last_channel * channels, 0.0f);
    for (int64_t first_text = 0; first_text < texts; first_text += kTexts) {
      for (int c = first_channel; c < last_channel; ++c) {
        const Item* maps[kTexts];
        float factors[kTexts];
        int count = 0;
        for (int64_t text = first_text; text < std::min(texts, first_text + kTexts); ++text) {
          const int64_t place = (text * call_.branches + plain_ + deep) * channels + c;
          maps[count] = maps_ + at(deep, text, call_.texts.offsets[text] + call_.winners[place]);
          factors[count] = gradients_.pooled[place];
          count += factors[count] != 0 && call_.texts.length(text) > 0;
        }
        for (int k = 0; k < 2 && count > 0; ++k) {
          float* to = weight + k * tap + c * channels;
          with_row_sums<Item>(0, channels, [&](int column, auto sum) FASTCBM_INLINE_LAMBDA {
            for (int i = 0; i < count; ++i) sum.add(maps[i] + k * channels + column, factors[i]);
            sum.each(column, [=](int i, Floats x)
                                 FASTCBM_INLINE_LAMBDA { store(to + i, load(to + i) + x); });
          });
        }
      }
    }
  }

  const ConvCall& call_;
  const ConvGradients& gradients_;
  const int channels_, plain_;
  const int64_t positions_;
  Item *maps_ = nullptr,
       *map_gradients_ = nullptr;  // [branch][position][channel]; only deep branches have maps
};

template <class P>
void conv_backward(const ConvCall& call, const ConvGradients& gradients, int threads) {
  ConvBackward<P>(call, gradients).run(threads);
}

// conv_attention: the front of CNN-SVM. With d the one plain branch of conv.h, and q the query,
//
//   h[i] = max(d[2i], d[2i + 1]),    a = softmax over i of q . h[i],    pooled = sum of a[i] h[i]
//
// The softmax is kept running, so a text is read once and only one h exists at a time. Backward,
// with g the gradient of pooled, reads h from the table again:
//
//   ds[i] = a[i] g . (h[i] - pooled),    dh[i] = a[i] g + ds[i] q,    dq = sum of ds[i] h[i]

FASTCBM_INLINE float dot(const float* a, const float* b, int count) {
  Floats sum = {};
  for (int c = 0; c < count; c += kLanes) sum = fma(load(a + c), load(b + c), sum);
  return spread_sum(sum)[0];
}

// Calls use(token, d[token], h, score) for each pair of a text's tokens.
template <class P, class Use>
void each_pooled_pair(const ConvAttentionCall& call, int64_t text, const Use& use) {
  static thread_local Buffer<float> scratch;
  const int channels = call.conv.channels;
  float *const d = scratch.reserve(2 * channels), *const h = d + channels;
  const FirstConv<P> first(call.conv, 0);
  const Texts texts = call.conv.texts;
  const int64_t end = texts.offsets[text + 1];
  for (int64_t token = texts.offsets[text]; token < end; token += 2) {
    first.write(token, end, d);
    if (token + 1 < end) {
      first.each(token + 1, end, 0, channels,
                 [=](int c, Floats next) { store(h + c, max(load(d + c), next)); });
    } else {
      std::copy_n(d, channels, h);
    }
    use(token, d, h, dot(call.query, h, channels));
  }
}

template <class P>
void conv_attention(const ConvAttentionCall& call, int threads) {
  const int channels = call.conv.channels;
  parallel_for(call.conv.texts.count, threads, [&](int64_t text) {
    float* const pooled = call.conv.pooled + text * channels;
    std::fill_n(pooled, channels, 0.0f);
    float highest = -kInfinity, total = 0;
    each_pooled_pair<P>(call, text, [&](int64_t, const float*, const float* h, float score) {
      const float lower = std::exp(-std::abs(score - highest));
      const float kept = score > highest ? lower : 1, share = score > highest ? 1 : lower;
      highest = std::max(highest, score);
      total = total * kept + share;
      for (int c = 0; c < channels; c += kLanes)
        store(pooled + c, fma(load(h + c), splat(share), load(pooled + c) * kept));
    });
    if (total == 0) total = 1, highest = 0;
    for (int c = 0; c < channels; c += kLanes) store(pooled + c, load(pooled + c) / total);
    call.log_sums[text] = highest + std::log(total);
  });
}

template <class P>
void conv_attention_backward(const ConvAttentionCall& call, const ConvGradients& gradients,
                             int threads) {
  using Item = typename P::TableItem;
  static thread_local Buffer<Item> buffer;
  const FirstConv<P> first(call.conv, 0);
  const Texts texts = call.conv.texts;
  const int channels = call.conv.channels;
  Item* const maps = gradients.attribution ? nullptr : buffer.reserve(texts.tokens() * channels);
  parallel_for(texts.count, threads, [&](int64_t text) {
    const float* const g = gradients.pooled + text * channels;
    float *const bias = gradients.first_bias + text * channels, *const query = gradients.query +
                                                                               text * channels;
    std::fill_n(bias, channels, 0.0f);
    std::fill_n(query, channels, 0.0f);
    static thread_local Buffer<float> scratch;
    float* const dd = scratch.reserve(2 * channels);
    const int64_t end = texts.offsets[text + 1];
    const float mean = dot(g, call.conv.pooled + text * channels, channels);
    each_pooled_pair<P>(call, text, [&](int64_t token, const float* d, const float* h, float s) {
      const float a = std::exp(s - call.log_sums[text]), ds = a * (dot(g, h, channels) - mean);

      for (int c = 0; c < channels; c += kLanes) {
        const Floats peak = load(h + c);
        const Floats dh =
            peak > 0 ? fma(load(g + c), splat(a), load(call.query + c) * ds) : Floats{};
        const Floats to_first = load(d + c) == peak ? dh : Floats{};
        store(dd + c, to_first);
        store(dd + channels + c, dh - to_first);
        store(bias + c, load(bias + c) + dh);
        store(query + c, fma(peak, splat(ds), load(query + c)));
      }
      for (int64_t t = token; t < std::min(token + 2, end); ++t) {
        const float* d_token = dd + (t - token) * channels;
        if (!maps) attribute_taps(first, t, end, d_token, gradients.attribution);
        for (int c = 0; maps && c < channels; c += kLanes)
          store(maps + t * channels + c, load(d_token + c));
      }
    });
  });
  if (gradients.attribution) return;
  taps_to_table<P>(call.conv, gradients, threads,
                   [=](int, int64_t, int64_t token) { return maps + token * channels; });
}

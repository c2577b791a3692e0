// From the gradient dd of the first convolution, behind its ReLU, to the table: dd[t] is the
// gradient of tap k in the row of token t + k. `dd_of(branch, text, token)` says where it lies.

template <class P, class MapOf>
void taps_to_table(const ConvCall& call, const ConvGradients& gradients, int threads,
                   const MapOf& dd_of) {
  using Item = typename P::TableItem;
  const int channels = call.channels;
  const TokensByRow tokens(call.table.rows, call.texts, gradients.table_rows);
  const int64_t stride = std::accumulate(call.windows, call.windows + call.branches, 0) * channels;
  tokens.each_row(threads, [&](int64_t row) {
    Item* tap = static_cast<Item*>(gradients.table) + row * stride;
    for (int branch = 0; branch < call.branches; ++branch) {
      for (int k = 0; k < call.windows[branch]; ++k, tap += channels) {
        tokens.sum_into(tap, row, channels, [&](TokensByRow::Use use) {
          const bool inside = use.token - k >= call.texts.offsets[use.text];
          return inside ? dd_of(branch, use.text, use.token - k) : nullptr;
        });
      }
    }
  });
}

// Adds each tap that d[token] read, times its gradient, to the attribution of the tap's token.
template <class P>
FASTCBM_INLINE void attribute_taps(const FirstConv<P>& first, int64_t token, int64_t end,
                                   const float* dd, float* attribution) {
  for (int k = 0; k < first.window && token + k < end; ++k) {
    const auto* tap = first.taps + first.rows[token + k] * first.stride + k * first.channels;
    Floats even = {}, odd = {};
    for (int c = 0; c < first.channels; c += kLanes) {
      even = fma(load(tap + c), load(dd + c), even);
      std::swap(even, odd);
    }
    attribution[token + k] += spread_sum(even + odd)[0];
  }
}

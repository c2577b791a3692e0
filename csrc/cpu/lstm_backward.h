// lstm, backward. The forward pass saved six factors for each unit, so that a step back needs no
// activation function. With i, f, g, o the gates after theirs, and primes for the later step:
//
//   dh = dx + U' dgates'                  dc = dh * o (1 - tanh² c) + dc' f'
//   di = dc * g i (1 - i)                 df = dc * c_before f (1 - f)
//   dg = dc * i (1 - g²)                  do = dh * tanh(c) o (1 - o)
//
// Then dU is one product over all tokens, and the table's gradient is dgates summed by row. The
// products with U' and for dU are in the precision G, which is P or int8.

template <class P, class G>
void lstm_direction_backward(const LstmCall& call, const float* dx, const Matrix& weight,
                             int direction, const int64_t* group, int texts,
                             typename P::Item* all_gates) {
  using Item = typename P::Item;
  static thread_local Buffer<typename G::Item> gate_scratch;
  static thread_local Buffer<float> cell_scratch;
  const int hidden = call.hidden, stride = kGates * hidden + kLanes * kItemsPerWord<G>;
  auto* const later = gate_scratch.reserve(texts * stride);
  float steps[kLstmTexts];
  float* const carried = cell_scratch.reserve(texts * hidden);
  std::fill_n(carried, texts * hidden, 0.0f);

  int active = 0;
  for (int64_t step = call.texts.length(group[0]) - 1; step >= 0; --step) {
    const int continuing = active;
    while (active < texts && call.texts.length(group[active]) > step) ++active;
    int64_t tokens[kLstmTexts];
    for (int row = 0; row < active; ++row)
      tokens[row] = token_at(call.texts, group[row], direction, step);
    const auto factors_of = [&](int row, int unit) {
      return static_cast<const Item*>(call.factors) +
             kLstmFactors * ((2 * tokens[row] + direction) * hidden + unit);
    };
    const auto gates_of = [&](int row) {
      return all_gates + (2 * tokens[row] + direction) * kGates * hidden;
    };

    for (int first = 0; first < hidden; first += kPanelColumns) {
      const Panel panel = panel_at(weight, first);
      alignas(64) float sums[kLstmTexts][kPanelColumns];
      for (int row = 0, count; row < continuing; row += count) {
        count = next_tile_rows(continuing - row);
        for (int r = row; r < row + count; ++r) {
          prefetch(factors_of(r, first), kLstmFactors * kPanelColumns * sizeof(Item));
          prefetch(dx + tokens[r] * hidden + first, kPanelColumns * sizeof(float));
          for (int gate = 0; gate < kGates; ++gate)
            prefetch(gates_of(r) + gate * hidden + first, kPanelColumns * sizeof(Item));
        }
        multiply<G>(later + row * stride, stride, count, panel, sums[row]);
      }
      for (int row = 0; row < active; ++row) {
        for (int v = 0; v < panel.vectors; ++v) {
          const int unit = first + v * kLanes;
          const Item* factors = factors_of(row, unit);
          Floats dh = load(dx + tokens[row] * hidden + unit);
          if (row < continuing) {
            const Floats sum = load(sums[row] + v * kLanes);
            dh += G::kQuantised ? sum * load(weight.scales.data() + unit) * steps[row] : sum;
          }
          float* cell = carried + row * hidden + unit;
          const Floats dc = fma(dh, load(factors + kToCell * kLanes), load(cell));
          store(cell, fma(-dc, load(factors + kForgotten * kLanes), dc));
          FASTCBM_UNROLL
          for (int gate = 0; gate < kGates; ++gate) {
            store(gates_of(row) + gate * hidden + unit,
                  (gate == kToOutput ? dh : dc) * load(factors + gate * kLanes));
          }
        }
      }
    }
    encode_activations<G>(later, stride, steps, active, kGates * hidden, gates_of);
  }
}

template <class P, class G = P>
void lstm_backward(const LstmCall& call, const LstmGradients& gradients, int threads) {
  if (gradients.int8_products && !G::kQuantised)
    return lstm_backward<P, Int8>(call, gradients, threads);
  using Item = typename P::Item;
  static thread_local Buffer<Item> scratch;
  static thread_local Matrix packed[2];
  Matrix* const matrices = packed;  // This thread's, for the others to use.
  const int64_t hidden = call.hidden, width = kGates * hidden, count = call.texts.tokens();
  Item* const gates = scratch.reserve(count * 2 * width);  // [token][direction][gate][unit]

  parallel_for(2, threads, [&](int direction) {
    pack_down<G>(matrices[direction], gradients.recurrent_weight + direction * width * hidden,
                 hidden, hidden, width, 1);
  });
  const LstmGroups groups(call.texts, threads);
  parallel_for(2 * groups.count(), threads, [&](int64_t task) {
    const int64_t first = groups.cuts[task / 2], texts = groups.cuts[task / 2 + 1] - first;
    lstm_direction_backward<P, G>(call, gradients.x, matrices[task % 2], task % 2,
                                  &groups.order[first], texts, gates);
  });

  for (int direction = 0; direction < 2; ++direction) {
    float* out = gradients.recurrent_weight_gradient + direction * width * hidden;
    if (count == 0) std::fill_n(out, width * hidden, 0.0f);
    pack_down<G>(matrices[0], static_cast<const Item*>(call.previous) + direction * hidden,
                 2 * hidden, hidden, count, threads);
    linear<G>({.weight = matrices,
               .x = strided(gates + direction * width, 1, 2 * width),
               .count = width,
               .width = count,
               .out = out,
               .out_stride = hidden},
              threads);
  }

  const TokensByRow tokens(call.table.rows, call.texts, gradients.table_rows);
  tokens.each_row(threads, [&](int64_t row) {
    tokens.sum_into(static_cast<Item*>(gradients.table) + row * 2 * width, row, 2 * width,
                    [&](TokensByRow::Use use) { return gates + use.token * 2 * width; });
  });
}

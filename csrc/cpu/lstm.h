// lstm: in each direction, with the input's share of the gates read from the table,
//
//   i, f, g, o = table[t] + U h;    c = σ(f) c + σ(i) tanh(g);    h = σ(o) tanh(c)
//
// and x[t] is the sum of the two directions' h. A task steps a group of texts of similar length
// through one direction. A panel of U holds the four gates of one vector of units, so that each
// tile's epilogue finishes those units.

constexpr int kGates = 4;
constexpr int kLstmTexts = 4 * kTileRows;
static_assert(kGates == kTileVectors);

template <class P>
Matrices pack_lstm(const float* recurrent_weight, int hidden, int threads) {
  return pack<P>(2, kGates * hidden, hidden, threads, [&](int direction, int column) {
    const int gate = column / kLanes % kGates,
              unit = column / kPanelColumns * kLanes + column % kLanes;
    return recurrent_weight + (int64_t(direction * kGates + gate) * hidden + unit) * hidden;
  });
}

// Texts, longest first, in groups of about equal work.
struct LstmGroups {
  std::vector<int64_t> order;
  std::vector<int64_t> cuts = {0};

  LstmGroups(Texts texts, int threads) : order(texts.longest_first()) {
    const int64_t share = ceil_div(texts.tokens(), ceil_div(threads, 2));
    for (int64_t done = 1, tokens = 0; done <= texts.count; ++done) {
      tokens += texts.length(order[done - 1]);
      if (tokens >= share || done - cuts.back() == kLstmTexts || done == texts.count) {
        cuts.push_back(done);
        tokens = 0;
      }
    }
  }
  int64_t count() const { return cuts.size() - 1; }
};

// The token that a text meets at a step. Steps past its end stay on its last.
FASTCBM_INLINE int64_t token_at(Texts texts, int64_t text, int direction, int64_t step) {
  step = std::min(step, texts.length(text) - 1);
  return direction ? texts.offsets[text + 1] - 1 - step : texts.offsets[text] + step;
}

// How the loss's gradient passes through one step: see lstm_backward.h.
enum LstmFactor { kToInput, kToForget, kToCandidate, kToOutput, kToCell, kForgotten };

template <class P, bool Saving>
void lstm_direction(const LstmCall& call, int direction, const int64_t* group, int active,
                    float* out, bool adding) {
  using TableItem = typename P::TableItem;
  static thread_local Buffer<typename P::Item> states;
  static thread_local Buffer<float> cells;
  const int hidden = call.hidden, panels = hidden / kLanes;
  const Matrix& weight = call.recurrent_weight[direction];
  const Table table = call.table;
  const auto* inputs = static_cast<const TableItem*>(table.data) + direction * kGates * hidden;
  auto* h = states.reserve(2 * active * hidden);
  auto* next_h = h + active * hidden;
  float* const c = cells.reserve(active * hidden);
  std::fill_n(c, active * hidden, 0.0f);

  for (int64_t step = 0;; ++step, std::swap(h, next_h)) {
    while (active > 0 && call.texts.length(group[active - 1]) <= step) --active;
    if (active == 0) break;
    const TableItem *input[kLstmTexts], *next_input[kLstmTexts];
    float* output[kLstmTexts];
    TableItem *factors[kLstmTexts], *met_next[kLstmTexts];
    for (int row = 0; row < active; ++row) {
      const int64_t token = token_at(call.texts, group[row], direction, step);
      input[row] = inputs + table.rows[token] * table.stride;
      next_input[row] =
          inputs + table.rows[token_at(call.texts, group[row], direction, step + 1)] * table.stride;
      output[row] = out + token * hidden;
      if constexpr (Saving) {
        const int64_t at = (2 * token + direction) * hidden;
        factors[row] = static_cast<TableItem*>(call.factors) + kLstmFactors * at;
        auto* const previous = static_cast<TableItem*>(call.previous) + at;
        if (step == 0) std::fill_n(previous, hidden, 0);
        const bool goes_on = step + 1 < call.texts.length(group[row]);
        met_next[row] = goes_on ? previous + (direction ? -2 : 2) * hidden : nullptr;
      }
    }

    for (int turn = 0; turn < panels; ++turn) {
      // Back and forth, so that a step starts on the weights that the nearest cache still holds.
      const int index = step % 2 ? panels - 1 - turn : turn, unit = index * kLanes;
      const Panel panel = panel_at(weight, index * kPanelColumns);
      alignas(64) float sums[kLstmTexts][kPanelColumns];
      for (int row = 0, count; row < active; row += count) {
        count = next_tile_rows(active - row);
        for (int r = row; r < row + count; ++r) {
          prefetch(next_input[r] + turn * kPanelColumns, kPanelColumns * sizeof(TableItem));
          __builtin_prefetch(output[r] + unit, 1);
          if (Saving)
            prefetch(factors[r] + kLstmFactors * unit, kLstmFactors * kLanes * sizeof(TableItem));
          for (int gate = 0; gate < kGates; ++gate)
            __builtin_prefetch(input[r] + gate * hidden + unit);
        }
        if (step > 0) multiply<P>(h + row * hidden, hidden, count, panel, sums[row]);
      }
      if (step == 0) std::fill_n(sums[0], active * kPanelColumns, 0.0f);

      Floats scales[kGates];
      for (int gate = 0; gate < kGates; ++gate) {
        scales[gate] =
            load(weight.scales.data() + index * kPanelColumns + gate * kLanes) * (1 / kLargestCode);
      }
      // Two passes: one chain from the gates to h is too long for the CPU to overlap with the next.
      for (int row = 0; row < active; ++row) {
        Floats gates[kGates];
        FASTCBM_UNROLL
        for (int gate = 0; gate < kGates; ++gate) {
          const Floats sum = load(sums[row] + gate * kLanes),
                       given = load(input[row] + gate * hidden + unit);
          const Floats total = P::kQuantised ? fma(sum, scales[gate], given) : sum + given;
          gates[gate] = gate == 2 ? tanh<P::kExact>(total) : sigmoid<P::kExact>(total);
        }
        float* cell = c + row * hidden + unit;
        const Floats added = gates[0] * gates[2], old = load(cell);
        store(cell, fma(gates[1], old, added));
        if constexpr (Saving) {
          TableItem* saved = factors[row] + kLstmFactors * unit;
          store(saved + kToInput * kLanes, fma(-added, gates[0], added));
          store(saved + kToForget * kLanes, old * gates[1] * (1.0f - gates[1]));
          store(saved + kToCandidate * kLanes, fma(-added, gates[2], gates[0]));
          store(saved + kForgotten * kLanes, 1.0f - gates[1]);  // bf16 has more digits near 0
        }
        store(sums[row], gates[3]);
      }
      for (int row = 0; row < active; ++row) {
        const Floats gate = load(sums[row]),
                     squashed = tanh<P::kExact>(load(c + row * hidden + unit));
        const Floats state = gate * squashed;
        if constexpr (Saving) {
          TableItem* saved = factors[row] + kLstmFactors * unit;
          store(saved + kToOutput * kLanes, fma(-state, gate, state));
          store(saved + kToCell * kLanes, fma(-state, squashed, gate));
          if (met_next[row]) store(met_next[row] + unit, state);
        }
        store(output[row] + unit, adding ? load(output[row] + unit) + state : state);
        encode<P>(next_h + row * hidden + unit, state, kLargestCode, kSignedZero);
      }
    }
  }
}

template <class P>
void lstm(const LstmCall& call, int threads) {
  const LstmGroups groups(call.texts, threads);
  const auto run = [&](int64_t task, float* out, bool adding) {
    const int64_t first = groups.cuts[task / 2], count = groups.cuts[task / 2 + 1] - first;
    const auto direction = call.factors ? lstm_direction<P, true> : lstm_direction<P, false>;
    direction(call, task % 2, &groups.order[first], count, out, adding);
  };
  if (threads == 1) {
    for (int64_t task = 0; task < 2 * groups.count(); ++task) run(task, call.x, task % 2);
    return;
  }

  // The two directions run at once, so they cannot add into one place.
  static thread_local Buffer<float> scratch;
  const int64_t size = call.texts.tokens() * call.hidden;
  float* const backward = scratch.reserve(size);
  parallel_for(2 * groups.count(), threads,
               [&](int64_t task) { run(task, task % 2 ? backward : call.x, false); });
  constexpr int64_t kBlock = 1 << 15;
  parallel_for(ceil_div(size, kBlock), threads, [&](int64_t block) {
    const int64_t end = std::min(size, (block + 1) * kBlock);
    for (int64_t i = block * kBlock; i < end; i += kLanes)
      store(call.x + i, load(call.x + i) + load(backward + i));
  });
}

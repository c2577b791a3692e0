// The gradient of a table row is the sum over the tokens that read it. Gathering them by row, in
// the order of the text, needs no atomics and gives the same bits on any number of threads.

class TokensByRow {
 public:
  struct Use {
    int64_t token;
    int64_t text;
  };

  TokensByRow(const int32_t* rows, Texts texts, int64_t table_rows)
      : starts_(table_rows + 2), uses_(texts.tokens()) {
    for (int64_t token = 0; token < texts.tokens(); ++token) ++starts_[rows[token] + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t text = 0; text < texts.count; ++text) {
      for (int64_t token = texts.offsets[text]; token < texts.offsets[text + 1]; ++token) {
        uses_[starts_[rows[token] + 1]++] = {token, text};
      }
    }
  }

  // Writes `width` values of each row: the sum of source_of(use), where that is not null.
  template <class Item, class SourceOf>
  void sum_into(Item* table, int64_t stride, int64_t first_row, int64_t last_row, int width,
                const SourceOf& source_of) const {
    constexpr int kBlock = 8;
    for (int64_t row = first_row; row < last_row; ++row) {
      int at = 0;
      for (; at + kBlock * kLanes <= width; at += kBlock * kLanes)
        sum<kBlock>(table + row * stride, row, at, source_of);
      for (; at < width; at += kLanes) sum<1>(table + row * stride, row, at, source_of);
    }
  }

  // Calls task(first row, last row) over the whole table.
  template <class Task>
  void each_block(int threads, const Task& task) const {
    constexpr int64_t kRows = 16;
    const int64_t rows = starts_.size() - 2;
    parallel_for(ceil_div(rows, kRows), threads,
                 [&](int64_t block) { task(block * kRows, std::min(rows, (block + 1) * kRows)); });
  }

 private:
  template <int Vectors, class Item, class SourceOf>
  FASTCBM_INLINE void sum(Item* out, int64_t row, int at, const SourceOf& source_of) const {
    Floats sums[Vectors] = {};
    for (int64_t use = starts_[row]; use < starts_[row + 1]; ++use) {
      const Item* source = source_of(uses_[use]);
      if (!source) continue;
      FASTCBM_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] += load(source + at + v * kLanes);
    }
    FASTCBM_UNROLL
    for (int v = 0; v < Vectors; ++v) store(out + at + v * kLanes, sums[v]);
  }

  std::vector<int64_t> starts_;
  std::vector<Use> uses_;
};

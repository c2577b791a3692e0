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

  // Writes `width` values of one row: the sum of source_of(use), where that is not null.
  template <class Item, class SourceOf>
  FASTCBM_INLINE void sum_into(Item* out, int64_t row, int width, const SourceOf& source_of) const {
    constexpr int64_t kAhead = 2;
    const int64_t last_use = std::ssize(uses_) - 1;
    with_row_sums<Item>(0, width, [&](int first, auto sum) FASTCBM_INLINE_LAMBDA {
      for (int64_t use = starts_[row]; use < starts_[row + 1]; ++use) {
        if (const Item* ahead = source_of(uses_[std::min(use + kAhead, last_use)]))
          sum.prefetch(ahead + first);
        if (const Item* source = source_of(uses_[use])) sum.add(source + first);
      }
      sum.each(first, [=](int column, Floats x) FASTCBM_INLINE_LAMBDA { store(out + column, x); });
    });
  }

  // Calls task(row) for each row of the table.
  template <class Task>
  void each_row(int threads, const Task& task) const {
    constexpr int64_t kRows = 16;
    const int64_t rows = starts_.size() - 2;
    parallel_for(ceil_div(rows, kRows), threads, [&](int64_t block) {
      for (int64_t row = block * kRows; row < std::min(rows, (block + 1) * kRows); ++row) task(row);
    });
  }

 private:
  std::vector<int64_t> starts_;
  std::vector<Use> uses_;
};

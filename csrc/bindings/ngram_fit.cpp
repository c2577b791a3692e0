#include "bindings/sparse_views.h"
#include "sparse/many_classes.h"
#include "sparse/one_vs_rest.h"
#include "sparse/terms.h"

namespace fastcbm {
namespace {

using sparse::kBlock;

constexpr size_t kRowsAhead = 4;

// Lists of numbers, end to end. Each is checked as it is read: they may be a mapped file, too
// large to read for each call.
class Lists {
 public:
  Lists(const py::array& items, const py::array& offsets)
      : items_(input<int32_t>(items, "items", {kAny}), items.size()),
        offsets_(input<int64_t>(offsets, "offsets", {kAny})),
        size_(offsets.size() - 1) {}

  int64_t size() const { return size_; }

  std::span<const int32_t> operator[](int64_t row) const {
    require(row >= 0 && row < size_ && 0 <= offsets_[row] && offsets_[row] <= offsets_[row + 1] &&
                size_t(offsets_[row + 1]) <= items_.size(),
            "rows", "must be texts of the batch");
    return items_.subspan(offsets_[row], offsets_[row + 1] - offsets_[row]);
  }

  // A row is found in two loads, the second of which needs the first.
  void prefetch_offset(int64_t row) const { __builtin_prefetch(offsets_ + row); }
  void prefetch_items(int64_t row) const { __builtin_prefetch((*this)[row].data()); }

  // Reads a row as terms, and prefetches what each has in `by_feature`.
  template <class Item>
  std::span<const uint32_t> terms(int64_t row, const Item* by_feature, int64_t features) const {
    const auto items = (*this)[row];
    const std::span found(reinterpret_cast<const uint32_t*>(items.data()), items.size());
    for (const uint32_t term : found) {
      require(sparse::feature_of(term) < features, "terms", "must name features");
      __builtin_prefetch(by_feature + sparse::feature_of(term));
    }
    return found;
  }

 private:
  std::span<const int32_t> items_;
  const int64_t* offsets_;
  int64_t size_;
};

// Visits `rows` in order. `coefficients` has a row for each feature, and a last for the bias.
float descend(const py::array& terms, const py::array& offsets, const py::array& rows,
              const py::array& targets, const py::array& weights, py::array duals,
              py::array coefficients, float cost, sparse::Loss loss) {
  const Lists texts(terms, offsets);
  const std::span order(input<int64_t>(rows, "rows", {kAny}), rows.size());
  const float* target = input<float>(targets, "targets", {texts.size(), kBlock});
  const float* weight = input<float>(weights, "weights", {texts.size(), kBlock});
  float* dual = output<float>(duals, "duals", {texts.size(), kBlock});
  auto* features = reinterpret_cast<sparse::Coefficients*>(
      output<float>(coefficients, "coefficients", {kAny, 2, kBlock}));
  const int64_t last = coefficients.shape(0) - 1;
  require(last >= 0, "coefficients", "must have a row for the bias");

  py::gil_scoped_release unlocked;
  float violation = 0;
  for (size_t at = 0; at < order.size(); ++at) {
    // The rows are shuffled, so a short text would spend most of its time waiting for memory.
    const auto ahead = [&](size_t rows) { return order[std::min(at + rows, order.size() - 1)]; };
    texts.prefetch_offset(ahead(2 * kRowsAhead));
    texts.prefetch_items(ahead(kRowsAhead));
    for (const float* by_row : {target, weight, static_cast<const float*>(dual)})
      __builtin_prefetch(by_row + ahead(kRowsAhead) * kBlock);
    const int64_t row = order[at];
    const auto row_terms = texts.terms(row, features, last);
    violation = std::max(
        violation, sparse::descend(row_terms, target + row * kBlock, weight + row * kBlock, cost,
                                   loss, dual + row * kBlock, features, features[last]));
  }
  return violation;
}

// Checks a sparse model once, and then trains it on any number of rows.
class SparseTrainer {
 public:
  SparseTrainer(const py::array& starts, const py::array& outputs, py::array weights,
                const py::array& bias, const py::array& label_weights, bool is_softmax,
                float margin)
      : owners_(py::make_tuple(starts, outputs, weights, bias, label_weights)),
        features_(starts.size() - 1),
        model_{starts_view(starts, features_, outputs.size()),
               rows_view(outputs, bias.size()),
               reinterpret_cast<sparse::AdagradWeight*>(
                   output<float>(weights, "weights", {outputs.size(), 2})),
               {input<float>(bias, "bias", {kAny}), size_t(bias.size())},
               input<float>(label_weights, "label_weights", {bias.size()}),
               is_softmax,
               margin} {}

  void train(const py::array& terms, const py::array& offsets, const py::array& labels,
             const py::array& label_offsets, const py::array& weights, const py::array& rows,
             float rate) {
    const Lists texts(terms, offsets), labels_of(labels, label_offsets);
    const std::span order(input<int64_t>(rows, "rows", {kAny}), rows.size());
    const float* weight = input<float>(weights, "weights", {texts.size()});
    py::gil_scoped_release unlocked;
    sparse::Adagrad adagrad(model_);
    for (const int64_t row : order) {
      const auto row_terms = texts.terms(row, model_.starts, features_);
      for (const int32_t label : labels_of[row])
        require(size_t(label) < model_.bias.size(), "labels", "must name outputs");
      adagrad.step(row_terms, labels_of[row], weight[row], rate);
    }
  }

 private:
  py::tuple owners_;
  int64_t features_;
  sparse::SparseModel model_;
};

}  // namespace

void bind_ngram_fit(py::module_& module) {
  using Array = const py::array&;
  module.attr("NGRAM_BLOCK") = kBlock;
  py::enum_<sparse::Loss>(module, "Loss")
      .value("hinge", sparse::Loss::kHinge)
      .value("logistic", sparse::Loss::kLogistic)
      .value("square", sparse::Loss::kSquare);
  module.def("descend", &descend);
  py::class_<SparseTrainer>(module, "SparseTrainer")
      .def(py::init<Array, Array, py::array, Array, Array, bool, float>())
      .def("train", &SparseTrainer::train);
}

}  // namespace fastcbm

#include "text/ngram.h"

#include "bindings/strings.h"
#include "bindings/views.h"
#include "sparse/linear.h"

namespace fastcbm {
namespace {

using sparse::kBlock;
using text::Ngrams;
using text::NgramTable;
using text::Splitter;
using text::Text;

struct Buffers {
  Ngrams ngrams;
  std::vector<NgramTable::Term> terms;
  std::vector<float> sums, attributions;
};

py::tuple ngram_keys(const Splitter& splitter, const py::sequence& strings, bool revealing,
                     int threads) {
  return Parts(strings).pack<uint64_t, Ngrams>(
      threads, [&](Ngrams& ngrams, size_t, Text text, auto& keys) {
        ngrams.append_keys(splitter, text, revealing, keys);
      });
}

NgramTable checked_table(const py::array& keys, const py::array& idf, const int32_t* starts) {
  const uint64_t* first_key = input<uint64_t>(keys, "keys", {kAny});
  const float* first = input<float>(idf, "idf", {keys.size() + 1});
  require(std::all_of(first, first + idf.size(), [](float x) { return x > 0; }), "idf",
          "must be positive");
  return NgramTable({first_key, size_t(keys.size())}, first, starts);
}

// Gives texts as the packed terms that `descend` takes.
class Vectoriser {
 public:
  Vectoriser(const py::array& keys, const py::array& idf)
      : table_(checked_table(keys, idf, feature_numbers(keys.size()).data())) {}

  py::tuple apply(const Splitter& splitter, const py::sequence& strings, int threads) const {
    return Parts(strings).pack<int32_t, Buffers>(
        threads, [&](Buffers& buffers, size_t, Text text, auto& out) {
          table_.weigh(buffers.ngrams.of(splitter, text), buffers.terms);
          for (const auto& term : buffers.terms)
            out.push_back(sparse::pack(term.first, term.value));
        });
  }

 private:
  static std::vector<int32_t> feature_numbers(int64_t count) {
    require(count <= 1 << sparse::kFeatureBits, "keys", "are too many to train");
    std::vector<int32_t> starts(count + 1);
    std::iota(starts.begin(), starts.end(), 0);
    return starts;
  }

  NgramTable table_;
};

class Scorer {
 public:
  Scorer(const py::array& keys, const py::array& idf, const py::array& starts,
         const py::array& blocks, const py::array& weights, const py::array& bias)
      : table_(checked_table(keys, idf, checked_starts(starts, keys.size(), blocks.size()))),
        owners_(py::make_tuple(blocks, weights)),
        outputs_(bias.size()) {
    const float* first = input<float>(bias, "bias", {kAny});
    bias_.assign(first, first + outputs_);
    bias_.resize(round_up(outputs_, kBlock));
    weights_ = {rows_view(blocks, bias_.size() / kBlock),
                input<uint16_t>(weights, "weights", {blocks.size(), kBlock})};
  }

  // The margins, and the share of each text's words and stems that are known, or -1 if it is empty.
  py::tuple apply(const Splitter& splitter, const py::sequence& strings, int threads) const {
    py::array_t<float> margins({strings.size(), outputs_});
    py::array_t<float> known_shares(strings.size());
    float* const margin = margins.mutable_data();
    float* const known_share = known_shares.mutable_data();
    Parts(strings).each<Buffers>(threads, [&](Buffers& buffers, size_t, size_t index, Text text) {
      const auto features = buffers.ngrams.of(splitter, text);
      const int known = table_.weigh(features, buffers.terms);
      const auto words = std::ranges::count(features, true, &text::Ngrams::Feature::is_word);
      known_share[index] = features.empty() ? -1 : known ? float(known) / words : 0;
      buffers.sums = bias_;
      sparse::prefetch(weights_, buffers.terms);
      sparse::add_margins(weights_, buffers.terms, buffers.sums.data());
      std::copy_n(buffers.sums.data(), outputs_, margin + index * outputs_);
    });
    return py::make_tuple(margins, known_shares);
  }

  // Each word's part in its text's margins, taken along that text's row of `directions`.
  py::tuple weigh_words(const Splitter& splitter, const py::sequence& strings,
                        const py::array& directions, int threads) const {
    const float* rows =
        input<float>(directions, "directions", {int64_t(strings.size()), int64_t(outputs_)});
    const auto append = [&](Buffers& buffers, size_t index, Text text, auto& words) {
      const auto features = buffers.ngrams.with_positions(splitter, text);
      table_.weigh(features, buffers.terms);
      sparse::prefetch(weights_, buffers.terms);
      buffers.sums.resize(bias_.size());
      std::copy_n(rows + index * outputs_, outputs_, buffers.sums.data());
      buffers.attributions.assign(features.size(), 0);
      for (const auto& term : buffers.terms)
        buffers.attributions[term.feature] =
            sparse::along(weights_, term, buffers.sums.data()) / features[term.feature].count;
      buffers.ngrams.attribute_words(buffers.attributions, words);
    };
    return Parts(strings).pack<text::WeightedSpan, Buffers>(threads, append);
  }

 private:
  static const int32_t* checked_starts(const py::array& starts, int64_t keys, int64_t entries) {
    const int32_t* first = input<int32_t>(starts, "starts", {keys + 1});
    require(first[0] == 0 && first[keys] == entries && std::is_sorted(first, first + keys + 1),
            "starts", "must rise from 0 to the number of entries");
    return first;
  }

  NgramTable table_;
  py::tuple owners_;
  size_t outputs_;
  std::vector<float> bias_;
  sparse::Weights weights_;
};

// Visits `rows` in order. `coefficients` has a row for each feature, and a last for the bias.
float descend(const py::array& terms, const py::array& offsets, const py::array& rows,
              const py::array& targets, const py::array& weights, py::array duals,
              py::array coefficients, float cost, sparse::Loss loss) {
  const auto* term = reinterpret_cast<const uint32_t*>(input<int32_t>(terms, "terms", {kAny}));
  const int64_t texts = offsets.size() - 1, term_count = terms.size();
  const int64_t* start = input<int64_t>(offsets, "offsets", {kAny});
  const std::span order(input<int64_t>(rows, "rows", {kAny}), rows.size());
  const float* target = input<float>(targets, "targets", {texts, kBlock});
  const float* weight = input<float>(weights, "weights", {texts, kBlock});
  float* dual = output<float>(duals, "duals", {texts, kBlock});
  auto* features = reinterpret_cast<sparse::Coefficients*>(
      output<float>(coefficients, "coefficients", {kAny, 2, kBlock}));
  const int64_t last = coefficients.shape(0) - 1;
  require(last >= 0, "coefficients", "must have a row for the bias");

  py::gil_scoped_release unlocked;
  float violation = 0;
  for (const int64_t row : order) {
    // Checked text by text: the terms may be a mapped file, too large to read for each call.
    require(row >= 0 && row < texts && 0 <= start[row] && start[row] <= start[row + 1] &&
                start[row + 1] <= term_count,
            "rows", "must be texts of the batch");
    const std::span row_terms(term + start[row], term + start[row + 1]);
    for (const uint32_t item : row_terms) {
      require(sparse::feature_of(item) < last, "terms", "must name features");
      __builtin_prefetch(features + sparse::feature_of(item));
    }
    violation = std::max(
        violation, sparse::descend(row_terms, target + row * kBlock, weight + row * kBlock, cost,
                                   loss, dual + row * kBlock, features, features[last]));
  }
  return violation;
}

}  // namespace

void bind_ngram(py::module_& module) {
  using Array = const py::array&;
  module.attr("NGRAM_BLOCK") = kBlock;
  module.attr("NGRAM_FEATURE_BITS") = sparse::kFeatureBits;
  module.def("ngram_keys", &ngram_keys);
  py::class_<Vectoriser>(module, "NgramVectoriser")
      .def(py::init<Array, Array>())
      .def("apply", &Vectoriser::apply);
  py::class_<Scorer>(module, "NgramScorer")
      .def(py::init<Array, Array, Array, Array, Array, Array>())
      .def("apply", &Scorer::apply)
      .def("weigh_words", &Scorer::weigh_words);
  py::enum_<sparse::Loss>(module, "Loss")
      .value("hinge", sparse::Loss::kHinge)
      .value("logistic", sparse::Loss::kLogistic)
      .value("square", sparse::Loss::kSquare);
  module.def("descend", &descend);
}

}  // namespace fastcbm

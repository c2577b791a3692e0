#include "bindings/sparse_views.h"
#include "bindings/strings.h"
#include "sparse/terms.h"
#include "sparse/weights.h"
#include "text/ngram_table.h"

namespace fastcbm {
namespace {

using text::Ngrams;
using text::NgramTable;
using text::Splitter;
using text::Text;

struct Buffers {
  Ngrams ngrams;
  std::vector<text::Term> terms;
  std::vector<float> sums, attributions;
};

py::tuple ngram_keys(const Splitter& splitter, const py::sequence& strings, Ngrams::Group group,
                     int threads) {
  return Parts(strings).pack<uint64_t, Ngrams>(threads,
                                               [&](Ngrams& ngrams, size_t, Text text, auto& keys) {
                                                 ngrams.append_keys(splitter, text, group, keys);
                                               });
}

NgramTable checked_table(const py::array& keys, const py::array& idf,
                         const std::vector<uint64_t>& entries) {
  const uint64_t* first_key = input<uint64_t>(keys, "keys", {kAny});
  const float* first = input<float>(idf, "idf", {keys.size() + 1});
  require(std::all_of(first, first + idf.size(), [](float x) { return x > 0; }), "idf",
          "must be positive");
  return NgramTable({first_key, size_t(keys.size())}, first, entries.data());
}

// Gives texts as the packed terms that the solvers take.
class Vectoriser {
 public:
  Vectoriser(const py::array& keys, const py::array& idf, bool with_characters)
      : table_(checked_table(keys, idf, counted_from_one(keys.size()))),
        with_characters_(with_characters) {}

  py::tuple apply(const Splitter& splitter, const py::sequence& strings, int threads) const {
    return Parts(strings).pack<int32_t, Buffers>(
        threads, [&](Buffers& buffers, size_t, Text text, auto& out) {
          const auto features = buffers.ngrams.of(splitter, text, with_characters_, table_.lines());
          const float scale = table_.weigh(features, buffers.terms).scale;
          for (const auto& term : buffers.terms)
            if (term.entry) out.push_back(sparse::pack(term.entry - 1, term.value * scale));
        });
  }

 private:
  static std::vector<uint64_t> counted_from_one(int64_t count) {
    require(count <= 1 << sparse::kFeatureBits, "keys", "are too many to train");
    std::vector<uint64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 1);
    return numbers;
  }

  NgramTable table_;
  bool with_characters_;
};

struct Scorer {
  static constexpr int kWidestBlock = 8;

  static Scorer checked(const py::array& keys, const py::array& idf, const py::array& starts,
                        const py::array& blocks, const py::array& weights, const py::array& bias,
                        bool with_characters) {
    const float* first = input<float>(bias, "bias", {kAny});
    const uint16_t* values = input<uint16_t>(weights, "weights", {blocks.size(), kAny});
    const int width = weights.shape(1);
    require(width > 0 && width <= kWidestBlock, "weights", "must have one to eight columns");
    const sparse::StoredWeights stored = {
        {starts_view(starts, keys.size(), blocks.size()), size_t(starts.size())},
        rows_view(blocks, ceil_div(bias.size(), width)),
        values,
        width};
    std::vector<uint64_t> entries;
    sparse::Weights laid_out(stored, bias.size(), entries);
    return {checked_table(keys, idf, entries),
            std::move(laid_out),
            {first, first + bias.size()},
            with_characters};
  }

  // The margins, and the share of each text's words and stems that are known, or -1 if it is empty.
  py::tuple apply(const Splitter& splitter, const py::sequence& strings, int threads) const {
    py::array_t<float> margins({strings.size(), bias.size()});
    py::array_t<float> known_shares(strings.size());
    float* const margin = margins.mutable_data();
    float* const known_share = known_shares.mutable_data();
    Parts(strings).each<Buffers>(threads, [&](Buffers& buffers, size_t, size_t index, Text text) {
      const auto features = buffers.ngrams.of(splitter, text, with_characters, table.lines());
      const auto [scale, words, known] = table.weigh(features, buffers.terms);
      known_share[index] = features.empty() ? -1 : known ? float(known) / words : 0;
      buffers.sums.assign(weights.padded_outputs(), 0);
      weights.add_products(buffers.terms, buffers.sums.data());
      for (size_t c = 0; c < bias.size(); ++c)
        margin[index * bias.size() + c] = bias[c] + scale * buffers.sums[c];
    });
    return py::make_tuple(margins, known_shares);
  }

  // Each word's part in its text's margins, taken along that text's row of `directions`.
  py::tuple weigh_words(const Splitter& splitter, const py::sequence& strings,
                        const py::array& directions, int threads) const {
    const float* rows =
        input<float>(directions, "directions", {int64_t(strings.size()), int64_t(bias.size())});
    const auto append = [&](Buffers& buffers, size_t index, Text text, auto& words) {
      const auto features =
          buffers.ngrams.with_positions(splitter, text, with_characters, table.lines());
      const float scale = table.weigh(features, buffers.terms).scale;
      buffers.sums.resize(weights.padded_outputs());
      std::copy_n(rows + index * bias.size(), bias.size(), buffers.sums.data());
      buffers.attributions.resize(features.size());
      for (size_t f = 0; f < features.size(); ++f)
        buffers.attributions[f] =
            scale * weights.along(buffers.terms[f], buffers.sums.data()) / features[f].count;
      buffers.ngrams.attribute_words(buffers.attributions, words);
    };
    return Parts(strings).pack<text::WeightedSpan, Buffers>(threads, append);
  }

  NgramTable table;
  sparse::Weights weights;
  std::vector<float> bias;
  bool with_characters;
};

}  // namespace

void bind_ngram(py::module_& module) {
  using Array = const py::array&;
  module.attr("NGRAM_FEATURE_BITS") = sparse::kFeatureBits;
  py::enum_<Ngrams::Group>(module, "NgramGroup")
      .value("plain", Ngrams::Group::kPlain)
      .value("revealing", Ngrams::Group::kRevealing)
      .value("characters", Ngrams::Group::kCharacters);
  module.def("ngram_keys", &ngram_keys);
  py::class_<Vectoriser>(module, "NgramVectoriser")
      .def(py::init<Array, Array, bool>())
      .def("apply", &Vectoriser::apply);
  py::class_<Scorer>(module, "NgramScorer")
      .def(py::init(&Scorer::checked))
      .def("apply", &Scorer::apply)
      .def("weigh_words", &Scorer::weigh_words);
}

}  // namespace fastcbm

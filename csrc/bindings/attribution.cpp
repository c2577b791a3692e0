#include "text/attribution.h"

#include <cmath>
#include <utility>

#include "bindings/strings.h"
#include "bindings/views.h"
#include "text/plain_text.h"
#include "text/vocabulary.h"

namespace fastcbm {
namespace {

using text::Text;
using text::WeightedSpan;

// Items of several texts, end to end.
template <class Item>
class Packed {
 public:
  Packed(const py::array& items, const py::array& offsets, size_t texts)
      : items_(input<Item>(items, "items", {kAny})), texts_(texts_view(offsets, items.size())) {
    require(texts_.count == int64_t(texts), "offsets", "must be those of the texts");
  }

  std::span<const Item> operator[](size_t text) const {
    return {items_ + texts_.offsets[text], size_t(texts_.length(text))};
  }

 private:
  const Item* items_;
  cpu::Texts texts_;
};

// Each word gets the sum of its tokens' weights. A text with no weights is passed over.
py::tuple weigh_words(const text::Splitter& splitter, const text::Vocabulary& vocabulary,
                      const py::sequence& strings, const py::array& weights,
                      const py::array& offsets, int threads) {
  struct Buffers {
    std::u32string word;
    std::vector<int32_t> ids;
  };
  const Packed<float> of_tokens(weights, offsets, strings.size());
  const auto append = [&](Buffers& buffers, size_t index, Text text, auto& words) {
    auto left = of_tokens[index];
    if (left.empty()) return;
    splitter.split(text, buffers.word, [&](std::u32string_view word, bool ascii, text::Span span) {
      buffers.ids.clear();
      vocabulary.append_ids(word, ascii, buffers.ids);
      const auto ids = std::span(buffers.ids).first(std::min(buffers.ids.size(), left.size()));
      // Without spaces a word is a sentence, so each of its tokens gets its own stretch.
      const auto is_letter = [](char32_t c) {
        return text::describe(c).kind == text::Kind::kLetter;
      };
      const bool unspaced =
          !ascii && !(is_letter(word[0]) && (word.back() < 0x3000 || is_letter(word.back())));
      words.push_back({int32_t(span.start), int32_t(span.end), 0});
      for (size_t token = 0, read = 0; token < ids.size(); ++token) {
        const int32_t start = span.start + read * (span.end - span.start) / word.size();
        if (unspaced && start > words.back().start && start < words.back().end)
          words.push_back({start, std::exchange(words.back().end, start), 0});
        words.back().weight += left[token];
        read += vocabulary.length_of(ids[token]);
      }
      left = left.subspan(ids.size());
    });
  };
  return Parts(strings).pack<WeightedSpan, Buffers>(threads, append);
}

// As `weigh_words`, for tokens that are given by their spans in each text's `plain_texts`.
py::tuple weigh_spans(const text::Splitter& splitter, const py::sequence& strings,
                      const py::array& tokens, const py::array& offsets, int threads) {
  struct Buffers {
    std::u32string word, plain;
    std::vector<WeightedSpan> in_plain;
  };
  const Packed<WeightedSpan> of_tokens(tokens, offsets, strings.size());
  const auto append = [&](Buffers& buffers, size_t index, Text text, auto& words) {
    if (of_tokens[index].empty()) return;
    const size_t first = words.size();
    buffers.in_plain.clear();
    text::write_plain(splitter, text, buffers.word, buffers.plain, [&](auto span, auto in_plain) {
      words.push_back({int32_t(span.start), int32_t(span.end), 0});
      // A token that is only a space goes to the next word.
      const int32_t start = buffers.in_plain.empty() ? 0 : buffers.in_plain.back().end;
      buffers.in_plain.push_back({start, int32_t(in_plain.end), 0});
    });
    text::add_weights(buffers.in_plain, of_tokens[index]);
    for (size_t w = first; w < words.size(); ++w)
      words[w].weight = buffers.in_plain[w - first].weight;
  };
  return Parts(strings).pack<WeightedSpan, Buffers>(threads, append);
}

using Words = std::pair<py::array, py::array>;

// Gives each text a list of {"start", "end", "text", "weight"}, made of the first branch's words.
py::list top_spans(const py::tuple& strings, const std::vector<Words>& branches, int threads) {
  struct Buffers {
    std::vector<WeightedSpan> words;
    std::vector<float> weights;
  };
  std::vector<Packed<WeightedSpan>> found;
  for (const auto& [words, offsets] : branches) found.emplace_back(words, offsets, strings.size());
  require(!found.empty(), "branches", "must not be empty");
  const py::tuple packed = Parts(strings).pack<WeightedSpan, Buffers>(
      threads, [&](Buffers& buffers, size_t index, Text, auto& out) {
        buffers.words.assign(found[0][index].begin(), found[0][index].end());
        for (size_t b = 1; b < found.size(); ++b) text::add_weights(buffers.words, found[b][index]);
        text::append_top_spans(buffers.words, buffers.weights, out);
      });

  const Packed<WeightedSpan> spans(packed[0], packed[1], strings.size());
  const py::str start("start"), end("end"), words("text"), weight("weight");
  py::list result(strings.size());
  for (size_t index = 0; index < strings.size(); ++index) {
    py::list entries(spans[index].size());
    for (size_t place = 0; const WeightedSpan& span : spans[index]) {
      PyObject* part = PyUnicode_Substring(strings[index].ptr(), span.start, span.end);
      if (!part) throw py::error_already_set();
      py::dict entry;
      entry[start] = py::int_(span.start);
      entry[end] = py::int_(span.end);
      entry[words] = py::reinterpret_steal<py::str>(part);
      entry[weight] = py::float_(std::round(span.weight * 1e6) / 1e6);
      entries[place++] = entry;
    }
    result[index] = entries;
  }
  return result;
}

}  // namespace

void bind_attribution(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(WeightedSpan, start, end, weight);
  module.def("weigh_words", &weigh_words);
  module.def("weigh_spans", &weigh_spans);
  module.def("top_spans", &top_spans);
}

}  // namespace fastcbm

#include <unordered_map>
#include <utility>

#include "bindings/strings.h"
#include "text/hash.h"
#include "text/plain_text.h"
#include "text/splitter.h"
#include "text/vocabulary.h"

using namespace pybind11::literals;

namespace fastcbm {
namespace {

using text::Span;
using text::Splitter;
using text::Text;
using text::Vocabulary;

py::str to_str(std::u32string_view word) {
  PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, word.data(), word.size());
  if (!string) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(string);
}

// Calls use(index of the text, word) for every word.
template <class Use>
void each_word(const Splitter& splitter, const Parts& texts, int threads, const Use& use) {
  texts.each<std::u32string>(threads, [&](auto& buffer, size_t, size_t index, Text text) {
    splitter.split(text, buffer, [&](std::u32string_view word, bool, Span) { use(index, word); });
  });
}

Splitter make_splitter(bool lowercase, bool strip_accents, bool symbols_alone,
                       bool ideographs_alone, bool strip_vowel_points, bool plain_forms,
                       bool ignore_markup, const py::tuple& stop_words, bool drop_symbols,
                       bool mask_digits) {
  const text::SplitRules rules = {lowercase,        strip_accents,      symbols_alone,
                                  ideographs_alone, strip_vowel_points, plain_forms,
                                  ignore_markup};
  text::Cleaning cleaning(drop_symbols, mask_digits);
  each_word(Splitter(rules, {}), Parts(stop_words), 1,
            [&](size_t, std::u32string_view word) { cleaning.add_stop_word(word); });
  return Splitter(rules, std::move(cleaning));
}

py::list split(const Splitter& splitter, py::handle text) {
  py::list words;
  std::u32string buffer;
  splitter.split(view(text), buffer,
                 [&](std::u32string_view word, bool, Span) { words.append(to_str(word)); });
  return words;
}

py::list plain_texts(const Splitter& splitter, const py::iterable& strings) {
  const Parts texts(strings);
  std::vector<std::u32string> plain(texts.size());
  texts.each<std::u32string>(1, [&](auto& buffer, size_t, size_t index, Text text) {
    text::write_plain(splitter, text, buffer, plain[index], [](Span, Span) {});
  });
  py::list result;
  for (const auto& one : plain) result.append(to_str(one));
  return result;
}

// How many texts have something. They come in order.
struct TextCount {
  size_t texts = 0, last = -1;
  void add(size_t text) { texts += std::exchange(last, text) != text; }
};

py::dict count_words(const Splitter& splitter, const py::iterable& strings) {
  std::unordered_map<std::u32string, TextCount> counts;
  std::u32string key;
  each_word(splitter, Parts(strings), 1,
            [&](size_t text, std::u32string_view word) { counts[key = word].add(text); });
  py::dict result;
  for (const auto& [word, count] : counts) result[to_str(word)] = count.texts;
  return result;
}

py::dict count_characters(const Splitter& splitter, const py::iterable& strings) {
  std::unordered_map<char32_t, TextCount> counts[2];
  each_word(splitter, Parts(strings), 1, [&](size_t text, std::u32string_view word) {
    for (size_t i = 0; i < word.size(); ++i) counts[i > 0][word[i]].add(text);
  });
  py::dict result;
  for (const bool inside : {false, true})
    for (const auto& [point, count] : counts[inside])
      result[to_str(std::u32string(inside ? U"##" : U"") + point)] = count.texts;
  return result;
}

py::array_t<uint64_t> digests(const Splitter& splitter, const py::iterable& strings, int threads) {
  const Parts texts(strings);
  py::array_t<uint64_t> result(texts.size());
  uint64_t* digest = result.mutable_data();
  std::fill_n(digest, texts.size(), 0);
  each_word(splitter, texts, threads, [&](size_t text, std::u32string_view word) {
    digest[text] = text::hash_of(text::extend_hash(digest[text], U' '), word);
  });
  return result;
}

py::tuple encode(const Splitter& splitter, const Vocabulary& vocabulary,
                 const py::iterable& strings, int threads) {
  return Parts(strings).pack<int32_t, std::u32string>(
      threads, [&](auto& buffer, size_t, Text text, auto& ids) {
        splitter.split(text, buffer, [&](std::u32string_view word, bool is_ascii, Span) {
          vocabulary.append_ids(word, is_ascii, ids);
        });
      });
}

// For every code point, its kind and whether it is a sign.
py::tuple character_classes() {
  constexpr char32_t kPoints = 0x110000;
  py::array_t<uint8_t> kinds(kPoints);
  py::array_t<bool> signs(kPoints);
  for (char32_t point = 0; point < kPoints; ++point) {
    kinds.mutable_at(point) = uint8_t(text::describe(point).kind);
    signs.mutable_at(point) = text::describe(point).is_sign;
  }
  return py::make_tuple(kinds, signs);
}

}  // namespace

void bind_text(py::module_& module) {
  py::class_<Splitter>(module, "Splitter")
      .def(py::init(&make_splitter), "lowercase"_a, "strip_accents"_a, "symbols_alone"_a,
           "ideographs_alone"_a, "strip_vowel_points"_a, "plain_forms"_a, "ignore_markup"_a,
           "stop_words"_a, "drop_symbols"_a, "mask_digits"_a)
      .def("split", &split)
      .def("plain_texts", &plain_texts)
      .def("count_words", &count_words)
      .def("count_characters", &count_characters)
      .def("digests", &digests);
  py::class_<Vocabulary>(module, "Vocabulary")
      .def(py::init<std::u32string, int32_t, bool, bool>(), "lines"_a, "unknown"_a, "wordpiece"_a,
           "pieces_anywhere"_a);
  module.def("encode", &encode);
  module.def("character_classes", &character_classes);
}

}  // namespace fastcbm

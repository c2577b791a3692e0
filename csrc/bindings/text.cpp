#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "parallel.h"
#include "text/hash.h"
#include "text/splitter.h"
#include "text/vocabulary.h"

namespace py = pybind11;
using namespace py::literals;

namespace fastcbm {
namespace {

using text::Splitter;
using text::Text;
using text::Vocabulary;

constexpr size_t kCharactersPerTask = 8192;

Text view(py::handle object) {
  PyObject* string = object.ptr();
  if (!PyUnicode_Check(string)) throw py::type_error("a text must be a str");
  // Unlike the macro, the call also readies strings made through the old API of Python 3.11.
  const size_t length = PyUnicode_GetLength(string);
  return {PyUnicode_DATA(string), length, int(PyUnicode_KIND(string))};
}

py::str to_str(std::u32string_view word) {
  PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, word.data(), word.size());
  if (!string) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(string);
}

// Texts in parts of about equal size. Their tuple keeps them alive while the GIL is released.
struct Parts {
  std::vector<Text> texts;
  std::vector<size_t> cuts = {0};

  explicit Parts(const py::tuple& strings) {
    size_t characters = 0;
    for (const py::handle string : strings) {
      texts.push_back(view(string));
      characters += texts.back().length;
      if (characters >= kCharactersPerTask || texts.size() == strings.size()) {
        cuts.push_back(texts.size());
        characters = 0;
      }
    }
  }
  size_t count() const { return cuts.size() - 1; }

  // Calls use(part, text, word, is_ascii) for every word.
  template <class Use>
  void each_word(const Splitter& splitter, int threads, const Use& use) const {
    py::gil_scoped_release unlocked;
    parallel_for(count(), threads, [&](int64_t part) {
      std::u32string buffer;
      for (size_t i = cuts[part]; i < cuts[part + 1]; ++i) {
        splitter.split(texts[i], buffer, [&](std::u32string_view word, bool is_ascii) {
          use(part, i, word, is_ascii);
        });
      }
    });
  }
};

py::list split(const Splitter& splitter, py::handle text) {
  py::list words;
  std::u32string buffer;
  splitter.split(view(text), buffer,
                 [&](std::u32string_view word, bool) { words.append(to_str(word)); });
  return words;
}

py::dict count_words(const Splitter& splitter, const py::tuple& strings) {
  std::unordered_map<std::u32string, int64_t> counts;
  std::u32string key;
  Parts(strings).each_word(
      splitter, 1, [&](size_t, size_t, std::u32string_view word, bool) { ++counts[key = word]; });
  py::dict result;
  for (const auto& [word, count] : counts) result[to_str(word)] = count;
  return result;
}

py::array_t<uint64_t> digests(const Splitter& splitter, const py::tuple& strings, int threads) {
  py::array_t<uint64_t> result(strings.size());
  uint64_t* digest = result.mutable_data();
  std::fill_n(digest, strings.size(), 0);
  Parts(strings).each_word(
      splitter, threads, [&](size_t, size_t text, std::u32string_view word, bool) {
        digest[text] = text::hash_of(text::extend_hash(digest[text], U' '), word);
      });
  return result;
}

py::tuple encode(const Splitter& splitter, const Vocabulary& vocabulary, const py::tuple& strings,
                 int threads) {
  const Parts parts(strings);
  py::array_t<int64_t> offsets(strings.size() + 1);
  int64_t* const ends = offsets.mutable_data();
  std::fill_n(ends, offsets.size(), 0);
  struct alignas(64) Ids : std::vector<int32_t> {};  // Each on a cache line of its own.
  std::vector<Ids> found(parts.count());
  parts.each_word(splitter, threads,
                  [&](size_t part, size_t text, std::u32string_view word, bool is_ascii) {
                    const size_t before = found[part].size();
                    vocabulary.append_ids(word, is_ascii, found[part]);
                    ends[text + 1] += found[part].size() - before;
                  });
  std::partial_sum(ends, ends + offsets.size(), ends);

  py::array_t<int32_t> ids(ends[strings.size()]);
  int32_t* next = ids.mutable_data();
  for (const Ids& part : found) next = std::copy(part.begin(), part.end(), next);
  return py::make_tuple(ids, offsets);
}

}  // namespace

void bind_text(py::module_& module) {
  py::class_<Splitter>(module, "Splitter")
      .def(py::init([](bool lowercase, bool strip_accents, bool symbols_alone) {
             return Splitter({lowercase, strip_accents, symbols_alone});
           }),
           "lowercase"_a, "strip_accents"_a, "symbols_alone"_a)
      .def("split", &split)
      .def("count_words", &count_words)
      .def("digests", &digests);
  py::class_<Vocabulary>(module, "Vocabulary")
      .def(py::init<std::u32string, int32_t, bool>(), "lines"_a, "unknown"_a, "wordpiece"_a);
  module.def("encode", &encode);
}

}  // namespace fastcbm

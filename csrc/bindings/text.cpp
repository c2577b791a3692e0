#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <vector>

#include "parallel.h"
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

py::list split(const Splitter& splitter, py::handle text) {
  py::list words;
  std::u32string buffer;
  splitter.split(view(text), buffer, [&](std::u32string_view word, bool) {
    PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, word.data(), word.size());
    if (!string) throw py::error_already_set();
    words.append(py::reinterpret_steal<py::str>(string));
  });
  return words;
}

// A tuple keeps its strings alive and in place while the GIL is released.
py::tuple encode(const Splitter& splitter, const Vocabulary& vocabulary, const py::tuple& strings,
                 int threads) {
  std::vector<Text> texts;
  std::vector<size_t> cuts = {0};
  size_t characters = 0;
  for (const py::handle string : strings) {
    texts.push_back(view(string));
    characters += texts.back().length;
    if (characters >= kCharactersPerTask || texts.size() == strings.size()) {
      cuts.push_back(texts.size());
      characters = 0;
    }
  }

  py::array_t<int64_t> offsets(texts.size() + 1);
  int64_t* ends = offsets.mutable_data();
  std::vector<std::vector<int32_t>> parts(cuts.size() - 1);
  {
    py::gil_scoped_release unlocked;
    parallel_for(parts.size(), threads, [&](int64_t part) {
      std::u32string buffer;
      std::vector<int32_t> ids;
      for (size_t i = cuts[part]; i < cuts[part + 1]; ++i) {
        const size_t before = ids.size();
        splitter.split(texts[i], buffer, [&](std::u32string_view word, bool is_ascii) {
          vocabulary.append_ids(word, is_ascii, ids);
        });
        ends[i + 1] = ids.size() - before;
      }
      parts[part] = std::move(ids);
    });
  }
  ends[0] = 0;
  for (size_t i = 0; i < texts.size(); ++i) ends[i + 1] += ends[i];

  py::array_t<int32_t> ids(ends[texts.size()]);
  int32_t* next = ids.mutable_data();
  for (const auto& part : parts) next = std::copy(part.begin(), part.end(), next);
  return py::make_tuple(ids, offsets);
}

}  // namespace

void bind_text(py::module_& module) {
  py::class_<Splitter>(module, "Splitter")
      .def(py::init([](bool lowercase, bool strip_accents, bool symbols_alone) {
             return Splitter({lowercase, strip_accents, symbols_alone});
           }),
           "lowercase"_a, "strip_accents"_a, "symbols_alone"_a)
      .def("split", &split);
  py::class_<Vocabulary>(module, "Vocabulary")
      .def(py::init<std::u32string, int32_t, bool>(), "lines"_a, "unknown"_a, "wordpiece"_a);
  module.def("encode", &encode);
}

}  // namespace fastcbm

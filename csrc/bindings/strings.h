// Texts from Python, read in place by several threads.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "bindings/views.h"
#include "parallel.h"
#include "text/splitter.h"

namespace fastcbm {

namespace py = pybind11;

inline text::Text view(py::handle object) {
  PyObject* string = object.ptr();
  if (!PyUnicode_Check(string)) throw py::type_error("a text must be a str");
  const size_t length = PyUnicode_GET_LENGTH(string);
  return {PyUnicode_DATA(string), length, int(PyUnicode_KIND(string))};
}

// Stretches of one array of bytes.
class Slices {
 public:
  Slices(const py::array& bytes, const py::array& starts, const py::array& stops)
      : owners_(py::make_tuple(bytes, starts, stops)),
        bytes_(reinterpret_cast<const char*>(input<uint8_t>(bytes, "bytes", {kAny}))),
        starts_(input<int64_t>(starts, "starts", {kAny})),
        stops_(input<int64_t>(stops, "stops", {starts.size()})),
        size_(starts.size()) {
    uint64_t signs = 0;
    for (size_t i = 0, end = bytes.size(); i < size_; ++i) {
      const uint64_t start = starts_[i], stop = stops_[i];
      signs |= start | stop | (stop - start) | (end - stop);
      total_ += stop - start;
    }
    require(int64_t(signs) >= 0, "starts and stops", "must lie inside the bytes");
  }

  // Takes a `PackedTexts` of fastcbm/records/packed.py.
  explicit Slices(py::handle packed)
      : Slices(packed.attr("utf8"), packed.attr("starts"), packed.attr("stops")) {}

  size_t size() const { return size_; }
  size_t bytes() const { return total_; }
  std::string_view operator[](size_t i) const { return {bytes_ + starts_[i], bytes_ + stops_[i]}; }

 private:
  py::tuple owners_;
  const char* bytes_;
  const int64_t *starts_, *stops_;
  size_t size_, total_ = 0;
};

// Gives UTF-8 as code points. ASCII stays where it is, and anything else goes to `buffer`.
// Bytes that are no UTF-8 give wrong points, but never one beyond Unicode.
inline text::Text decoded(std::string_view utf8, std::vector<uint32_t>& buffer) {
  constexpr size_t kBlock = 16;
  const auto is_ascii = [](const uint8_t* first, size_t count) {
    return std::accumulate(first, first + count, uint8_t(0), std::bit_or<uint8_t>()) < 0x80;
  };
  const auto *next = reinterpret_cast<const uint8_t*>(utf8.data()), *end = next + utf8.size();
  if (is_ascii(next, utf8.size())) return {next, utf8.size(), 1};
  if (buffer.size() < utf8.size()) buffer.resize(utf8.size());
  uint32_t* out = buffer.data();
  while (next < end) {
    for (; end - next >= ptrdiff_t(kBlock); next += kBlock, out += kBlock) {
      uint64_t halves[2];
      std::memcpy(halves, next, kBlock);
      if ((halves[0] | halves[1]) & 0x8080808080808080) break;
      std::copy_n(reinterpret_cast<const uint8_t*>(halves), kBlock, out);
    }
    for (const uint8_t* stop = next + std::min<size_t>(kBlock, end - next); next < stop;) {
      uint32_t point = *next++;
      if (point >= 0x80) {
        int more = std::countl_one(uint8_t(point)) - 1;
        for (point &= 0x3F >> more; more > 0 && next < end; --more)
          point = point << 6 | (*next++ & 0x3F);
      }
      *out++ = std::min<uint32_t>(point, 0x10FFFF);
    }
  }
  return {buffer.data(), size_t(out - buffer.data()), 4};
}

// Texts in parts of about equal size: a `PackedTexts`, or any other sequence of str. They are kept
// alive while the GIL is released.
class Parts {
 public:
  explicit Parts(const py::object& strings) {
    if (py::hasattr(py::type::handle_of(strings), "utf8")) {
      packed_.emplace(strings);
    } else {
      strings_ = py::tuple(strings);
      for (const py::handle string : strings_) texts_.push_back(view(string));
    }
    size_t total = packed_ ? packed_->bytes() : 0;
    for (const text::Text& text : texts_) total += text.length;
    // Each part makes its buffers anew, so a large batch has larger parts.
    const size_t part = std::clamp(total / kEnoughParts, kLeastCharacters, kMostCharacters);
    for (size_t i = 0, characters = 0; i < size(); ++i) {
      characters += packed_ ? (*packed_)[i].size() : texts_[i].length;
      if (characters >= part || i + 1 == size()) {
        cuts_.push_back(i + 1);
        characters = 0;
      }
    }
  }

  size_t size() const { return packed_ ? packed_->size() : texts_.size(); }

  // Calls use(buffers, part, index, text) for every text. Each part has `Buffers` of its own.
  // A `text` lasts only until that call returns.
  template <class Buffers, class Use>
  void each(int threads, const Use& use) const {
    py::gil_scoped_release unlocked;
    parallel_for(cuts_.size() - 1, threads, [&](int64_t part) {
      Buffers buffers;
      std::vector<uint32_t> points;
      for (size_t i = cuts_[part]; i < cuts_[part + 1]; ++i)
        use(buffers, part, i, packed_ ? decoded((*packed_)[i], points) : texts_[i]);
    });
  }

  // What append(buffers, index, text, items) adds for each text, end to end, and the texts'
  // offsets.
  template <class Item, class Buffers, class Append>
  py::tuple pack(int threads, const Append& append) const {
    py::array_t<int64_t> offsets(size() + 1);
    int64_t* const ends = offsets.mutable_data();
    ends[0] = 0;
    struct alignas(64) Items : std::vector<Item> {};  // Each on a cache line of its own.
    std::vector<Items> found(cuts_.size() - 1);
    each<Buffers>(threads, [&](Buffers& buffers, size_t part, size_t index, text::Text text) {
      const size_t before = found[part].size();
      append(buffers, index, text, found[part]);
      ends[index + 1] = found[part].size() - before;
    });
    std::partial_sum(ends, ends + offsets.size(), ends);

    py::array_t<Item> items(ends[size()]);
    Item* next = items.mutable_data();
    for (const Items& part : found) next = std::copy(part.begin(), part.end(), next);
    return py::make_tuple(items, offsets);
  }

 private:
  static constexpr size_t kLeastCharacters = 1 << 13, kMostCharacters = 1 << 16, kEnoughParts = 64;

  std::optional<Slices> packed_;
  py::tuple strings_;
  std::vector<text::Text> texts_;
  std::vector<size_t> cuts_ = {0};
};

}  // namespace fastcbm

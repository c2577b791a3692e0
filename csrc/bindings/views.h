// Arrays from Python, checked before any kernel sees them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <initializer_list>
#include <string>

#include "cpu/kernels.h"

namespace fastcbm {

namespace py = pybind11;

constexpr int64_t kAny = -1;

inline void require(bool holds, const char* name, const char* rule) {
  if (!holds) throw py::value_error(std::string(name) + " " + rule);
}

inline void check_shape(const py::array& array, const char* name,
                        std::initializer_list<int64_t> shape) {
  const auto fits = [](int64_t wanted, int64_t found) { return wanted == kAny || wanted == found; };
  if (std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), fits))
    return;
  std::string wanted;
  for (const int64_t size : shape)
    wanted += (wanted.empty() ? "" : ", ") + (size == kAny ? "any" : std::to_string(size));
  throw py::value_error(std::string(name) + " must have shape (" + wanted + "), not " +
                        std::string(py::str(array.attr("shape"))));
}

template <class Item>
const Item* input(const py::array& array, const char* name, std::initializer_list<int64_t> shape) {
  require(py::isinstance<py::array_t<Item>>(array), name, "has the wrong dtype");
  require(array.flags() & py::array::c_style, name, "must be contiguous");
  check_shape(array, name, shape);
  return static_cast<const Item*>(array.data());
}

template <class Item>
Item* output(py::array& array, const char* name, std::initializer_list<int64_t> shape) {
  input<Item>(array, name, shape);
  return static_cast<Item*>(array.mutable_data());
}

inline int checked_width(int64_t width, const char* name) {
  require(width > 0 && width % cpu::kWidthStep == 0, name, "must be a multiple of 16");
  return width;
}

inline cpu::Texts texts_view(const py::array& offsets, int64_t tokens) {
  const int64_t* first = input<int64_t>(offsets, "offsets", {kAny});
  const int64_t* last = first + offsets.size();
  require(first != last && first[0] == 0 && last[-1] == tokens && std::is_sorted(first, last),
          "offsets", "must rise from 0 to the number of tokens");
  return {first, offsets.size() - 1};
}

// A table's rows may be a slice of wider ones. bf16 crosses as uint16, which numpy has.
inline cpu::Table table_view(const cpu::Kernels& kernels, const py::array& table, int64_t width,
                             const py::array& rows) {
  const int bytes = kernels.table_item_bytes;
  require(bytes == 4 ? py::isinstance<py::array_t<float>>(table)
                     : py::isinstance<py::array_t<uint16_t>>(table),
          "table", "has the wrong dtype for this precision");
  check_shape(table, "table", {kAny, width});
  require(table.size() == 0 || (table.strides(1) == bytes && table.strides(0) % bytes == 0),
          "table", "must have contiguous rows");
  const int32_t* first = input<int32_t>(rows, "rows", {kAny});
  const int64_t count = table.shape(0);
  require(
      std::all_of(first, first + rows.size(), [&](int32_t row) { return row >= 0 && row < count; }),
      "rows", "must lie inside the table");
  return {table.data(), table.strides(0) / bytes, first};
}

}  // namespace fastcbm

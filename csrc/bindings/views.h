// Arrays from Python, checked before any kernel sees them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>

#include "cpu/kernels.h"

namespace fastcbm {

namespace py = pybind11;

constexpr int64_t kAny = -1;
using Optional = std::optional<py::array>;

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

// An array in the precision's own type. bf16 crosses as uint16, which numpy has.
inline const void* input_items(const cpu::Kernels& kernels, const py::array& array,
                               const char* name, std::initializer_list<int64_t> shape) {
  if (kernels.table_item_bytes == 2) return input<uint16_t>(array, name, shape);
  return input<float>(array, name, shape);
}

inline void* output_items(const cpu::Kernels& kernels, py::array& array, const char* name,
                          std::initializer_list<int64_t> shape) {
  input_items(kernels, array, name, shape);
  return array.mutable_data();
}

inline void require_training(const cpu::Kernels& kernels) {
  require(kernels.conv_backward, "a backward pass", "needs fp32 or bf16");
}

// A matrix of fp32 or bf16 whose rows, or else whose columns, are contiguous.
inline cpu::Strided strided_view(const py::array& array, const char* name, int64_t rows,
                                 int64_t depth) {
  const bool bf16 = py::isinstance<py::array_t<uint16_t>>(array);
  require(bf16 || py::isinstance<py::array_t<float>>(array), name, "has the wrong dtype");
  check_shape(array, name, {rows, depth});
  const int64_t item = array.itemsize();
  const auto stride = [&](int axis) {
    return array.shape(axis) <= 1 || array.size() == 0 ? 1 : array.strides(axis) / item;
  };
  require(array.strides(0) % item == 0 && array.strides(1) % item == 0 &&
              (stride(0) == 1 || stride(1) == 1),
          name, "must have contiguous rows or columns");
  return {array.data(), bf16, stride(0), stride(1)};
}

inline const int32_t* rows_view(const py::array& rows, int64_t table_rows) {
  const int32_t* first = input<int32_t>(rows, "rows", {kAny});
  require(std::all_of(first, first + rows.size(),
                      [&](int32_t row) { return row >= 0 && row < table_rows; }),
          "rows", "must lie inside the table");
  return first;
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

// A table's rows may be a slice of wider ones.
inline cpu::Table table_view(int item_bytes, const py::array& table, int64_t width,
                             const py::array& rows) {
  const cpu::Strided view = strided_view(table, "table", kAny, width);
  require(table.itemsize() == item_bytes, "table", "has the wrong dtype for this precision");
  require(view.depth_stride == 1, "table", "must have contiguous rows");
  return {view.data, view.row_stride, rows_view(rows, table.shape(0))};
}

}  // namespace fastcbm

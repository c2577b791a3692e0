#pragma once

#include "bindings/views.h"

namespace fastcbm {

class Linear {
 public:
  Linear(const cpu::Kernels& kernels, const py::array& weight, Optional bias, int threads)
      : kernels_(kernels), bias_(bias) {
    const cpu::Strided view = strided_view(weight, "weight", kAny, kAny);
    require(weight.size() > 0, "weight", "must not be empty");
    width_ = weight.shape(1);
    weight_ = kernels.pack_linear(view, weight.shape(0), width_, threads);
  }

  void apply(const py::array& x, py::array out, int threads) const {
    cpu::LinearCall call = call_on(x);
    call.out_bf16 = out.itemsize() == 2;
    const auto shape = {call.count, int64_t(weight_.columns)};
    call.out = call.out_bf16 ? output_items(kernels_, out, "out", shape)
                             : output<float>(out, "out", shape);
    py::gil_scoped_release unlocked;
    kernels_.linear(call, threads);
  }

  void fill_table(const py::array& x, py::array table, const py::array& rows, int threads) const {
    cpu::LinearCall call = call_on(x);
    const cpu::Table view = table_view(table.itemsize(), table, weight_.columns, rows);
    check_shape(rows, "rows", {call.count});
    call.out = table.mutable_data();
    call.out_stride = view.stride;
    call.out_bf16 = table.itemsize() == 2;
    call.out_rows = view.rows;
    py::gil_scoped_release unlocked;
    kernels_.linear(call, threads);
  }

 private:
  cpu::LinearCall call_on(const py::array& x) const {
    return {.weight = &weight_,
            .bias = bias_ ? input<float>(*bias_, "bias", {weight_.columns}) : nullptr,
            .x = strided_view(x, "x", kAny, width_),
            .count = x.shape(0),
            .width = width_,
            .out = nullptr,
            .out_stride = weight_.columns};
  }

  const cpu::Kernels& kernels_;
  Optional bias_;
  cpu::Matrix weight_;
  int width_;
};

}  // namespace fastcbm

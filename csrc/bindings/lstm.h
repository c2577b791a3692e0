#pragma once

#include "bindings/views.h"

namespace fastcbm {

inline int checked_hidden(const py::array& recurrent_weight) {
  input<float>(recurrent_weight, "recurrent_weight", {2, kAny, kAny});
  const int hidden = checked_width(recurrent_weight.shape(2), "hidden");
  check_shape(recurrent_weight, "recurrent_weight", {2, 4 * hidden, hidden});
  return hidden;
}

inline void attach_saved(const cpu::Kernels& kernels, cpu::LstmCall& call, py::array& factors,
                         py::array& previous) {
  call.factors = output_items(kernels, factors, "factors",
                              {call.texts.tokens(), 2, cpu::kLstmFactors * call.hidden});
  call.previous =
      output_items(kernels, previous, "previous", {call.texts.tokens(), 2, call.hidden});
}

class Lstm {
 public:
  Lstm(const cpu::Kernels& kernels, const py::array& recurrent_weight, int threads)
      : kernels_(kernels),
        hidden_(checked_hidden(recurrent_weight)),
        weight_(kernels.pack_lstm(static_cast<const float*>(recurrent_weight.data()), hidden_,
                                  threads)) {}

  void apply(const py::array& table, const py::array& rows, const py::array& offsets, py::array x,
             int threads, Optional factors, Optional previous) const {
    cpu::LstmCall call = {};
    call.table = table_view(kernels_.table_item_bytes, table, 8 * hidden_, rows);
    call.texts = texts_view(offsets, rows.size());
    call.hidden = hidden_;
    call.recurrent_weight = weight_.data();
    call.x = output<float>(x, "x", {rows.size(), hidden_});
    if (factors) attach_saved(kernels_, call, *factors, previous.value());
    py::gil_scoped_release unlocked;
    kernels_.lstm(call, threads);
  }

 private:
  const cpu::Kernels& kernels_;
  int hidden_;
  cpu::Matrices weight_;
};

inline void lstm_backward(const cpu::Kernels& kernels, const py::array& d_x, py::array factors,
                          py::array previous, const py::array& rows, const py::array& offsets,
                          const py::array& recurrent_weight, py::array d_table,
                          py::array d_recurrent_weight, bool int8_products, int threads) {
  require_training(kernels);
  cpu::LstmCall call = {};
  const int hidden = call.hidden = checked_hidden(recurrent_weight);
  call.texts = texts_view(offsets, rows.size());
  attach_saved(kernels, call, factors, previous);
  const cpu::LstmGradients gradients = {
      .x = input<float>(d_x, "d_x", {rows.size(), hidden}),
      .recurrent_weight = static_cast<const float*>(recurrent_weight.data()),
      .table = output_items(kernels, d_table, "d_table", {kAny, 8 * hidden}),
      .table_rows = d_table.shape(0),
      .recurrent_weight_gradient =
          output<float>(d_recurrent_weight, "d_recurrent_weight", {2, 4 * hidden, hidden}),
      .int8_products = int8_products,
  };
  call.table.rows = rows_view(rows, gradients.table_rows);
  py::gil_scoped_release unlocked;
  kernels.lstm_backward(call, gradients, threads);
}

}  // namespace fastcbm

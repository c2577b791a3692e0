#pragma once

#include "bindings/conv.h"

namespace fastcbm {

inline cpu::ConvAttentionCall conv_attention_call(const cpu::Kernels& kernels, const int& window,
                                                  const py::array& table, const py::array& rows,
                                                  const py::array& offsets, const py::array& bias,
                                                  const py::array& query, py::array& pooled,
                                                  py::array& log_sums) {
  require(window > 0, "window", "must be positive");
  cpu::ConvCall conv = {};
  conv.windows = &window;
  conv.branches = 1;
  conv.first_bias = input<float>(bias, "bias", {1, kAny});
  conv.channels = checked_width(bias.shape(1), "channels");
  conv.table = table_view(kernels.table_item_bytes, table, table_width(conv), rows);
  conv.texts = texts_view(offsets, rows.size());
  conv.pooled = output<float>(pooled, "pooled", {conv.texts.count, conv.channels});
  return {conv, input<float>(query, "query", {conv.channels}),
          output<float>(log_sums, "log_sums", {conv.texts.count})};
}

inline void conv_attention(const cpu::Kernels& kernels, int window, const py::array& table,
                           const py::array& rows, const py::array& offsets, const py::array& bias,
                           const py::array& query, py::array pooled, py::array log_sums,
                           int threads) {
  const auto call =
      conv_attention_call(kernels, window, table, rows, offsets, bias, query, pooled, log_sums);
  py::gil_scoped_release unlocked;
  kernels.conv_attention(call, threads);
}

inline void conv_attention_backward(const cpu::Kernels& kernels, int window,
                                    const py::array& d_pooled, const py::array& table,
                                    const py::array& rows, const py::array& offsets,
                                    const py::array& bias, const py::array& query, py::array pooled,
                                    py::array log_sums, py::array d_table, py::array d_bias,
                                    py::array d_query, int threads) {
  require_training(kernels);
  const auto call =
      conv_attention_call(kernels, window, table, rows, offsets, bias, query, pooled, log_sums);
  auto gradients = conv_gradients(kernels, call.conv, table, d_pooled, d_table, d_bias);
  gradients.query = output<float>(d_query, "d_query", {call.conv.texts.count, call.conv.channels});
  py::gil_scoped_release unlocked;
  kernels.conv_attention_backward(call, gradients, threads);
}

}  // namespace fastcbm

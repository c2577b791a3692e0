#pragma once

#include <numeric>
#include <vector>

#include "bindings/views.h"

namespace fastcbm {

// The parts of a call that follow from the weights' shapes.
inline cpu::ConvCall conv_shape(const std::vector<int>& windows, const py::array& first_bias,
                                const py::array& second_weight) {
  require(!windows.empty() && *std::min_element(windows.begin(), windows.end()) > 0, "windows",
          "must be positive");
  cpu::ConvCall call = {};
  call.windows = windows.data();
  call.branches = windows.size();
  call.first_bias = input<float>(first_bias, "first_bias", {call.branches, kAny});
  call.channels = checked_width(first_bias.shape(1), "channels");
  input<float>(second_weight, "second_weight", {kAny, 2, call.channels, call.channels});
  require(second_weight.shape(0) <= call.branches, "second_weight",
          "has more branches than there are windows");
  call.deep_branches = second_weight.shape(0);
  return call;
}

inline int64_t table_width(const cpu::ConvCall& call) {
  return std::accumulate(call.windows, call.windows + call.branches, int64_t{0}) * call.channels;
}

class Conv {
 public:
  Conv(const cpu::Kernels& kernels, std::vector<int> windows, py::array first_bias,
       const py::array& second_weight, py::array second_bias, int threads)
      : kernels_(kernels),
        windows_(std::move(windows)),
        biases_{first_bias, second_bias},
        call_(conv_shape(windows_, first_bias, second_weight)) {
    call_.second_bias =
        input<float>(second_bias, "second_bias", {call_.deep_branches, call_.channels});
    weight_ = kernels.pack_conv(static_cast<const float*>(second_weight.data()),
                                call_.deep_branches, call_.channels, threads);
    call_.second_weight = weight_.data();
  }

  void apply(const py::array& table, const py::array& rows, const py::array& offsets,
             py::array pooled, int threads, Optional winners) const {
    cpu::ConvCall call = call_;
    call.table = table_view(kernels_.table_item_bytes, table, table_width(call), rows);
    call.texts = texts_view(offsets, rows.size());
    const auto shape = {call.texts.count, int64_t(call.branches) * call.channels};
    call.pooled = output<float>(pooled, "pooled", shape);
    if (winners) call.winners = output<int32_t>(*winners, "winners", shape);
    py::gil_scoped_release unlocked;
    kernels_.conv(call, threads);
  }

 private:
  const cpu::Kernels& kernels_;
  std::vector<int> windows_;
  py::array biases_[2];
  cpu::ConvCall call_;
  cpu::Matrices weight_;
};

// To a flat `d_table`, of [branches, tokens], each token's row times its gradient is added.
inline cpu::ConvGradients conv_gradients(const cpu::Kernels& kernels, const cpu::ConvCall& call,
                                         const py::array& table, const py::array& d_pooled,
                                         py::array& d_table, py::array& d_first_bias) {
  const int64_t texts = call.texts.count;
  cpu::ConvGradients gradients = {};
  gradients.pooled = input<float>(d_pooled, "d_pooled", {texts, call.branches * call.channels});
  gradients.first_bias =
      output<float>(d_first_bias, "d_first_bias", {texts, call.branches, call.channels});
  if (d_table.ndim() == 1) {
    gradients.attribution =
        output<float>(d_table, "d_table", {call.branches * call.texts.tokens()});
  } else {
    gradients.table = output_items(kernels, d_table, "d_table", {table.shape(0), table.shape(1)});
    gradients.table_rows = table.shape(0);
  }
  return gradients;
}

inline void conv_backward(const cpu::Kernels& kernels, const std::vector<int>& windows,
                          const py::array& d_pooled, py::array winners, const py::array& table,
                          const py::array& rows, const py::array& offsets,
                          const py::array& first_bias, const py::array& second_weight,
                          py::array d_table, py::array d_first_bias, py::array d_second_weight,
                          int threads) {
  require_training(kernels);
  cpu::ConvCall call = conv_shape(windows, first_bias, second_weight);
  call.table = table_view(kernels.table_item_bytes, table, table_width(call), rows);
  call.texts = texts_view(offsets, rows.size());
  const int64_t channels = call.channels, width = call.branches * channels;
  call.winners = output<int32_t>(winners, "winners", {call.texts.count, width});
  for (int64_t text = 0; text < call.texts.count; ++text) {
    uint32_t most = 0;  // A negative one wraps around.
    for (int64_t c = 0; c < width; ++c)
      most = std::max(most, uint32_t(call.winners[text * width + c]));
    require(most == 0 || most < call.texts.length(text), "winners", "must lie inside their texts");
  }
  auto gradients = conv_gradients(kernels, call, table, d_pooled, d_table, d_first_bias);
  gradients.second_weight = static_cast<const float*>(second_weight.data());
  gradients.second_weight_gradient = output<float>(d_second_weight, "d_second_weight",
                                                   {call.deep_branches, 2, channels, channels});
  py::gil_scoped_release unlocked;
  kernels.conv_backward(call, gradients, threads);
}

}  // namespace fastcbm

// Each op is a class: it packs its weights once, and is then called on batches.
#include <pybind11/stl.h>

#include <numeric>
#include <optional>
#include <vector>

#include "bindings/views.h"

namespace fastcbm {
namespace {

using cpu::Kernels;

class Linear {
 public:
  Linear(const Kernels& kernels, const py::array& weight, py::array bias, int threads)
      : kernels_(kernels), bias_(bias) {
    const float* values = input<float>(weight, "weight", {kAny, kAny});
    require(weight.size() > 0, "weight", "must not be empty");
    width_ = weight.shape(1);
    weight_ = kernels.pack_linear(values, weight.shape(0), width_, threads);
  }

  void apply(const py::array& x, py::array out, int threads) const {
    cpu::LinearCall call = call_on(x);
    call.out = output<float>(out, "out", {call.count, weight_.columns});
    py::gil_scoped_release unlocked;
    kernels_.linear(call, threads);
  }

  void fill_table(const py::array& x, py::array table, const py::array& rows, int threads) const {
    cpu::LinearCall call = call_on(x);
    const cpu::Table view = table_view(kernels_, table, weight_.columns, rows);
    check_shape(rows, "rows", {call.count});
    call.out = table.mutable_data();
    call.out_stride = view.stride;
    call.table_rows = view.rows;
    py::gil_scoped_release unlocked;
    kernels_.linear(call, threads);
  }

 private:
  cpu::LinearCall call_on(const py::array& x) const {
    return {&weight_,
            input<float>(bias_, "bias", {weight_.columns}),
            input<float>(x, "x", {kAny, width_}),
            width_,
            width_,
            x.shape(0),
            nullptr,
            weight_.columns,
            nullptr};
  }

  const Kernels& kernels_;
  py::array bias_;
  cpu::Matrix weight_;
  int width_;
};

class Conv {
 public:
  Conv(const Kernels& kernels, std::vector<int> windows, py::array first_bias,
       const py::array& second_weight, py::array second_bias, int threads)
      : kernels_(kernels), windows_(std::move(windows)), biases_{first_bias, second_bias} {
    require(!windows_.empty() && *std::min_element(windows_.begin(), windows_.end()) > 0, "windows",
            "must be positive");
    call_.windows = windows_.data();
    call_.branches = windows_.size();
    call_.first_bias = input<float>(first_bias, "first_bias", {call_.branches, kAny});
    const int channels = call_.channels = checked_width(first_bias.shape(1), "channels");
    call_.second_bias = input<float>(second_bias, "second_bias", {kAny, channels});
    const int deep = call_.deep_branches = second_bias.shape(0);
    require(deep <= call_.branches, "second_bias", "has more branches than there are windows");
    const float* values =
        input<float>(second_weight, "second_weight", {deep, 2, channels, channels});
    weight_ = kernels.pack_conv(values, deep, channels, threads);
    call_.second_weight = weight_.data();
  }

  void apply(const py::array& table, const py::array& rows, const py::array& offsets,
             py::array pooled, int threads) const {
    cpu::ConvCall call = call_;
    const int64_t taps = std::accumulate(windows_.begin(), windows_.end(), int64_t{0});
    call.table = table_view(kernels_, table, taps * call.channels, rows);
    call.texts = texts_view(offsets, rows.size());
    call.pooled =
        output<float>(pooled, "pooled", {call.texts.count, call.branches * call.channels});
    py::gil_scoped_release unlocked;
    kernels_.conv(call, threads);
  }

 private:
  const Kernels& kernels_;
  std::vector<int> windows_;
  py::array biases_[2];
  cpu::Matrices weight_;
  cpu::ConvCall call_ = {};
};

class Lstm {
 public:
  Lstm(const Kernels& kernels, const py::array& recurrent_weight, int threads) : kernels_(kernels) {
    const float* values = input<float>(recurrent_weight, "recurrent_weight", {2, kAny, kAny});
    hidden_ = checked_width(recurrent_weight.shape(2), "hidden");
    check_shape(recurrent_weight, "recurrent_weight", {2, 4 * hidden_, hidden_});
    weight_ = kernels.pack_lstm(values, hidden_, threads);
  }

  void apply(const py::array& table, const py::array& rows, const py::array& offsets, py::array x,
             int threads) const {
    const cpu::LstmCall call = {table_view(kernels_, table, 8 * hidden_, rows),
                                texts_view(offsets, rows.size()), hidden_, weight_.data(),
                                output<float>(x, "x", {rows.size(), hidden_})};
    py::gil_scoped_release unlocked;
    kernels_.lstm(call, threads);
  }

 private:
  const Kernels& kernels_;
  cpu::Matrices weight_;
  int hidden_;
};

class MixAttention {
 public:
  MixAttention(const Kernels& kernels, const py::array& weight, py::array bias, py::array mixing,
               int threads)
      : kernels_(kernels), arrays_{bias, mixing} {
    const float* values = input<float>(weight, "weight", {3, kAny, kAny});
    call_.width = checked_width(weight.shape(2), "width");
    call_.bias = input<float>(bias, "bias", {3, weight.shape(1)});
    call_.mixing = input<float>(mixing, "mixing", {kAny, kAny});
    const int heads = call_.heads = mixing.shape(0);
    require(heads > 0 && mixing.shape(1) == heads && weight.shape(1) % heads == 0, "mixing",
            "must be square, with a row for each head");
    call_.head_width = checked_width(weight.shape(1) / heads, "head_width");
    weight_ = kernels.pack_mix_attention(values, heads, call_.head_width, call_.width, threads);
    call_.weight = weight_.data();
  }

  void apply(const py::array& x, const py::array& offsets, py::array pooled,
             std::optional<py::array> received, int threads) const {
    cpu::MixAttentionCall call = call_;
    call.x = input<float>(x, "x", {kAny, call.width});
    call.texts = texts_view(offsets, x.shape(0));
    call.pooled = output<float>(pooled, "pooled", {call.texts.count, call.heads * call.head_width});
    if (received) call.received = output<float>(*received, "received", {x.shape(0), call.heads});
    py::gil_scoped_release unlocked;
    kernels_.mix_attention(call, threads);
  }

 private:
  const Kernels& kernels_;
  py::array arrays_[2];
  cpu::Matrices weight_;
  cpu::MixAttentionCall call_ = {};
};

}  // namespace

void bind_cpu(py::module_& module) {
  py::class_<Kernels>(module, "Kernels")
      .def_readonly("table_item_bytes", &Kernels::table_item_bytes);
  py::class_<cpu::Build>(module, "Build")
      .def_readonly("isa", &cpu::Build::isa)
      .def_readonly("has_bf16_dot", &cpu::Build::has_bf16_dot)
      .def_readonly("has_int8_dot", &cpu::Build::has_int8_dot)
      .def_readonly("fp32", &cpu::Build::fp32)
      .def_readonly("bf16", &cpu::Build::bf16)
      .def_readonly("int8", &cpu::Build::int8);
  module.def("supported_builds", &cpu::supported_builds, py::return_value_policy::reference);

  py::class_<Linear>(module, "Linear")
      .def(py::init<const Kernels&, const py::array&, py::array, int>())
      .def("apply", &Linear::apply)
      .def("fill_table", &Linear::fill_table);
  py::class_<Conv>(module, "Conv")
      .def(
          py::init<const Kernels&, std::vector<int>, py::array, const py::array&, py::array, int>())
      .def("apply", &Conv::apply);
  py::class_<Lstm>(module, "Lstm")
      .def(py::init<const Kernels&, const py::array&, int>())
      .def("apply", &Lstm::apply);
  py::class_<MixAttention>(module, "MixAttention")
      .def(py::init<const Kernels&, const py::array&, py::array, py::array, int>())
      .def("apply", &MixAttention::apply);
}

}  // namespace fastcbm

#pragma once

#include "bindings/views.h"

namespace fastcbm {

// The parts of a call that follow from the widths of x and of all heads together.
inline cpu::MixAttentionCall attention_shape(const py::array& mixing, int64_t width,
                                             int64_t heads_width) {
  cpu::MixAttentionCall call = {};
  call.mixing = input<float>(mixing, "mixing", {kAny, kAny});
  call.heads = mixing.shape(0);
  require(call.heads > 0 && mixing.shape(1) == call.heads && heads_width % call.heads == 0,
          "mixing", "must be square, with a row for each head");
  call.width = checked_width(width, "width");
  call.head_width = checked_width(heads_width / call.heads, "head_width");
  return call;
}

class MixAttention {
 public:
  MixAttention(const cpu::Kernels& kernels, const py::array& weight, py::array bias,
               py::array mixing, int threads)
      : kernels_(kernels), arrays_{bias, mixing} {
    const float* values = input<float>(weight, "weight", {3, kAny, kAny});
    call_ = attention_shape(mixing, weight.shape(2), weight.shape(1));
    call_.bias = input<float>(bias, "bias", {3, weight.shape(1)});
    weight_ =
        kernels.pack_mix_attention(values, call_.heads, call_.head_width, call_.width, threads);
    call_.weight = weight_.data();
  }

  void apply(const py::array& x, const py::array& offsets, py::array pooled, Optional received,
             int threads, Optional queries_keys, Optional summaries) const {
    cpu::MixAttentionCall call = call_;
    const int heads_width = call.heads * call.head_width;
    call.x = input<float>(x, "x", {kAny, call.width});
    call.texts = texts_view(offsets, x.shape(0));
    call.pooled = output<float>(pooled, "pooled", {call.texts.count, heads_width});
    if (received) call.received = output<float>(*received, "received", {x.shape(0), call.heads});
    if (queries_keys) {
      call.queries_keys =
          output_items(kernels_, *queries_keys, "queries_keys", {x.shape(0), 2 * heads_width});
      call.summaries =
          output<float>(summaries.value(), "summaries", {call.texts.count, call.heads, call.width});
    }
    py::gil_scoped_release unlocked;
    kernels_.mix_attention(call, threads);
  }

 private:
  const cpu::Kernels& kernels_;
  py::array arrays_[2];
  cpu::Matrices weight_;
  cpu::MixAttentionCall call_;
};

inline void mix_attention_backward(const cpu::Kernels& kernels, const py::array& d_summaries,
                                   const py::array& d_received, const py::array& x,
                                   const py::array& offsets, const py::array& mixing,
                                   py::array received, py::array queries_keys, py::array d_x,
                                   py::array d_queries_keys, py::array d_mixing, int threads) {
  require_training(kernels);
  const float* inputs = input<float>(x, "x", {kAny, kAny});
  const int64_t tokens = x.shape(0);
  void* saved = output_items(kernels, queries_keys, "queries_keys", {tokens, kAny});
  cpu::MixAttentionCall call = attention_shape(mixing, x.shape(1), queries_keys.shape(1) / 2);
  const auto both = {tokens, int64_t(2) * call.heads * call.head_width};
  check_shape(queries_keys, "queries_keys", both);
  call.x = inputs;
  call.texts = texts_view(offsets, tokens);
  call.queries_keys = saved;
  call.received = output<float>(received, "received", {tokens, call.heads});
  const cpu::MixAttentionGradients gradients = {
      .summaries =
          input<float>(d_summaries, "d_summaries", {call.texts.count, call.heads, call.width}),
      .received = input<float>(d_received, "d_received", {tokens, call.heads}),
      .x = output<float>(d_x, "d_x", {tokens, call.width}),
      .queries_keys = output_items(kernels, d_queries_keys, "d_queries_keys", both),
      .mixing = output<float>(d_mixing, "d_mixing", {call.texts.count, call.heads, call.heads}),
  };
  py::gil_scoped_release unlocked;
  kernels.mix_attention_backward(call, gradients, threads);
}

}  // namespace fastcbm

// The launchers for Python. A tensor crosses as (address, dtype, shape), and is contiguous. Row
// numbers and offsets are on the device, so they cannot be checked here without waiting for it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/kernels.h"

namespace py = pybind11;

namespace fastcbm {
namespace {

using namespace cuda;
using Shape = std::vector<int64_t>;
using View = std::tuple<uintptr_t, std::string, Shape>;
using Where = std::tuple<int, uintptr_t, bool>;

constexpr int64_t kMostPositions = 1 << 27;  // Times eight heads, it fits in 32 bits.

void require(bool holds, const std::string& rule) {
  if (!holds) throw py::value_error(rule);
}

int64_t size_of(const View& view, size_t axis) { return std::get<Shape>(view).at(axis); }

// Checks each view against the shape that the call implies.
struct Checker {
  Target target;

  explicit Checker(Where where)
      : target{std::get<0>(where), std::get<1>(where), std::get<2>(where)} {}

  template <class Item>
  Item* pointer(const View& view, const char* name, const char* dtype, const Shape& shape,
                int alignment = sizeof(Item)) const {
    const auto& [address, given_dtype, given_shape] = view;
    require(given_dtype == dtype, std::string(name) + " must be " + dtype);
    require(given_shape == shape, std::string(name) + " has the wrong shape");
    require(address % alignment == 0, std::string(name) + " is not aligned");
    return reinterpret_cast<Item*>(address);
  }
  void* halves(const View& view, const char* name, const Shape& shape) const {
    return pointer<char>(view, name, target.bf16 ? "bfloat16" : "float16", shape, 16);
  }
  float* floats(const View& view, const char* name, const Shape& shape) const {
    return pointer<float>(view, name, "float32", shape);
  }
  int32_t* ints(const View& view, const char* name, const Shape& shape) const {
    return pointer<int32_t>(view, name, "int32", shape);
  }
  int64_t* longs(const View& view, const char* name, const Shape& shape) const {
    return pointer<int64_t>(view, name, "int64", shape);
  }
  Texts texts(const View& offsets, int64_t tokens) const {
    const int64_t count = size_of(offsets, 0) - 1;
    require(count >= (tokens > 0) && count + tokens <= kMostPositions,
            "too few offsets, or too large a batch");
    return {longs(offsets, "offsets", {count + 1}), int(count), int(tokens)};
  }
};

ConvCall conv_call(const Checker& check, const View& table, const View& rows, const View& offsets,
                   const std::vector<int>& windows, const View& first_bias, int64_t deep_branches) {
  ConvCall call = {};
  call.branches = windows.size();
  call.deep_branches = deep_branches;
  call.channels = size_of(first_bias, 1);
  require(call.branches <= kMostBranches && deep_branches <= call.branches, "too many branches");
  require(call.channels > 0 && call.channels % kChannelStep == 0 && call.channels <= kMostChannels,
          "channels must be 128 or 256");
  for (int i = 0; i < call.branches; ++i) {
    call.first_taps[i + 1] = call.first_taps[i] + windows[i];
    require(windows[i] > 0 && call.first_taps[i + 1] <= kMostTaps,
            "windows must be positive, and add up to 64 at most");
  }
  call.table = check.halves(table, "table",
                            {size_of(table, 0), call.first_taps[call.branches] * call.channels});
  call.texts = check.texts(offsets, size_of(rows, 0));
  call.rows = check.ints(rows, "rows", {call.texts.tokens});
  call.first_bias = check.floats(first_bias, "first_bias", {call.branches, call.channels});
  return call;
}

void bound_conv(Where where, View table, View rows, View offsets, std::vector<int> windows,
                View first_bias, View second_weight, View second_bias, View best) {
  const Checker check(where);
  ConvCall call =
      conv_call(check, table, rows, offsets, windows, first_bias, size_of(second_bias, 0));
  call.second_weight = check.halves(second_weight, "second_weight",
                                    {call.deep_branches, 2, call.channels, call.channels});
  call.second_bias = check.floats(second_bias, "second_bias", {call.deep_branches, call.channels});
  call.best = check.pointer<uint64_t>(best, "best", "int64",
                                      {call.texts.count, call.branches * call.channels});
  conv(call, check.target);
}

void bound_conv_backward(Where where, View table, View rows, View offsets, std::vector<int> windows,
                         View first_bias, View d_pooled, View winners, View maps, View d_outputs) {
  const Checker check(where);
  ConvCall call = conv_call(check, table, rows, offsets, windows, first_bias, size_of(maps, 0));
  const Shape pooled = {call.texts.count, call.branches * call.channels};
  const int64_t positions = call.texts.count + call.texts.tokens;
  call.d_pooled = check.floats(d_pooled, "d_pooled", pooled);
  call.winners = check.ints(winners, "winners", pooled);
  call.maps = check.halves(maps, "maps", {call.deep_branches, positions, call.channels});
  call.d_outputs = check.halves(d_outputs, "d_outputs", {call.branches, positions, call.channels});
  conv_backward(call, check.target);
}

// The source is [planes, positions, columns]. Each block is (plane, first column, shift).
void bound_table_gradient(Where where, View source, std::vector<std::tuple<int, int, int>> blocks,
                          View order, View row_ends, std::optional<View> text_of, View offsets,
                          View table) {
  const Checker check(where);
  const Texts texts = check.texts(offsets, size_of(order, 0));
  TableGradientCall call = {};
  const int64_t planes = size_of(source, 0), positions = texts.tokens + (text_of ? texts.count : 0);
  call.source_stride = size_of(source, 2);
  call.source = check.halves(source, "source", {planes, positions, call.source_stride});
  call.blocks = blocks.size();
  require(call.blocks > 0 && call.blocks <= kMostTaps, "too many blocks");
  call.block_width = size_of(table, 1) / call.blocks;
  require(
      call.block_width % 8 == 0 && call.block_width <= kMostChannels && call.source_stride % 8 == 0,
      "blocks have the wrong width");
  for (int i = 0; i < call.blocks; ++i) {
    const auto [plane, column, shift] = blocks[i];
    require(std::min({plane, column, shift}) >= 0 && plane < planes && column % 8 == 0 &&
                column + call.block_width <= call.source_stride,
            "a block lies outside the source");
    call.block_starts[i] = plane * positions * call.source_stride + column;
    call.shifts[i] = shift;
  }
  call.table_rows = size_of(table, 0);
  call.table = check.halves(table, "table", {call.table_rows, call.blocks * call.block_width});
  call.order = check.longs(order, "order", {texts.tokens});
  call.row_ends = check.longs(row_ends, "row_ends", {call.table_rows});
  call.text_of = text_of ? check.longs(*text_of, "text_of", {texts.tokens}) : nullptr;
  call.offsets = texts.offsets;
  table_gradient(call, check.target);
}

LstmCall lstm_call(const Checker& check, const View& offsets, const View& order, const View& weight,
                   int64_t tokens, const std::optional<View>& factors) {
  LstmCall call = {};
  call.texts = check.texts(offsets, tokens);
  call.order = check.longs(order, "order", {call.texts.count});
  call.hidden = 16 * size_of(weight, 1);
  require(call.hidden == 128 || call.hidden == 256, "hidden must be 128 or 256");
  call.weight = check.halves(weight, "weight", {2, call.hidden / 16, call.hidden / 16, 4, 32, 8});
  if (factors) call.factors = check.halves(*factors, "factors", {tokens, 2, 6 * call.hidden});
  return call;
}

void bound_lstm(Where where, View table, View rows, View offsets, View order, View weight,
                View states, std::optional<View> factors, std::optional<View> previous) {
  const Checker check(where);
  LstmCall call = lstm_call(check, offsets, order, weight, size_of(rows, 0), factors);
  call.table = check.halves(table, "table", {size_of(table, 0), 8 * call.hidden});
  call.rows = check.ints(rows, "rows", {call.texts.tokens});
  call.states = check.halves(states, "states", {call.texts.tokens, 2, call.hidden});
  if (factors)
    call.previous = check.halves(previous.value(), "previous", {call.texts.tokens, 2, call.hidden});
  lstm(call, check.target);
}

void bound_lstm_backward(Where where, View d_x, View factors, View offsets, View order, View weight,
                         View d_gates) {
  const Checker check(where);
  LstmCall call = lstm_call(check, offsets, order, weight, size_of(d_x, 0), factors);
  call.d_x = check.floats(d_x, "d_x", {call.texts.tokens, call.hidden});
  call.d_gates = check.halves(d_gates, "d_gates", {call.texts.tokens, 2, 4 * call.hidden});
  lstm_backward(call, check.target);
}

MixAttentionCall attention_call(const Checker& check, const View& x, const View& offsets,
                                const View& queries_keys, const View& mixing, const View& log_sums,
                                const View& received, const View& summaries) {
  MixAttentionCall call = {};
  call.texts = check.texts(offsets, size_of(x, 0));
  const int64_t tokens = call.texts.tokens, heads = call.heads = size_of(mixing, 0),
                width = call.width = size_of(x, 1);
  require(heads == 4 || heads == 8, "there must be 4 or 8 heads");
  call.x = check.floats(x, "x", {tokens, width});
  call.queries_keys = check.halves(queries_keys, "queries_keys", {tokens, 2 * heads * kHeadWidth});
  call.mixing = check.floats(mixing, "mixing", {heads, heads});
  call.log_sums = check.floats(log_sums, "log_sums", {tokens, heads});
  call.received = check.floats(received, "received", {tokens, heads});
  call.summaries = check.floats(summaries, "summaries", {call.texts.count, heads, width});
  return call;
}

void bound_mix_attention(Where where, View x, View offsets, View queries_keys, View mixing,
                         View log_sums, View received, View summaries) {
  const Checker check(where);
  mix_attention(
      attention_call(check, x, offsets, queries_keys, mixing, log_sums, received, summaries),
      check.target);
}

void bound_mix_attention_backward(Where where, View x, View offsets, View queries_keys, View mixing,
                                  View log_sums, View received, View d_summaries, View pulls,
                                  View means, View d_x, View d_queries_keys, View d_mixing) {
  const Checker check(where);
  MixAttentionCall call =
      attention_call(check, x, offsets, queries_keys, mixing, log_sums, received, d_summaries);
  const int64_t tokens = call.texts.tokens;
  call.pulls = check.floats(pulls, "pulls", {tokens, call.heads});
  call.means = check.floats(means, "means", {tokens, call.heads});
  call.d_x = check.floats(d_x, "d_x", {tokens, call.width});
  call.d_queries_keys =
      check.halves(d_queries_keys, "d_queries_keys", std::get<Shape>(queries_keys));
  call.d_mixing = check.floats(d_mixing, "d_mixing",
                               {attention_tiles(call.texts.count, tokens), call.heads, call.heads});
  mix_attention_backward(call, check.target);
}

void bound_probe(Where where, View given, View results) {
  const Checker check(where);
  probe({check.halves(given, "given", {64, 8}),
         check.pointer<uint32_t>(results, "results", "int32", {32, kProbeResults})},
        check.target);
}

}  // namespace

void bind_cuda(py::module_& module) {
  module.def("device_count", &device_count);
  module.def("attention_tiles", &attention_tiles);
  module.def("conv", &bound_conv);
  module.def("conv_backward", &bound_conv_backward);
  module.def("table_gradient", &bound_table_gradient);
  module.def("lstm", &bound_lstm);
  module.def("lstm_backward", &bound_lstm_backward);
  module.def("mix_attention", &bound_mix_attention);
  module.def("mix_attention_backward", &bound_mix_attention_backward);
  module.def("probe", &bound_probe);
}

}  // namespace fastcbm

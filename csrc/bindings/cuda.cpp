// The launchers for Python. A tensor crosses as (address, dtype, shape), and is contiguous. Row
// numbers and offsets are on the device, so they cannot be checked here without waiting for it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <numeric>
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
  const char* half_name() const { return target.bf16 ? "bfloat16" : "float16"; }
  void* halves(const View& view, const char* name, const Shape& shape) const {
    return pointer<char>(view, name, half_name(), shape, 16);
  }
  float* floats(const View& view, const char* name, const Shape& shape) const {
    return pointer<float>(view, name, "float32", shape, 16);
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
                   const std::vector<int>& windows, const View& first_bias, const View& pooled,
                   const View& winners, int64_t deep_branches) {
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
  call.first_bias = check.halves(first_bias, "first_bias", {call.branches, call.channels});
  const Shape features = {call.texts.count, call.branches * call.channels};
  call.pooled = check.halves(pooled, "pooled", features);
  call.winners = check.pointer<int32_t>(winners, "winners", "int32", features, 16);
  return call;
}

void bound_conv(Where where, View table, View rows, View offsets, std::vector<int> windows,
                View first_bias, View pooled, View winners, View second_weight, View second_bias,
                View best) {
  const Checker check(where);
  ConvCall call = conv_call(check, table, rows, offsets, windows, first_bias, pooled, winners,
                            size_of(second_bias, 0));
  call.second_weight = check.halves(second_weight, "second_weight",
                                    {call.deep_branches, 2, call.channels, call.channels});
  call.second_bias = check.halves(second_bias, "second_bias", {call.deep_branches, call.channels});
  const int64_t slots = conv_slots(call.texts.count, call.texts.tokens);
  call.best = check.ints(best, "best", {slots, call.branches * call.channels});
  conv(call, check.target);
}

void bound_conv_backward(Where where, View table, View rows, View offsets, std::vector<int> windows,
                         View first_bias, View d_pooled, View winners, View maps, View d_maps,
                         View places) {
  const Checker check(where);
  ConvCall call = conv_call(check, table, rows, offsets, windows, first_bias, d_pooled, winners,
                            size_of(maps, 0));
  const int64_t positions = call.texts.count + call.texts.tokens;
  call.maps = check.halves(maps, "maps", {call.deep_branches, positions, call.channels});
  call.d_maps = check.halves(d_maps, "d_maps", {positions, call.branches, 3, call.channels});
  call.places = check.ints(places, "places", {call.texts.tokens, 2});
  conv_backward(call, check.target);
}

// The source is [positions, columns]. Each block is (first column, shift).
void bound_table_gradient(Where where, View source, std::vector<std::pair<int, int>> blocks,
                          View uses, std::optional<View> places, View table) {
  const Checker check(where);
  TableGradientCall call = {};
  call.source_stride = size_of(source, 1);
  call.source = check.halves(source, "source", {size_of(source, 0), call.source_stride});
  call.blocks = blocks.size();
  require(call.blocks > 0 && call.blocks <= kMostTaps, "too many blocks");
  call.block_width = size_of(table, 1) / call.blocks;
  require(call.block_width > 0 && call.block_width % 8 == 0 && call.source_stride % 8 == 0,
          "blocks have the wrong width");
  for (int i = 0; i < call.blocks; ++i) {
    const auto [column, shift] = blocks[i];
    require(std::min(column, shift) >= 0 && column % 8 == 0 &&
                column + call.block_width <= call.source_stride,
            "a block lies outside the source");
    call.block_starts[i] = column;
    call.shifts[i] = shift;
  }
  call.table_rows = size_of(table, 0);
  call.table = check.halves(table, "table", {call.table_rows, call.blocks * call.block_width});
  const int64_t tokens = size_of(places.value_or(source), 0);
  call.row_ends = check.ints(uses, "uses", {call.table_rows + tokens});
  call.order = call.row_ends + call.table_rows;
  if (places) call.places = check.ints(*places, "places", {tokens, 2});
  table_gradient(call, check.target);
}

LstmCall lstm_call(const Checker& check, const View& offsets, const std::optional<View>& order,
                   const std::optional<View>& mailboxes, const View& weight, int64_t tokens,
                   const std::optional<View>& factors) {
  LstmCall call = {};
  call.texts = check.texts(offsets, tokens);
  if (order) call.order = check.longs(*order, "order", {call.texts.count});
  call.hidden = size_of(weight, 2);
  require(call.hidden == 128 || call.hidden == 256, "hidden must be 128 or 256");
  call.weight = check.halves(weight, "weight", {2, 4 * call.hidden, call.hidden});
  if (mailboxes) {
    const int64_t words = lstm_mailbox_words(check.target.device, call.texts.count, call.hidden);
    call.mailboxes = check.pointer<uint64_t>(*mailboxes, "mailboxes", "int64", {words});
  }
  if (factors) call.factors = check.halves(*factors, "factors", {tokens, 2, 6 * call.hidden});
  return call;
}

void bound_lstm(Where where, View offsets, std::optional<View> order, std::optional<View> mailboxes,
                View weight, View table, View rows, View states, std::optional<View> factors,
                std::optional<View> previous) {
  const Checker check(where);
  LstmCall call = lstm_call(check, offsets, order, mailboxes, weight, size_of(rows, 0), factors);
  call.table = check.halves(table, "table", {size_of(table, 0), 8 * call.hidden});
  call.rows = check.ints(rows, "rows", {call.texts.tokens});
  call.states = check.halves(states, "states", {2, call.texts.tokens, call.hidden});
  if (factors)
    call.previous = check.halves(previous.value(), "previous", {call.texts.tokens, 2, call.hidden});
  lstm(call, check.target);
}

void bound_lstm_backward(Where where, View offsets, std::optional<View> order,
                         std::optional<View> mailboxes, View weight, View d_x, View factors,
                         View d_gates) {
  const Checker check(where);
  LstmCall call = lstm_call(check, offsets, order, mailboxes, weight, size_of(d_x, 0), factors);
  call.d_x = check.halves(d_x, "d_x", {call.texts.tokens, call.hidden});
  call.d_gates = check.halves(d_gates, "d_gates", {call.texts.tokens, 2, 4 * call.hidden});
  lstm_backward(call, check.target);
}

MixAttentionCall attention_call(const Checker& check, const View& x, const View& offsets,
                                const View& queries_keys, const View& mixing, const View& log_sums,
                                const View& received, const View& summaries, const View& pooled) {
  MixAttentionCall call = {};
  call.texts = check.texts(offsets, size_of(x, 0));
  const int64_t tokens = call.texts.tokens, heads = call.heads = size_of(mixing, 0),
                width = call.width = size_of(x, 1);
  require(heads == 4 || heads == 8, "there must be 4 or 8 heads");
  require(width > 0 && width % 2 == 0, "x must have an even width");
  call.x = check.halves(x, "x", {tokens, width});
  call.queries_keys = check.halves(queries_keys, "queries_keys", {tokens, 2 * heads * kHeadWidth});
  call.mixing = check.halves(mixing, "mixing", {heads, heads});
  call.log_sums = check.floats(log_sums, "log_sums", {tokens, heads});
  call.received = check.floats(received, "received", {tokens, heads});
  call.summaries = check.halves(summaries, "summaries", {call.texts.count, heads, width});
  call.pooled = check.halves(pooled, "pooled", {call.texts.count, heads * kHeadWidth});
  return call;
}

void bound_mix_attention(Where where, View x, View offsets, View queries_keys, View mixing,
                         View log_sums, View received, View summaries, View pooled,
                         View value_bias) {
  const Checker check(where);
  MixAttentionCall call = attention_call(check, x, offsets, queries_keys, mixing, log_sums,
                                         received, summaries, pooled);
  call.value_bias = check.halves(value_bias, "value_bias", {call.heads * kHeadWidth});
  mix_attention(call, check.target);
}

void bound_mix_attention_backward(Where where, View x, View offsets, View queries_keys, View mixing,
                                  View log_sums, View received, View d_summaries, View d_pooled,
                                  std::optional<View> d_received, View scratch, View d_x,
                                  View d_queries_keys, View d_small) {
  const Checker check(where);
  MixAttentionCall call = attention_call(check, x, offsets, queries_keys, mixing, log_sums,
                                         received, d_summaries, d_pooled);
  const int64_t tokens = call.texts.tokens, heads = call.heads;
  if (d_received)
    call.d_received = check.pointer<float>(*d_received, "d_received", "float32", {tokens, heads});
  call.pulls = check.floats(scratch, "scratch", {2, tokens, heads});
  call.means = call.pulls + tokens * heads;
  call.d_x = check.halves(d_x, "d_x", {tokens, call.width});
  call.d_queries_keys =
      check.halves(d_queries_keys, "d_queries_keys", std::get<Shape>(queries_keys));
  const int64_t tiles = attention_tiles(call.texts.count, tokens);
  call.d_small = check.halves(d_small, "d_small", {tiles, heads * (3 * kHeadWidth + heads)});
  mix_attention_backward(call, check.target);
}

StepCall step_call(const Checker& check, const View& weights, const View& gradients,
                   const View& embeddings, const View& rows, const View& kept,
                   const View& d_vectors) {
  StepCall call = {};
  call.size = size_of(weights, 0);
  call.distinct = size_of(rows, 0);
  call.padded_rows = size_of(kept, 0);
  call.width = size_of(embeddings, 1);
  require(call.size % kWeightStep == 0, "the weights are not padded");
  require(call.distinct <= call.padded_rows && size_of(kept, 0) * call.width < INT32_MAX,
          "too many rows");
  call.weights = check.floats(weights, "weights", {call.size});
  call.gradients = check.floats(gradients, "gradients", {call.size + kWeightStep});
  call.embeddings = check.floats(embeddings, "embeddings", {size_of(embeddings, 0), call.width});
  call.rows = check.ints(rows, "rows", {call.distinct});
  call.kept = check.floats(kept, "kept", {call.padded_rows, call.width});
  call.d_vectors = check.floats(d_vectors, "d_vectors", {call.padded_rows, call.width});
  return call;
}

void bound_start_step(Where where, View weights, View gradients, View embeddings, View rows,
                      View kept, View d_vectors, View weight_halves, View vectors,
                      View vector_halves, View head_mask, uint64_t seed, int dropped_of_vectors,
                      int dropped_of_head) {
  const Checker check(where);
  const StepCall step = step_call(check, weights, gradients, embeddings, rows, kept, d_vectors);
  const int64_t texts = size_of(head_mask, 0), features = size_of(head_mask, 1);
  start_step({step, check.halves(weight_halves, "weight_halves", {step.size}),
              check.floats(vectors, "vectors", {step.padded_rows, step.width}),
              check.halves(vector_halves, "vector_halves", {step.padded_rows, step.width}),
              check.floats(head_mask, "head_mask", {texts, features}), texts * features, seed,
              dropped_of_vectors, dropped_of_head},
             check.target);
}

// The views are a source, the sum that it is added to, the next source, and so on.
void bound_accumulate(Where where, py::args views) {
  const Checker check(where);
  AccumulateCall call = {};
  call.tensors = views.size() / 2;
  require(call.tensors <= kMostTensors && views.size() % 2 == 0, "too many tensors");
  for (int i = 0; i < call.tensors; ++i) {
    const auto source = views[2 * i].cast<View>(), sum = views[2 * i + 1].cast<View>();
    const Shape& shape = std::get<Shape>(sum);
    call.is_float[i] = std::get<std::string>(source) == "float32";
    call.sources[i] = check.pointer<char>(source, "a source",
                                          call.is_float[i] ? "float32" : check.half_name(), shape);
    call.sums[i] = check.floats(sum, "a sum", shape);
    call.sizes[i] = std::accumulate(shape.begin(), shape.end(), int64_t(1), std::multiplies());
    call.first_blocks[i + 1] =
        call.first_blocks[i] + (call.sizes[i] + kWeightStep - 1) / kWeightStep;
  }
  accumulate(call, check.target);
}

// Weight i starts at starts[i], and the last start is where they end.
void bound_adam(Where where, View weights, View gradients, View embeddings, View rows, View kept,
                View d_vectors, View moments, View embeddings_moments, std::vector<int64_t> starts,
                std::vector<float> rates, float embeddings_rate, float decay,
                std::pair<double, double> betas, float epsilon, int64_t number) {
  const Checker check(where);
  AdamCall call = {};
  call.step = step_call(check, weights, gradients, embeddings, rows, kept, d_vectors);
  call.first = check.floats(moments, "moments", {2, call.step.size});
  call.second = call.first + call.step.size;
  const int64_t table_rows = size_of(embeddings, 0);
  call.embeddings_first =
      check.floats(embeddings_moments, "embeddings_moments", {2, table_rows, call.step.width});
  call.embeddings_second = call.embeddings_first + table_rows * call.step.width;
  call.tensors = rates.size();
  require(call.tensors <= kMostTensors && starts.size() == rates.size() + 1 &&
              starts.back() == call.step.size,
          "the starts do not fit the weights");
  std::ranges::copy(rates, call.rates);
  std::ranges::transform(starts, call.first_blocks, [](int64_t at) { return at / kWeightStep; });
  call.embeddings_rate = embeddings_rate;
  call.decay = decay;
  call.epsilon = epsilon;
  call.first_share = 1 - betas.first;
  call.second_share = 1 - betas.second;
  call.first_correction = 1 / (1 - std::pow(betas.first, number));
  call.second_correction = 1 / (1 - std::pow(betas.second, number));
  adam(call, check.target);
}

void bound_probe(Where where, View given, View results) {
  const Checker check(where);
  probe({check.halves(given, "given", {64, 8}),
         check.pointer<uint32_t>(results, "results", "int32", {32, kProbeResults})},
        check.target);
}

}  // namespace

void bind_cuda(py::module_& module) {
  module.attr("WEIGHT_STEP") = kWeightStep;
  module.def("driver", [] {
    const Driver found = driver();
    return std::tuple(found.devices, found.version, found.built_for);
  });
  module.def("has_clusters", &has_clusters);
  module.def("lstm_mailbox_words", &lstm_mailbox_words);
  module.def("conv_slots", &conv_slots);
  module.def("attention_tiles", &attention_tiles);
  module.def("conv", &bound_conv);
  module.def("conv_backward", &bound_conv_backward);
  module.def("table_gradient", &bound_table_gradient);
  module.def("lstm", &bound_lstm);
  module.def("lstm_backward", &bound_lstm_backward);
  module.def("mix_attention", &bound_mix_attention);
  module.def("mix_attention_backward", &bound_mix_attention_backward);
  module.def("start_step", &bound_start_step);
  module.def("accumulate", &bound_accumulate);
  module.def("adam", &bound_adam);
  module.def("probe", &bound_probe);
}

}  // namespace fastcbm

// The kernels' one source. Each file in isa/ includes it inside a namespace of its own.

// clang-format off
#include "cpu/vector.h"
#include "cpu/precision.h"
#include "cpu/tile.h"
#include "cpu/matrix.h"
#include "cpu/sparse_row.h"
#include "cpu/linear.h"
#include "cpu/conv.h"
#include "cpu/lstm.h"
#include "cpu/mix_scores.h"
#include "cpu/mix_attention.h"
#include "cpu/table_gradient.h"
#include "cpu/conv_taps.h"
#include "cpu/conv_backward.h"
#include "cpu/conv_attention.h"
#include "cpu/lstm_backward.h"
#include "cpu/mix_attention_backward.h"
#include "cpu/state_attribution.h"
// clang-format on

template <class P>
constexpr Kernels kKernels = {
    .table_item_bytes = sizeof(typename P::TableItem),
    .pack_linear = pack_linear<P>,
    .linear = linear<P>,
    .pack_conv = pack_conv<P>,
    .conv = conv<P>,
    .conv_attention = conv_attention<P>,
    .pack_lstm = pack_lstm<P>,
    .lstm = lstm<P>,
    .pack_mix_attention = pack_mix_attention<P>,
    .mix_attention = mix_attention<P>,
    .state_attribution = state_attribution,
};

template <class P>
constexpr Kernels with_backward(Kernels kernels = kKernels<P>) {
  kernels.conv_backward = conv_backward<P>;
  kernels.conv_attention_backward = conv_attention_backward<P>;
  kernels.lstm_backward = lstm_backward<P>;
  kernels.mix_attention_backward = mix_attention_backward<P>;
  return kernels;
}

extern const Build kBuild = {
    kIsa, kHasBf16Dot, kHasInt8Dot, with_backward<Fp32>(), with_backward<Bf16>(), kKernels<Int8>};

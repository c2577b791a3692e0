// Runs each primitive once on given words. What a GPU returns is recorded, and the shim is held to
// it: otherwise the shim and the kernels could share a wrong layout, and pass.
#include "cuda/common.cuh"

namespace fastcbm::cuda {
namespace {

template <class T>
FASTCBM_KERNEL(kWarp, 1)
void probe_kernel(ProbeCall call) {
  const int lane = lane_index();
  const Eight* given = static_cast<const Eight*>(call.given);
  Eight* const tile = reinterpret_cast<Eight*>(shared_memory());
  copy_async(tile + lane, given + lane, lane != 5);
  wait_copies();
  sync_block();

  uint32_t plain[4], transposed[4];
  load_matrices(plain, tile + lane * 7 % kWarp);
  load_matrices<true>(transposed, tile + lane * 7 % kWarp);
  const Eight a = given[lane], b = given[kWarp + lane];
  float sums[4] = {1, 2, 3, 4};
  mma<T>(sums, a.pairs, b.pairs[0], b.pairs[1]);

  uint32_t* out = call.results + lane * kProbeResults;
  FASTCBM_UNROLL
  for (int i = 0; i < 4; ++i) {
    out[i] = plain[i];
    out[4 + i] = transposed[i];
    out[8 + i] = bits_of(sums[i]);
  }
  out[12] = pack<T>(unpack<T>(b.pairs[2], 1) * 1.003f, unpack<T>(b.pairs[3], 0));
  out[13] = shuffle_xor(a.pairs[0], 4);
  out[14] = shuffle(a.pairs[1], lane * 5 % kWarp);
  out[15] = count_lanes(unpack<T>(a.pairs[2], 0) > 0);
  out[16] = transpose(a.pairs[3]);
}

}  // namespace

Driver driver() { return find_driver(); }

void probe(const ProbeCall& call, Target target) {
  with_type(target, [&](auto type) {
    launch(probe_kernel<decltype(type)>, target, {1, 1, kWarp, kWarp * sizeof(Eight)}, call);
  });
}

}  // namespace fastcbm::cuda

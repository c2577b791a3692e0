// Every hardware primitive that the kernels use. tests/emulation/shim.h defines the same names on
// the CPU, so that the kernels' own source can be tested without a GPU.
#pragma once

#include "cuda/kernels.h"

namespace fastcbm::cuda {

struct Grid {
  int64_t blocks_x;
  int blocks_y, threads, shared_bytes = 0;
  // So many neighbouring blocks may wait for each other. Unless they are a cluster, the whole grid
  // must fit on the device at once.
  int team = 1;
  bool clustered = false;
};

}  // namespace fastcbm::cuda

#ifdef FASTCBM_EMULATED
#include "shim.h"
#else

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#define FASTCBM_KERNEL(threads, blocks_per_multiprocessor) \
  __global__ __launch_bounds__(threads, blocks_per_multiprocessor)
#define FASTCBM_DEVICE __device__ __forceinline__
#define FASTCBM_UNROLL _Pragma("unroll")
#define FASTCBM_ROLLED _Pragma("unroll 1")

namespace fastcbm::cuda {

using Bf16 = __nv_bfloat16;
using Fp16 = __half;

FASTCBM_DEVICE int thread_index() { return threadIdx.x; }
FASTCBM_DEVICE int block_x() { return blockIdx.x; }
FASTCBM_DEVICE int block_y() { return blockIdx.y; }
FASTCBM_DEVICE int blocks_x() { return gridDim.x; }
FASTCBM_DEVICE void sync_block() { __syncthreads(); }

FASTCBM_DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

template <class Value>
FASTCBM_DEVICE Value shuffle_xor(Value value, int distance) {
  return __shfl_xor_sync(0xFFFFFFFF, value, distance);
}

template <class Value>
FASTCBM_DEVICE Value shuffle(Value value, int lane) {
  return __shfl_sync(0xFFFFFFFF, value, lane);
}

FASTCBM_DEVICE int count_lanes(bool holds) { return __popc(__ballot_sync(0xFFFFFFFF, holds)); }

// Two 16-bit values in one register, the first in its low half.
template <class T>
FASTCBM_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, Bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class T>
FASTCBM_DEVICE float unpack(uint32_t pair, int half) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return __uint_as_float(half ? pair & 0xFFFF0000 : pair << 16);
  } else {
    return __half2float(__ushort_as_half(half ? pair >> 16 : pair & 0xFFFF));
  }
}

FASTCBM_DEVICE uint32_t bits_of(float x) { return __float_as_uint(x); }
FASTCBM_DEVICE float float_of(uint32_t bits) { return __uint_as_float(bits); }
FASTCBM_DEVICE float square_root(float x) { return sqrtf(x); }
FASTCBM_DEVICE float fast_log2(float x) { return __log2f(x); }
FASTCBM_DEVICE float fast_reciprocal(float x) { return __fdividef(1.0f, x); }
FASTCBM_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// It is off by up to 2^-11, as much as one rounding to fp16.
FASTCBM_DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// sums[16 x 8] += a[16 x 16] b[16 x 8], across a warp. With g = lane / 4 and t = lane % 4 * 2:
//   a[i] holds row g + 8 (i % 2), columns t + 8 (i / 2) and the next
//   b0 and b1 hold column g, rows t and t + 8 and the next
//   sums[i] is row g + 8 (i / 2), column t + i % 2
template <class T>
FASTCBM_DEVICE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define FASTCBM_MMA(type)                                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Bf16>) {
    FASTCBM_MMA("bf16");
  } else {
    FASTCBM_MMA("f16");
  }
#undef FASTCBM_MMA
}

// Loads four 8 x 8 matrices from shared memory. Lane 8 i + r points at row r of matrix i, and
// out[i] gets row g, columns t and t + 1 of that matrix, or of its transpose.
template <bool Transposed = false>
FASTCBM_DEVICE void load_matrices(uint32_t (&out)[4], const void* row) {
  const uint32_t address = __cvta_generic_to_shared(row);
#define FASTCBM_LDMATRIX(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                   \
               : "r"(address)                                                             \
               : "memory")
  if constexpr (Transposed) {
    FASTCBM_LDMATRIX(".trans");
  } else {
    FASTCBM_LDMATRIX("");
  }
#undef FASTCBM_LDMATRIX
}

// Transposes an 8 x 8 matrix, of which each lane holds row g, columns t and t + 1.
FASTCBM_DEVICE uint32_t transpose(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Starts copying 16 bytes to shared memory, or zeros where `real` is false.
FASTCBM_DEVICE void copy_async(void* to, const void* from, bool real = true) {
  const uint32_t address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
               "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after the next sync_block.
FASTCBM_DEVICE void wait_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Ends a group of copies, and waits for all groups but the latest.
FASTCBM_DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
FASTCBM_DEVICE void wait_older_copies() { asm volatile("cp.async.wait_group 1;" ::: "memory"); }

// A word that other blocks see whole, through the L2 cache.
FASTCBM_DEVICE void publish(uint64_t* at, uint64_t word) {
  asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}
FASTCBM_DEVICE uint64_t poll(const uint64_t* at) {
  uint64_t word;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
  return word;
}

// The blocks of a cluster write to each other's shared memory. A barrier there counts the bytes,
// and starts its next phase when as many have come as one thread told it to expect.
#if __CUDA_ARCH__ >= 900
#define FASTCBM_CLUSTER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define FASTCBM_CLUSTER_ASM(...) __trap()
#endif

FASTCBM_DEVICE uint32_t shared_address(const void* at) { return __cvta_generic_to_shared(at); }

FASTCBM_DEVICE void sync_cluster() {
  FASTCBM_CLUSTER_ASM("barrier.cluster.arrive; barrier.cluster.wait;" :: : "memory");
}
FASTCBM_DEVICE void start_barrier(uint64_t* barrier) {
  FASTCBM_CLUSTER_ASM(
      "mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
          shared_address(barrier)) : "memory");
}
FASTCBM_DEVICE void expect_bytes(uint64_t* barrier, int bytes) {
  FASTCBM_CLUSTER_ASM(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes) : "memory");
}
// Writes to where `at` and `barrier` are in that block of the cluster.
FASTCBM_DEVICE void send_word(int block, uint32_t* at, uint64_t* barrier, uint32_t word) {
  FASTCBM_CLUSTER_ASM(
      "{ .reg .b32 at, barrier;\n"
      "mapa.shared::cluster.u32 at, %0, %2;\n"
      "mapa.shared::cluster.u32 barrier, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [at], %3, [barrier]; }" ::"r"(
          shared_address(at)),
      "r"(shared_address(barrier)), "r"(block), "r"(word) : "memory");
}
FASTCBM_DEVICE void wait_phase(uint64_t* barrier, int parity) {
  FASTCBM_CLUSTER_ASM(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity) : "memory");
}
#undef FASTCBM_CLUSTER_ASM

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device));
  return value;
}
inline int shared_memory_limit(int device) {
  return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}
inline int multiprocessors(int device) { return attribute(cudaDevAttrMultiProcessorCount, device); }

// A card that has clusters may still be running code that was built for an older one.
template <class Arguments>
bool runs_in_clusters(void (*kernel)(Arguments), int device) {
  cudaFuncAttributes built;
  check(cudaSetDevice(device));
  check(cudaFuncGetAttributes(&built, kernel));
  return built.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch, device);
}

// Never allocates, synchronises or reads back, so that a CUDA graph can capture it.
template <class Arguments>
void launch(void (*kernel)(Arguments), Target target, Grid grid, Arguments arguments) {
  if (grid.blocks_x == 0 || grid.blocks_y == 0) return;
  check(cudaSetDevice(target.device));
  // Always the same value: another thread may be launching this kernel with another size.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shared_memory_limit(target.device)));
  cudaLaunchAttribute team = {};
  if (grid.clustered) {
    team.id = cudaLaunchAttributeClusterDimension;
    team.val.clusterDim = {unsigned(grid.team), 1, 1};
  } else {
    team.id = cudaLaunchAttributeCooperative;
    team.val.cooperative = 1;
  }
  const cudaLaunchConfig_t config = {dim3(grid.blocks_x, grid.blocks_y),
                                     dim3(grid.threads),
                                     size_t(grid.shared_bytes),
                                     reinterpret_cast<cudaStream_t>(target.stream),
                                     &team,
                                     grid.team > 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments));
}

inline Driver find_driver() {
  Driver driver = {};
  cudaDriverGetVersion(&driver.version);
  driver.built_for = CUDART_VERSION;
  if (cudaGetDeviceCount(&driver.devices) != cudaSuccess) driver.devices = 0;
  return driver;
}

}  // namespace fastcbm::cuda
#endif

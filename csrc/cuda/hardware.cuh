// Every hardware primitive that the kernels use. tests/emulation/shim.h defines the same names on
// the CPU, so that the kernels' own source can be tested without a GPU.
#pragma once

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

#define FASTCBM_KERNEL(threads) __global__ __launch_bounds__(threads, 1)
#define FASTCBM_DEVICE __device__ __forceinline__
#define FASTCBM_UNROLL _Pragma("unroll")
#define FASTCBM_ROLLED _Pragma("unroll 1")

namespace fastcbm::cuda {

using Bf16 = __nv_bfloat16;
using Fp16 = __half;

FASTCBM_DEVICE int thread_index() { return threadIdx.x; }
FASTCBM_DEVICE int block_x() { return blockIdx.x; }
FASTCBM_DEVICE int block_y() { return blockIdx.y; }
FASTCBM_DEVICE void sync_block() { __syncthreads(); }

FASTCBM_DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

template <class Value>
FASTCBM_DEVICE Value shuffle_xor(Value value, int distance) {
  return __shfl_xor_sync(0xFFFFFFFF, value, distance);
}

FASTCBM_DEVICE void atomic_max(uint64_t* at, uint64_t value) {
  atomicMax(reinterpret_cast<unsigned long long*>(at), static_cast<unsigned long long>(value));
}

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
FASTCBM_DEVICE float fast_log2(float x) { return __log2f(x); }
FASTCBM_DEVICE float fast_reciprocal(float x) { return __fdividef(1.0f, x); }
FASTCBM_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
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

// Starts copying 16 bytes to shared memory, or zeros where `real` is false.
FASTCBM_DEVICE void copy_async(void* to, const void* from, bool real = true) {
  const uint32_t address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
               "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after the next sync_block.
FASTCBM_DEVICE void wait_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline int shared_memory_limit(int device) {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return bytes;
}

// Never allocates, synchronises or reads back, so that a CUDA graph can capture it.
template <class Arguments>
void launch(void (*kernel)(Arguments), int device, uintptr_t stream, int64_t blocks_x, int blocks_y,
            int threads, int shared_bytes, Arguments arguments) {
  if (blocks_x == 0 || blocks_y == 0) return;
  check(cudaSetDevice(device));
  // Always the same value: another thread may be launching this kernel with another size.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shared_memory_limit(device)));
  void* parameters[] = {&arguments};
  check(cudaLaunchKernel(kernel, dim3(blocks_x, blocks_y), dim3(threads), parameters, shared_bytes,
                         reinterpret_cast<cudaStream_t>(stream)));
}

inline int count_devices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

}  // namespace fastcbm::cuda
#endif

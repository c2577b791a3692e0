// Included by each build before it switches instruction set. Compiler flags would also switch the
// standard library's inline functions, and the linker could hand that copy to every build.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__x86_64__)
// GCC 12 warns of the deliberately undefined registers in its own header.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/kernels.h"
#include "parallel.h"

#define FASTCBM_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define FASTCBM_BEGIN_TARGET(features) \
  FASTCBM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FASTCBM_END_TARGET FASTCBM_PRAGMA(clang attribute pop)
#else
#define FASTCBM_BEGIN_TARGET(features) \
  FASTCBM_PRAGMA(GCC push_options) FASTCBM_PRAGMA(GCC target(features))
#define FASTCBM_END_TARGET FASTCBM_PRAGMA(GCC pop_options)
#endif

#define FASTCBM_INLINE [[gnu::always_inline]] inline
#define FASTCBM_INLINE_LAMBDA __attribute__((always_inline))
#define FASTCBM_UNROLL FASTCBM_PRAGMA(GCC unroll 16)

// Declares Floats, Ints and Words, a register of each, and kLanes.
#define FASTCBM_VECTORS(bytes)                                \
  typedef float Floats __attribute__((vector_size(bytes)));   \
  typedef int32_t Ints __attribute__((vector_size(bytes)));   \
  typedef uint32_t Words __attribute__((vector_size(bytes))); \
  constexpr int kLanes = bytes / 4

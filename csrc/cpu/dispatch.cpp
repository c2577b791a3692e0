#include "cpu/kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fastcbm::cpu {

// clang-format off
namespace avx512 { extern const Build kBuild; }
namespace avx512_vnni { extern const Build kBuild; }
namespace avx2 { extern const Build kBuild; }
namespace neon { extern const Build kBuild; }
namespace portable { extern const Build kBuild; }
// clang-format on

static std::vector<const Build*> detect() {
  std::vector<const Build*> builds;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512bf16")) builds.push_back(&avx512::kBuild);
    builds.push_back(&avx512_vnni::kBuild);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    builds.push_back(&avx2::kBuild);
  }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  builds.push_back(&neon::kBuild);
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) builds.push_back(&neon::kBuild);
#endif
  builds.push_back(&portable::kBuild);
  return builds;
}

const std::vector<const Build*>& supported_builds() {
  static const std::vector<const Build*> builds = detect();
  return builds;
}

}  // namespace fastcbm::cpu

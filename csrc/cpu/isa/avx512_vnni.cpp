// AVX-512 with VNNI but no BF16: Cascade Lake and Ice Lake.
#ifdef __x86_64__
#include "cpu/isa/prelude.h"

FASTCBM_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")
namespace fastcbm::cpu::avx512_vnni {

constexpr const char* kIsa = "avx512_vnni";
#include "cpu/isa/avx512.h"

#include "cpu/build.h"

}  // namespace fastcbm::cpu::avx512_vnni
FASTCBM_END_TARGET
#endif

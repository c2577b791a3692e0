#include <pybind11/pybind11.h>

namespace fastcbm {
void bind_text(pybind11::module_& module);
void bind_ngram(pybind11::module_& module);
void bind_ngram_fit(pybind11::module_& module);
void bind_cbow(pybind11::module_& module);
void bind_attribution(pybind11::module_& module);
void bind_records(pybind11::module_& module);
void bind_cpu(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
}  // namespace fastcbm

PYBIND11_MODULE(_C, module) {
  fastcbm::bind_text(module);
  fastcbm::bind_ngram(module);
  fastcbm::bind_ngram_fit(module);
  fastcbm::bind_cbow(module);
  fastcbm::bind_attribution(module);
  fastcbm::bind_records(module);
  fastcbm::bind_cpu(module);
#ifdef FASTCBM_CUDA_ARCHITECTURES
  pybind11::module_ cuda = module.def_submodule("cuda");
  fastcbm::bind_cuda(cuda);
  module.attr("CUDA_ARCHITECTURES") = FASTCBM_CUDA_ARCHITECTURES;
#else
  module.attr("CUDA_ARCHITECTURES") = "";
#endif
}

#include <pybind11/pybind11.h>

namespace fastcbm {
void bind_text(pybind11::module_& module);
void bind_cpu(pybind11::module_& module);
}  // namespace fastcbm

PYBIND11_MODULE(_C, module) {
  fastcbm::bind_text(module);
  fastcbm::bind_cpu(module);
}

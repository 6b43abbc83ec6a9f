#include <torch/library.h>
#include <torch/version.h>

TORCH_LIBRARY(fused, m) {
  m.def("multiply_add", [](int64_t a, int64_t b, int64_t c) { return a * b + c; });
  m.def("built_for", [] { return std::string(TORCH_VERSION); });
}

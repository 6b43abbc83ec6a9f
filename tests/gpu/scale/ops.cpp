#include <ATen/core/Tensor.h>
#include <Python.h>
#include <torch/library.h>

enum Backend { backend_cpu, backend_cuda, backend_rocm };

// It takes a string, so that both compilers have to agree on the C++ library.
void launch(float *values, long count, const std::string &factor);

static at::Tensor scale(const at::Tensor &values, int64_t factor) {
  if constexpr (BACKEND != backend_cpu) {
    if (values.is_cuda()) {
      at::Tensor result = values.contiguous().clone();
      launch(result.data_ptr<float>(), result.numel(), std::to_string(factor));
      return result;
    }
  }
  return values.mul(factor);
}

TORCH_LIBRARY(scale, m) {
  m.def("scale", scale);
  m.def("backend", [] { return int64_t{BACKEND}; });
}

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }

// These narrow headers compile four times as fast as <torch/extension.h>, and need no Python.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>
#include <torch/version.h>

namespace {

// alpha * x + y
at::Tensor scale_add(const at::Tensor& x, const at::Tensor& y, double alpha) {
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y differ in shape");
  const at::Tensor dense_x = x.contiguous(), dense_y = y.contiguous();
  at::Tensor result = at::empty_like(dense_x);

  const float* xs = dense_x.const_data_ptr<float>();
  const float* ys = dense_y.const_data_ptr<float>();
  float* results = result.mutable_data_ptr<float>();
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    results[i] = static_cast<float>(alpha) * xs[i] + ys[i];
  }
  return result;
}

std::string built_for() { return TORCH_VERSION; }

}  // namespace

TORCH_LIBRARY(demo_ops, m) {
  m.def("scale_add(Tensor x, Tensor y, float alpha) -> Tensor");
  m.def("built_for() -> str", built_for);
}

TORCH_LIBRARY_IMPL(demo_ops, CPU, m) { m.impl("scale_add", scale_add); }

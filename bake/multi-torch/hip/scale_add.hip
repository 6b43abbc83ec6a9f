// The compiler's built-ins stand in for ROCm's headers.
#define __global__ __attribute__((global))

// result = alpha * x + y
extern "C" __global__ void scale_add(const float* x, const float* y, float alpha, float* result,
                                     unsigned count) {
  const unsigned i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() +
                     __builtin_amdgcn_workitem_id_x();
  if (i < count) result[i] = alpha * x[i] + y[i];
}

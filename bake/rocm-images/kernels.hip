// These declarations stand in for ROCm's headers.
struct dim3 {
  unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);

extern "C" __attribute__((global)) void relu(float* values) {
  float& value = values[__builtin_amdgcn_workitem_id_x()];
  if (value < 0) value = 0;
}

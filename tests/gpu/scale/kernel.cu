#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#include <string>

__global__ void scale_kernel(float *values, long count, float factor) {
  long index = blockIdx.x * long{256} + threadIdx.x;
  if (index < count) values[index] = fmaf(values[index], factor, 0);
}

void launch(float *values, long count, const std::string &factor) {
  scale_kernel<<<(count + 255) / 256, 256>>>(values, count, std::stol(factor));
}

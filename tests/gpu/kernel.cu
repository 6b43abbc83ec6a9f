#ifndef NO_KERNEL
__global__ void fill(int *out) { *out = 1; }
#endif

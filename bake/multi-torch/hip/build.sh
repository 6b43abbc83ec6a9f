#!/bin/sh
# Compiles the kernel into a code object for the GPU that GFX names, as hipModuleLoad takes it.
set -eu

clang++ -x hip -O2 -nogpulib -nogpuinc --offload-arch="${GFX:?}" \
  --offload-device-only --no-gpu-bundle-output -c hip/scale_add.hip -o kernels.co


# The nvcc of the CUDA that torch was built with, beside the headers and libraries that torch
# brought. With the driver's stub, a library that needs the driver can be loaded without a GPU.
FROM pip-torch AS with-cuda
ENV CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:$PATH
RUN --mount=type=tmpfs,target=/tmp/mamba set -e; \
    version=$(python3 -c 'import torch; print(torch.version.cuda or "")'); \
    CONDA_OVERRIDE_GLIBC=2.28 conda-forge "$CUDA_HOME" \
      "cuda-version=${version:?the torch that pip installed is not built for CUDA}" \
      cuda-nvcc-impl cuda-cudart-dev cuda-cccl cuda-driver-dev cuda-profiler-api; \
    cd "$CUDA_HOME"; rm -rf include; ln -s targets/*/include include; ln -s targets/*/lib lib64; \
    nvidia=$(python3 -c 'import nvidia; print(*nvidia.__path__)'); \
    link() { [ -e "$2" ] || ln -s "$1" "$2"; }; \
    for file in "$nvidia"/*/include/*; do link "$file" "include/${file##*/}"; done; \
    for file in "$nvidia"/*/lib/lib*.so.*; do \
      name=lib64/${file##*/}; link "$file" "$name"; link "$file" "${name%.so.*}.so"; \
    done; \
    mkdir driver; cp lib64/stubs/libcuda.so driver/libcuda.so.1; \
    echo "$PWD/driver" >/etc/ld.so.conf.d/zz-cuda-stub.conf; /sbin/ldconfig
ENV PYTHONWARNINGS="ignore:CUDA initialization"

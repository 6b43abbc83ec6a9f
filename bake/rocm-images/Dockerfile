ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS toolchain
RUN apt-get update \
 && apt-get install -y --no-install-recommends clang-22 clang-tools-22 lld-22 llvm-22 \
 && rm -rf /var/lib/apt/lists/*
ENV PATH=/usr/lib/llvm-22/bin:$PATH

FROM toolchain AS build
ARG PYTORCH_ROCM_ARCH
COPY kernels.hip .
RUN clang++ -x hip -O2 -fPIC -shared -nogpulib -nogpuinc -no-hip-rt -cuid=kernels \
      --offload-arch="$(echo "$PYTORCH_ROCM_ARCH" | tr ';' ,)" kernels.hip -o libkernels.so

FROM scratch AS export
COPY --from=build /libkernels.so /

FROM ${BASE_IMAGE} AS final
COPY --from=build /libkernels.so /usr/local/lib/

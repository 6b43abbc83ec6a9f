# One version of torch for the CPU, from conda-forge, and a C++ compiler.
# The stage `torch-bazel` adds Bazel, and `bazel` has Bazel without torch.
ARG BASE_IMAGE=mambaorg/micromamba:debian12-slim

FROM ${BASE_IMAGE} AS compiler
USER root
RUN command -v g++ || { \
      apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*; \
    }

FROM compiler AS torch
ARG TORCH
ENV PATH=/opt/torch/bin:$PATH
# The import compiles the few Python files that matter, where micromamba would compile thousands.
RUN --mount=type=tmpfs,target=/tmp/mamba \
    micromamba create --yes --quiet --no-pyc --always-copy --root-prefix /tmp/mamba \
      --prefix /opt/torch --override-channels -c conda-forge \
      python=3.11 "pytorch=${TORCH:?}.*=cpu_generic*" pip setuptools wheel \
 && python3 -c "import torch.utils.cpp_extension"

FROM compiler AS bazel
ARG BAZEL_VERSION
ENV PATH=$PATH:/opt/bazel/bin JAVA_HOME=/opt/bazel/lib/jvm
# Bazel takes any file of its own that is not dated far ahead for a damaged one.
RUN --mount=type=tmpfs,target=/tmp/mamba \
    micromamba create --yes --quiet --always-copy --root-prefix /tmp/mamba \
      --prefix /opt/bazel --override-channels -c conda-forge "bazel==${BAZEL_VERSION:?}" \
 && cd /opt/bazel && rm -rf include share/doc share/locale share/man lib/jvm/lib/src.zip \
 && find share/bazel/install -exec touch -d 2100-01-01 {} +

FROM torch AS torch-bazel
ENV PATH=$PATH:/opt/bazel/bin JAVA_HOME=/opt/bazel/lib/jvm
COPY --from=bazel /opt/bazel /opt/bazel

FROM torch

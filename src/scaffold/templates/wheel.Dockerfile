ARG BASE_IMAGE=mambaorg/micromamba:debian12-slim
ARG TORCH_FROM=pip
ARG GPU=cpu

# GCC with glibc 2.28, as manylinux_2_28 asks. That policy's libstdc++ is GCC 7's, so the linker
# takes what it can from that one, and the few newer functions from the static library.
FROM ${BASE_IMAGE} AS compiler
USER root
ENV PATH=/opt/python/bin:/opt/system/bin:/opt/compiler/bin:$PATH CC=gcc CXX=g++ \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt
RUN --mount=type=tmpfs,target=/tmp/mamba \
    printf '%s\n' '#!/bin/sh' 'exec micromamba create --yes --quiet --no-pyc --always-copy \' \
      '--root-prefix /tmp/mamba --override-channels -c conda-forge --prefix "$@"' \
      >/usr/local/bin/conda-forge \
 && chmod +x /usr/local/bin/conda-forge \
 && conda-forge /opt/compiler gcc=12 gxx=12 binutils git make ninja pkg-config \
      "sysroot_linux-$(uname -m | sed s/x86_//)=2.28" \
 && conda-forge /tmp/mamba/old --no-deps libstdcxx-ng=7 \
 && mkdir /opt/manylinux && cd /opt/manylinux && cp /tmp/mamba/old/lib/libstdc++.so.6 old.so \
 && echo "GROUP($PWD/old.so $(g++ -print-file-name=libstdc++.a))" >libstdc++.so \
 && printf '\n*link:\n+ -L/opt/manylinux --exclude-libs libstdc++.a\n\n' \
      >>"$(dirname "$(gcc -print-libgcc-file-name)")/specs"

# Later versions of setuptools lack pkg_resources, which old projects use without saying so.
FROM compiler AS pip-torch
ARG PYTHON
RUN --mount=type=tmpfs,target=/tmp/mamba \
    conda-forge /opt/python "python=${PYTHON:?}" pip "setuptools<80" wheel python-build
ARG TORCH
# The import compiles the few Python files that matter.
RUN --mount=type=tmpfs,target=/tmp/pip --mount=type=secret,id=pip.conf \
    PIP_CONFIG_FILE=/run/secrets/pip.conf TMPDIR=/tmp/pip python3 -m pip install --quiet \
      --no-cache-dir --no-compile --root-user-action ignore "torch==${TORCH:?}.*" numpy \
 && python3 -c 'import torch.utils.cpp_extension'

# The edits let CMake find this torch without a CUDA toolkit, and keep its CUDA libraries out of the
# link, so that the result loads under any build of this version.
FROM pip-torch AS torch-from-pip
RUN cd "$(python3 -c 'import torch; print(torch.utils.cmake_prefix_path)')" \
 && sed -i -E '/^if\((ON|1)\)$/{N;/cuda\.cmake|MSVC/s/^if\(\w+\)/if(OFF)/}' \
      Caffe2/Caffe2Config.cmake Torch/TorchConfig.cmake \
 && sed -i 's/;torch_cuda_library"/"/' Caffe2/Caffe2Targets.cmake

FROM compiler AS torch-from-conda-forge
ARG PYTHON
ARG TORCH
RUN --mount=type=tmpfs,target=/tmp/mamba \
    conda-forge /opt/python "python=${PYTHON:?}" pip "setuptools<80" wheel python-build \
      "pytorch=${TORCH:?}.*=cpu_generic*" numpy \
 && python3 -c 'import torch.utils.cpp_extension'

FROM torch-from-${TORCH_FROM} AS with-cpu
@GPU_STAGES@
FROM compiler AS ccache
RUN --mount=type=tmpfs,target=/tmp/mamba conda-forge /opt/ccache ccache=4.14

FROM with-${GPU}
COPY --from=ccache /opt/ccache /opt/ccache
# Running pip compiles its Python files, which each container would do again.
RUN ln -s /opt/ccache/bin/ccache /usr/local/bin/ \
 && python3 -m pip install --quiet --no-index --no-cache-dir --root-user-action ignore pip
ARG SYSTEM_PACKAGES
ENV CPATH=/opt/system/include LIBRARY_PATH=/opt/system/lib \
    CMAKE_PREFIX_PATH=/opt/system PKG_CONFIG_PATH=/opt/system/lib/pkgconfig
RUN --mount=type=tmpfs,target=/tmp/mamba set -f; [ -z "$SYSTEM_PACKAGES" ] || { \
      CONDA_OVERRIDE_GLIBC=2.28 conda-forge /opt/system $SYSTEM_PACKAGES \
   && printf '*link:\n+ -rpath /opt/system/lib\n\n' \
        >>"$(dirname "$(gcc -print-libgcc-file-name)")/specs"; }

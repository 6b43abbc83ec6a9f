# LLVM's HIP compiler for every gfx target, without the gigabytes of ROCm's libraries.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends clang-22 clang-tools-22 lld-22 llvm-22 \
 && rm -rf /var/lib/apt/lists/*
ENV PATH=/usr/lib/llvm-22/bin:$PATH

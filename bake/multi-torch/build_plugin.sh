#!/bin/sh
# Compiles the operators against the torch that python3 imports.
set -eu

flags=$(python3 -c '
import torch
from torch.utils.cpp_extension import include_paths, library_paths
print(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
print(*(f"-isystem {path}" for path in include_paths()))
print(*(f"-L{path}" for path in library_paths()))
')

mkdir -p build
# shellcheck disable=SC2086 # several words
g++ -std=c++17 -O2 -fPIC -shared -s csrc/*.cpp $flags -lc10 -ltorch_cpu -o build/libops.so

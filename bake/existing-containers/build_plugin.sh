#!/bin/sh
# The project's own build. It knows nothing of variants, and always writes to the same place.
set -eu

prefix=$(python3 -c 'import sys; print(sys.prefix)')
mkdir -p build
g++ -std=c++17 -O1 -fPIC -shared -s csrc/plugin.cpp \
  -isystem "$prefix/include" -isystem "$prefix/include/torch/csrc/api/include" \
  -L"$prefix/lib" -lc10 -ltorch_cpu -o build/libfused.so

#!/bin/sh
# The project's own build. It knows nothing of variants, and always writes to the same place.
set -eu

prefix=$(python3 -c 'import sys; print(sys.prefix)')
mkdir -p build
g++ -std=c++17 -O1 -fPIC -shared -s -isystem "$prefix/include" csrc/plugin.cpp \
  -L"$prefix/lib" -lc10 -ltorch_cpu -o build/libfused.so

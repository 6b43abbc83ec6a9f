#!/bin/sh
set -eu
cd /stub

# release FOLDER VERSION CXX11_ABI FLAG...
release() {
  package=/opt/$1/torch version=$2 abi=$3
  shift 3
  mkdir -p "$package/lib"
  cp package.py "$package/__init__.py"
  printf '%s\n%s\n' "$version" "$abi" >"$package/release"
  g++ -shared -fPIC -D_GLIBCXX_USE_CXX11_ABI="$abi" -DVERSION="\"$version\"" "$@" c10.cpp \
    -Wl,-soname,libc10.so -o "$package/lib/libc10.so"
}
release 2.6 2.6.0+cpu 1 -DHAS_RETIRED
release 2.10 2.10.0 1
release old-abi 2.6.0+cu124 0

# A library outside the linker's path, which needs another.
mkdir -p /opt/vendor/lib /opt/vendor/deep
echo 'int deep(void) { return 40; }' | gcc -shared -fPIC -x c - -o /opt/vendor/deep/libdeep.so.1.2 \
  -Wl,-soname,libdeep.so.1
ln -s libdeep.so.1.2 /opt/vendor/deep/libdeep.so.1
# shellcheck disable=SC2016 # the dynamic linker expands it
echo 'int deep(void); int vendor(void) { return deep() + 2; }' | gcc -shared -fPIC -x c - \
  -L/opt/vendor/deep -l:libdeep.so.1 -Wl,-rpath,'$ORIGIN/../deep' -o /opt/vendor/lib/libvendor.so

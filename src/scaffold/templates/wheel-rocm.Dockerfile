
# The base image's hipcc. Debian 12's does not know gfx942, so it gets Debian 13's.
FROM with-cpu AS with-rocm
RUN set -e; apt-get update -qq; . /etc/os-release; \
    if [ "$VERSION_CODENAME" = bookworm ]; then \
      apt-get indextargets --format 'deb $(REPO_URI) trixie main' 'Label: Debian' | head -n 1 \
        >/etc/apt/sources.list.d/trixie.list; \
      apt-get update -qq; \
    fi; \
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends hipcc >/dev/null; \
    apt-get clean
# Its host code gets the old glibc and the C++ library of the GCC above.
RUN set -e; sysroot=$(gcc -print-sysroot); \
    for folder in /usr/lib/llvm-*/bin; do \
      echo "--sysroot=$sysroot -idirafter /usr/include -L/opt/manylinux" \
        "--gcc-install-dir=$(dirname "$(gcc -print-libgcc-file-name)")" \
        | tee "$folder/clang++.cfg" >"$folder/clang.cfg"; \
    done; \
    ln -s /usr/lib/*/libamdhip64.so "$sysroot/usr/lib64/"

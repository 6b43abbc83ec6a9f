# shellcheck shell=bash
# Installs programs from Debian and conda-forge, and says which.

is_debian() { grep -qx 'ID=debian' /etc/os-release 2>/dev/null; }

# debian_packages PACKAGE...: installs those that are missing.
debian_packages() {
  local package missing=()
  have apt-get || die "this needs Debian, for the packages: $*"
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing from Debian: ${missing[*]}"
  refresh_apt
  quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
    install -y --no-install-recommends "${missing[@]}"
}

# One source that is out of reach fails the update, although the others are enough.
refresh_apt() { as_root apt-get update -qq &>/dev/null || true; }

# debian_mirror LABEL: the address that this machine uses for `Debian` or `Debian-Security`.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it
  local query=(apt-get indextargets --format '$(REPO_URI)' "Label: $1")
  [[ -n $("${query[@]}") ]] || refresh_apt
  "${query[@]}" | sed -n 1p | grep . || die "apt has no source that is labelled $1"
}

# conda_tools NAME "PROGRAM..." PACKAGE...: installs the packages into $DEV/conda/NAME, and puts
# only the named programs on the PATH.
conda_tools() { once "conda-$1" "$(stamp "$@")" install_conda_tools "$@"; }

install_conda_tools() {
  local prefix=$DEV/conda/$1 program
  have micromamba || die "micromamba is needed to install from conda-forge: ${*:3}"
  say "installing from conda-forge into $prefix: ${*:3}"
  rm -rf "$prefix"
  quietly micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "${@:3}"
  mkdir -p "$DEV/bin"
  for program in $2; do ln -sf "$prefix/bin/$program" "$DEV/bin/"; done
}

# All that the tests and benchmarks run.
install_test_tools() {
  debian_packages \
    busybox-static docker-registry iproute2 mmdebstrap openssh-client openssl socat \
    binutils ccache g++ gcc git patch python3 time bzip2 xz-utils zip zstd linux-perf \
    clang-22 clang-tools-22 lld-22 llvm-22 g++-aarch64-linux-gnu qemu-user
  conda_tools tools "docker-buildx mypy ruff shellcheck twine uv wheel" \
    docker-buildx=0.34.1 mypy ruff shellcheck twine uv wheel python=3.11
  conda_tools cargo-deny cargo-deny cargo-deny=0.19
  conda_tools docker docker-compose docker-cli=29.5.2 docker-compose=5.5.1
  conda_tools oldest-python python3.9 python=3.9
  # Debian's ccache is the oldest that vbake takes. This one has the inode cache.
  conda_tools ccache "" ccache=4.14
  ln -sf "$DEV/conda/ccache/bin/ccache" "$DEV/bin/ccache-conda"
}

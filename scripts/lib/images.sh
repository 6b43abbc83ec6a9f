# shellcheck shell=bash
# Base images that are made from packages, so that no registry is asked.

BUSYBOX_IMAGE=localhost/vbake/busybox:1
DEBIAN_IMAGE=localhost/vbake/debian:1
CERTIFICATES=/etc/ssl/certs/ca-certificates.crt

# Prints the path of the root file system of $BUSYBOX_IMAGE, as a tar.
busybox_archive() { root_archive busybox; }

import_busybox_image() { import_image "$BUSYBOX_IMAGE" "$(busybox_archive)" /bin; }

# Debian 12 with g++, binutils, python3, apt and micromamba. It trusts what this machine trusts.
import_debian_image() {
  local archive
  archive=$(root_archive debian "$(<"$CERTIFICATES")")
  import_image "$DEBIAN_IMAGE" "$archive" /usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
}

# root_archive NAME [INPUT...]: prints the path of the tar that write_NAME_root makes. It is made
# again when that function or an input has changed.
root_archive() {
  local version
  version=$(stamp "$(declare -f "write_$1_root")" "${@:2}")
  mkdir -p "$DEV/roots"
  [[ -e $DEV/roots/$1-$version.tar ]] || rm -f "$DEV/stamps/root-$1"
  once "root-$1" "$version" "write_$1_root" "$DEV/roots/$1-$version.tar" >&2
  echo "$DEV/roots/$1-$version.tar"
}

# import_image NAME TAR PATH: the tar's name is kept as the image's comment, to import it only once.
import_image() {
  [[ -e $2 ]] || die "$1 could not be made"
  [[ $(docker image inspect --format '{{.Comment}}' "$1" 2>/dev/null) != "${2##*/}" ]] || return 0
  say "importing the image $1"
  quietly docker import --message "${2##*/}" --change "ENV PATH=$3" --change 'CMD ["sh"]' "$2" "$1"
}

write_busybox_root() {
  local root program
  debian_packages busybox-static
  root=$(mktemp -d)
  install -d -m 755 "$root" "$root"/{bin,etc,root}
  install -d -m 1777 "$root/tmp"
  install /bin/busybox "$root/bin/"
  for program in $(/bin/busybox --list); do
    [[ $program == busybox ]] || ln -s busybox "$root/bin/$program"
  done
  printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
  tar -C "$root" --owner=0 --group=0 --mode=a+r -cf "$1" .
  rm -r "$root"
}

write_debian_root() {
  debian_packages mmdebstrap
  say "making a Debian 12 base image from packages"
  quietly as_root mmdebstrap --variant=apt --include=binutils,ca-certificates,g++,python3 \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' \
    --customize-hook="copy-in $(realpath "$(command -v micromamba)") /usr/local/bin" \
    --customize-hook="upload $CERTIFICATES $CERTIFICATES" \
    bookworm "$1" \
    "deb $(debian_mirror Debian) bookworm main" \
    "deb $(debian_mirror Debian-Security) bookworm-security main"
}

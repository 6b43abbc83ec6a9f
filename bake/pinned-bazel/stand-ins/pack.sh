#!/bin/sh
# pack.sh FOLDER: writes the archive of checksum that a code host would serve, under FOLDER.
set -eu
here=$(dirname "$0")
commit=$(sed -n 's/^CHECKSUM_COMMIT = "\(.*\)"/\1/p' "$here/torch_device/revision.bzl")

mkdir -p "$1/checksum/archive"
tar -C "$here" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a=rX -c checksum |
  gzip -n >"$1/checksum/archive/$commit.tar.gz"

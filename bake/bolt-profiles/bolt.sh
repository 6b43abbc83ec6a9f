#!/usr/bin/env bash
# bolt.sh train|convert|optimize, on the program named BINARY_NAME under bin/.
#
# BOLT accepts a profile of another build, or of another program, and exits with 0. So a profile is
# named LABEL.DIGEST.fdata, after the first 16 digits of its program's SHA-256.
set -euo pipefail
shopt -s globstar nullglob

fail() {
  echo "$*" >&2
  exit 1
}

binaries=(bin/**/"$BINARY_NAME")
((${#binaries[@]} == 1)) || fail "${#binaries[@]} files are named $BINARY_NAME"
binary=./${binaries[0]}
digest=$(sha256sum "$binary" | cut -c-16)

train() {
  llvm-bolt "$binary" -instrument -instrumentation-file="$PWD/trained.$digest.fdata" -o instrumented
  ./instrumented
}

convert() {
  local file count=0 build_id
  build_id=$(readelf --notes "$binary" | sed -n 's/.*Build ID: //p')
  for file in recorded/**/*.data; do
    [[ $(perf buildid-list --force --input "$file") == *"${build_id:?}"* ]] ||
      fail "$file was not recorded from this build of $BINARY_NAME"
    perf2bolt -ba -p "$file" -o "$((++count)).$digest.fdata" "$binary"
  done
  for file in recorded/**/*.fdata; do cp "$file" "$((++count))-${file##*/}"; done
  ((count)) || fail "the download holds neither perf data nor a .fdata file"
}

optimize() {
  local profile profiles=(profiles/**/*.fdata)
  ((${#profiles[@]})) || fail "there is no .fdata file"
  for profile in "${profiles[@]}"; do
    [[ $profile == *.$digest.fdata ]] || fail "$profile is not a profile of this build, $digest"
    grep -q '^[0-9]' "$profile" || fail "$profile is empty"
  done

  mkdir result
  merge-fdata "${profiles[@]}" -o "result/merged.$digest.fdata"
  llvm-bolt "$binary" -data="result/merged.$digest.fdata" -o "result/$BINARY_NAME" \
    -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions \
    -no-huge-pages -bolt-info=0 | tee log
  ! grep -q ' 0 out of ' log || fail "the profile covers no function of $BINARY_NAME"
  [[ $("result/$BINARY_NAME") == "$("$binary")" ]] || fail "the optimised program answers differently"
  echo "$ORIGIN" >result/profile-origin
}

"$1"

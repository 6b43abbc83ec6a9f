#!/usr/bin/env bash
# The action's one step. action.yml describes its inputs.
set -euo pipefail

die() {
  echo "::error::$*"
  exit 1
}

# fetch SOURCE FILE
fetch() {
  case $1 in
    *://*) curl --fail --silent --show-error --location --retry 3 --output "$2" --url "$1" ;;
    *) cp -- "$1" "$2" ;;
  esac
}

from=${INPUT_FROM:-} wanted=${INPUT_SHA256:-}
[[ $from ]] || die "the input 'from' is empty"
[[ $INPUT_BUILDX == @(true|false) ]] || die "the input 'buildx' is neither true nor false"
[[ $(uname -s) == Linux ]] || die "vbake runs only on Linux"
if [[ $from == */ || -d $from ]]; then from=${from%/}/vbake-linux-$(uname -m); fi
name=$(basename -- "${from%%\?*}")

scratch=$(mktemp -d "$RUNNER_TEMP/vbake-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
fetch "$from" "$scratch/vbake" || die "cannot fetch $name"
if [[ -z $wanted ]]; then
  fetch "$(dirname -- "${from%%\?*}")/SHA256SUMS" "$scratch/sums" ||
    die "there is no SHA256SUMS beside $name: give its checksum as the input 'sha256'"
  while read -r sum file || [[ $sum ]]; do
    if [[ ${file#\*} == "$name" ]]; then wanted=$sum; fi
  done < <(tr -d '\r' <"$scratch/sums")
  [[ $wanted ]] || die "SHA256SUMS does not list $name"
fi
found=$(sha256sum <"$scratch/vbake" | cut -c-64)
[[ $found == "${wanted,,}" ]] || die "the checksum of $name is $found, and not $wanted"

# The link among Docker's plugins outlives the job on a runner that is kept, and so does this folder.
folder=$RUNNER_TOOL_CACHE/vbake/$found
mkdir -p "$folder"
install "$scratch/vbake" "$folder/vbake.$$"
mv "$folder/vbake.$$" "$folder/vbake"
"$folder/vbake" version
echo "$folder" >>"$GITHUB_PATH"
if [[ $INPUT_BUILDX == true ]]; then "$folder/vbake" plugin install; fi

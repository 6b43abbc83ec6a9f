# shellcheck shell=bash
# What every script starts with: strict mode, the folders, and how to speak.

set -euo pipefail
shopt -s inherit_errexit

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# Everything that the scripts install, Debian packages aside. It is safe to delete.
DEV=${VBAKE_DEV_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/vbake-dev}
export REPO VBAKE_DEV_DIR=$DEV PATH=$DEV/bin:$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo --preserve-env=VBAKE_DEV_DIR "$@"; fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# wait_for SECONDS COMMAND...: repeats the command until it succeeds.
wait_for() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

# Prints a short digest of its arguments, to tell whether what they describe is already made.
stamp() { printf '%s\n' "$@" | sha256sum | cut -c-16; }

# once NAME STAMP COMMAND...: runs the command unless it has succeeded for this stamp.
once() (
  mkdir -p "$DEV/stamps"
  exec 9>>"$DEV/stamps/$1"
  flock 9
  [[ $(<"$DEV/stamps/$1") != "$2" ]] || return 0
  : >"$DEV/stamps/$1"
  "${@:3}"
  echo "$2" >&9
)

# build_vbake PROFILE: compiles this checkout, and prints the program's path.
build_vbake() {
  say "compiling vbake"
  cargo build --manifest-path "$REPO/Cargo.toml" --locked --profile "$1" \
    --message-format=json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

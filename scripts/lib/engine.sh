# shellcheck shell=bash
# The machine's Docker engine: the one that answers, or else a private one.

# A private engine lasts as long as the calling script. Its images are kept for the next run.
# The lock makes it wait for the last run's engine to stop.
use_engine() {
  have docker || debian_packages docker.io
  ! docker version &>/dev/null || return 0

  local folder=$DEV/engine
  unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
  export DOCKER_HOST=unix://$folder/docker.sock
  ! docker version &>/dev/null || return 0

  debian_packages docker.io
  say "no Docker engine answers: starting a private one in $folder"
  mkdir -p "$folder"
  echo '{}' >"$folder/daemon.json"
  # shellcheck disable=SC2016 # the inner shell expands them
  as_root setsid --fork bash -c '"${@:2}" & tail --pid="$1" -f /dev/null; kill $!' engine $$ \
    flock --no-fork "$folder/lock" \
    dockerd --config-file "$folder/daemon.json" --data-root "$folder/data" --group "$(id -g)" \
    --exec-root /run/vbake-engine --pidfile "$folder/pid" --host "$DOCKER_HOST" \
    </dev/null &>"$folder/log"
  wait_for 60 docker version || die "the private engine did not start: see $folder/log"
}

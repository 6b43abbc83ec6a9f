# shellcheck shell=bash
# The parts that test beds are made of. All state is in the folder $BEDS, and nothing has a fixed
# port, address or name, so any number of sets can run side by side.

# provide NAME VALUE: tells the tests of a bed.
provide() { printf 'export %s=%q\n' "$1" "$2" >>"$BEDS/env"; }

# spawn NAME [UNSHARE_FLAG...] COMMAND...: starts a daemon in a process namespace, so that its
# children end with it. Its output goes to NAME.log, and the id to stop it by to NAME.pid.
spawn() {
  VBAKE_BED=$BEDS/$1 setsid unshare --pid --fork --kill-child --mount-proc "${@:2}" \
    </dev/null &>>"$BEDS/$1.log" &
  echo $! >"$BEDS/$1.pid"
}

# start_box NAME ROOT COMMAND...: see scripts/lib/box.
start_box() { spawn "$1" --net --uts --ipc "$REPO/scripts/lib/box" "$BEDS" "$@"; }

# await NAME COMMAND...: waits until the command succeeds.
await() {
  wait_for 180 "${@:2}" && return
  tail -n 20 "$BEDS/$1.log" >&2
  die "the test bed $1 did not start"
}

stop_bed() {
  local pid group
  pid=$(<"$BEDS/$1.pid")
  # The id may have passed to another process since.
  ! grep -qszxF "VBAKE_BED=$BEDS/$1" "/proc/$pid/environ" || kill -KILL "$pid"
  rm "$BEDS/$1.pid"
  [[ -e $BEDS/$1.cgroups ]] || return 0
  while read -r group; do
    [[ ! -d $group ]] || wait_for 30 find "$group" -depth -type d -exec rmdir {} + ||
      say "the cgroup $group is left behind"
  done <"$BEDS/$1.cgroups"
  rm "$BEDS/$1.cgroups"
}

# Below the range that the kernel hands out, so that no connection takes it in the meantime.
free_port() {
  local port=$((20000 + SRANDOM % 10000))
  if [[ -z $(ss -Htan "sport = :$port") ]]; then echo "$port"; else free_port; fi
}

# start_registry NAME VARIABLE [SETTING...]: a registry on loopback, where engines need no TLS.
start_registry() {
  local folder=$BEDS/$1 port
  port=$(free_port)
  mkdir -p "$folder"
  printf '%s\n' 'version: 0.1' 'log: {level: warn}' \
    "storage: {filesystem: {rootdirectory: $folder/data}, delete: {enabled: true}}" \
    "http: {net: unix, addr: $BEDS/$1.sock}" "${@:3}" >"$folder/config.yml"
  spawn "$1" docker-registry serve "$folder/config.yml"
  echo "$port $1" >>"$BEDS/registries"
  await "$1" test -S "$BEDS/$1.sock"
  forward "$1-port" $$ "$port" "$BEDS/$1.sock"
  provide "$2" "127.0.0.1:$port"
}

# forward NAME PID PORT SOCKET: serves a Unix socket on the loopback of a process's network.
forward() {
  spawn "$1" nsenter --net=/dev/fd/8 socat -t 60 \
    "TCP-LISTEN:$3,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512" "UNIX-CONNECT:$4" \
    8<"/proc/$2/ns/net"
  await "$1" nsenter --target "$2" --net socat /dev/null "TCP:127.0.0.1:$3"
}

# reach_registries BOX: gives every registry the address in a box that it has outside.
reach_registries() {
  local port registry
  while read -r port registry; do
    forward "$1-$registry" "$(<"$BEDS/$1.pid")" "$port" "$BEDS/$registry.sock"
  done <"$BEDS/registries"
}

# start_engine NAME VARIABLE [DOCKERD_FLAG...]: Debian 13's Docker with the containerd image store.
# DOCKERD may name a wrapper that lies in $BEDS.
start_engine() {
  local host=unix://$BEDS/$1.sock
  mkdir -p "$BEDS/$1"
  echo '{"features": {"containerd-snapshotter": true}}' >"$BEDS/$1/daemon.json"
  start_box "$1" "$MODERN_ROOT" "${DOCKERD:-dockerd}" --config-file "$BEDS/$1/daemon.json" \
    --data-root "$BEDS/$1/data" --host "$host" --group "${SUDO_GID:-0}" "${@:3}"
  await "$1" docker --host "$host" version
  reach_registries "$1"
  DOCKER_HOST=$host import_busybox_image
  provide "$2" "$host"
}

MODERN_ROOT=$DEV/roots/modern-engine

install_modern_engine() {
  once modern-engine "$(stamp "$(declare -f unpack_modern_engine)")" unpack_modern_engine
}

# The packages are only unpacked, which is several times quicker than installing them.
unpack_modern_engine() {
  say "unpacking Debian 13's Docker into $MODERN_ROOT"
  rm -rf "$MODERN_ROOT"
  mkdir -p "$MODERN_ROOT"
  # shellcheck disable=SC2016 # the hook's shell expands it
  quietly mmdebstrap --variant=extract \
    --setup-hook='for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1/$d"; done' \
    --include=bash,coreutils,dash,docker.io,git,iptables,mount,sed \
    trixie "$MODERN_ROOT" "deb $(debian_mirror Debian) trixie main"
  (
    cd "$MODERN_ROOT" || exit
    mkdir -p dev proc root run sys
    install -d -m 1777 tmp
    rm -rf var/run
    ln -s /run var/run
    ln -sf xtables-nft-multi usr/sbin/iptables
    ln -sf xtables-nft-multi usr/sbin/ip6tables
    echo root:x:0:0::/root:/bin/sh >etc/passwd
    echo root:x:0: >etc/group
    echo 127.0.0.1 localhost >etc/hosts
    : >etc/resolv.conf
  )
}

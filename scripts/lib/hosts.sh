# shellcheck shell=bash
# A second Docker host, reached as remote ones are: over TLS, over ssh, and over a link to cut.

# The two ends of that link. Both are inside network namespaces of the test beds.
LINK_NEAR=10.77.0.1
LINK_FAR=10.77.0.2

bed_second_engine() {
  local certificates=$BEDS/certificates
  install_modern_engine
  write_certificates "$certificates"
  start_engine second VBAKE_TEST_SECOND_ENGINE --host tcp://0.0.0.0:2376 --tlsverify \
    --tlscacert "$certificates/ca.pem" \
    --tlscert "$certificates/server-cert.pem" --tlskey "$certificates/server-key.pem"
  provide VBAKE_TEST_TLS_ENGINE "tcp://127.0.0.1:$(expose second 2376)"
  provide VBAKE_TEST_CERTIFICATES "$certificates"
  link_to second
  start_sshd
}

# expose BOX PORT: serves a port of a box on this machine's loopback, and prints the port there.
expose() {
  local socket=$BEDS/$1-$2.sock port
  port=$(free_port)
  spawn "$1-$2-inside" nsenter --net=/dev/fd/8 socat -t 60 \
    "UNIX-LISTEN:$socket,fork,backlog=512" "TCP:127.0.0.1:$2,nodelay" 8<"/proc/$(<"$BEDS/$1.pid")/ns/net"
  await "$1-$2-inside" test -S "$socket"
  forward "$1-$2-outside" $$ "$port" "$socket"
  echo "$port"
}

# Gives files to the user who runs the tests.
hand_over() { chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" "$@"; }

# write_certificates FOLDER: an authority, a server's pair, and a client's under Docker's names.
write_certificates() (
  local new=(openssl req -x509 -newkey rsa:2048 -nodes -days 30)
  local signed=(-CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:FALSE)
  mkdir -p "$1"
  cd "$1" || exit
  quietly "${new[@]}" -subj /CN=authority -keyout ca-key.pem -out ca.pem
  quietly "${new[@]}" "${signed[@]}" -subj /CN=server -keyout server-key.pem -out server-cert.pem \
    -addext "subjectAltName=IP:127.0.0.1,IP:$LINK_FAR"
  quietly "${new[@]}" "${signed[@]}" -subj /O=system:masters/CN=client -keyout key.pem -out cert.pem
  hand_over .
)

# link_to BOX: a network of its own for a client, with a cable named `uplink` to the box.
link_to() {
  local near far
  spawn link --net sleep infinity
  near=$(<"$BEDS/link.pid") far=$(<"$BEDS/$1.pid")
  await link test ! "/proc/$near/ns/net" -ef /proc/self/ns/net
  nsenter --target "$near" --net ip -batch - <<END
link set lo up
link add uplink type veth peer name downlink netns $far
address add $LINK_NEAR/24 dev uplink
link set uplink up
END
  nsenter --target "$far" --net ip -batch - <<END
address add $LINK_FAR/24 dev downlink
link set downlink up
END
  provide VBAKE_TEST_LINK_NETWORK "/proc/$near/ns/net"
  provide VBAKE_TEST_LINK_ENGINE "tcp://$LINK_FAR:2376"
}

# An ssh server on loopback with its own list of users, and a folder whose `ssh` can log in to it.
start_sshd() {
  local folder=$BEDS/ssh programs=$DEV/conda/openssh/bin port
  conda_tools openssh "" openssh
  port=$(free_port)
  mkdir -p "$folder/bin" /var/empty # sshd confines itself to the second
  for key in host user; do "$programs/ssh-keygen" -q -t ed25519 -N '' -f "$folder/$key"; done
  printf '%s\n' "builder:*:0:0::$folder:/bin/sh" 'sshd:*:65534:65534::/:/bin/false' >"$folder/passwd"
  printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $folder/host" 'PidFile none' \
    "AuthorizedKeysFile $folder/user.pub" 'AuthenticationMethods publickey' 'StrictModes no' \
    'DisableForwarding yes' "SetEnv PATH=$(dirname "$(command -v docker)")" >"$folder/sshd_config"
  echo "[127.0.0.1]:$port $(<"$folder/host.pub")" >"$folder/known_hosts"
  printf '%s\n' "IdentityFile $folder/user" "UserKnownHostsFile $folder/known_hosts" \
    'BatchMode yes' 'IdentitiesOnly yes' >"$folder/config"
  printf '#!/bin/sh\nexec %q -F %q "$@"\n' "$programs/ssh" "$folder/config" >"$folder/bin/ssh"
  chmod +x "$folder/bin/ssh"
  hand_over "$folder/user"
  # shellcheck disable=SC2016 # the inner shell expands them
  spawn sshd sh -c 'mount --bind "$1/passwd" /etc/passwd && exec "$2" -D -e -f "$1/sshd_config"' \
    sshd "$folder" "$programs/sshd"
  await sshd socat /dev/null "TCP:127.0.0.1:$port"
  provide VBAKE_TEST_SSH_ENGINE "ssh://builder@127.0.0.1:$port$BEDS/second.sock"
  provide VBAKE_TEST_SSH_PATH "$folder/bin"
}

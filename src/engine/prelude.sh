# shellcheck shell=sh

# Prints the user, the group, and how many processes were killed here for want of memory.
report_ready() {
  while read -r key value _; do
    case $key in Uid:) user=$value ;; Gid:) group=$value ;; esac
  done </proc/self/status
  kills=0
  for counters in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$counters" ] || continue
    while read -r key value; do
      [ "$key" != oom_kill ] || kills=$value
    done <"$counters"
  done
  echo "vbake-ready $user $group $kills"
}

# Waits for a line or the end of input. It waits through `wait`, which also reaps orphans.
wait_for_input() {
  exec 3<&0
  read -r _ <&3 &
  wait $!
}

# Sets `session` to that of the process whose folder in /proc is $1.
session_of() {
  read -r stat <"$1/stat" || return
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  session=$4
}

# Kills each process with $1 in its environment, and all in its session. The session catches
# those with a cleared environment, and the environment those with a session of their own.
kill_tagged() {
  for _ in 1 2 3 4 5; do
    tagged=$(grep -l "$1" /proc/[0-9]*/environ)
    [ -n "$tagged" ] || return 0
    sessions=
    for environ in $tagged; do
      process=${environ%/environ}
      session_of "$process" && [ "$session" -gt 1 ] && sessions="$sessions $session "
      kill -s KILL "${process#/proc/}"
    done
    for process in /proc/[0-9]*; do
      session_of "$process" || continue
      case $sessions in *" $session "*) kill -s KILL "${process#/proc/}" ;; esac
    done
  done
}

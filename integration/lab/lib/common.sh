# shellcheck shell=bash disable=SC2034 # the other files use the settings
# Settings, waiting, locking and background processes.

die() { echo "lab: $*" >&2; exit 1; }

NAME=${LAB_NAME:-lab}
K8S=${LAB_K8S:-1.34.3}
PATIENCE=${LAB_PATIENCE:-1}
# The name becomes part of a path that "down" removes.
[[ $NAME =~ ^[A-Za-z0-9][A-Za-z0-9._-]*$ ]] || die "LAB_NAME is '$NAME': use letters, digits, dots and dashes"
[[ $PATIENCE =~ ^[1-9][0-9]*$ ]] || die "LAB_PATIENCE is '$PATIENCE': use a whole number from 1 up"
CACHE=$(realpath -ms "${LAB_CACHE:-/var/cache/k8s-lab}")
STATE=$(realpath -ms "${LAB_STATE:-/var/lib/k8s-lab}")/$NAME
TOOLS=$CACHE/$K8S
RUNTIME=$CACHE/runtime
APPS=$CACHE/apps
# The control plane's network namespace, to which every node is wired.
HUB=/run/netns/$NAME

export PATH=$TOOLS/bin:$RUNTIME/usr/bin:$RUNTIME/usr/sbin:$PATH:/usr/sbin:/sbin
export KUBECONFIG=$STATE/admin.conf
export KUBECACHEDIR=$STATE/kubectl-cache # or kubectl writes to ~/.kube
# A proxy cannot be reached from the cluster's network.
export NO_PROXY=${NO_PROXY:-${no_proxy:-localhost}},198.18.0.0/15

hub() { nsenter --net="$HUB" "$@"; }

need_cluster() {
  [[ -d $STATE/nodes && -e $HUB ]] || die "cluster '$NAME' is not up: run 'lab up', or set LAB_NAME"
}

until_ok() { # SECONDS COMMAND...
  local limit=$(($1 * PATIENCE)) start=$SECONDS
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS - start < limit)) ||
      die "waited $limit s in vain for: $*. The logs are under $STATE; on a slow machine, raise LAB_PATIENCE"
    # On a slow machine, eager polling starves what it waits for.
    if ((SECONDS - start < 10)); then sleep 0.3; else sleep "$PATIENCE"; fi
  done
}

# Runs a command while no other one adds to the cluster or removes it.
locked() { # COMMAND...
  local lock
  exec {lock}<"$STATE"
  flock "$lock"
  "$@"
  flock -u "$lock"
  exec {lock}<&-
}

# What tells a running process from a later one with its ID: the machine's boot and its start time.
birth() { # PID
  local stat boot fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -r boot </proc/sys/kernel/random/boot_id
  read -ra fields <<<"${stat##*) }"
  [ "${fields[0]}" != Z ] && echo "$boot ${fields[19]}"
}

alive() { # PIDFILE
  local now
  [ -s "$1" ] && now=$(birth "$(<"$1")") && [ "$now" = "$(<"$1.birth")" ]
}

spawn() { # PIDFILE LOG COMMAND...
  local pidfile=$1 log=$2
  shift 2
  rm -f "$pidfile"
  (
    # The process notes itself, so that none runs unknown to "down" if the caller is killed.
    local pid=$BASHPID fd
    birth "$pid" >"$pidfile.birth"
    echo "$pid" >"$pidfile"
    # A daemon must not keep its caller's locks and pipes open.
    for fd in "/proc/$pid/fd/"*; do
      fd=${fd##*/}
      ((fd < 3)) || exec {fd}>&-
    done
    exec setsid "$@"
  ) </dev/null >>"$log" 2>&1 &
  disown
  until_ok 10 test -s "$pidfile"
}

gone() { ! alive "$1"; } # PIDFILE

reap() { # PIDFILE
  if alive "$1"; then
    kill -9 "$(<"$1")" 2>/dev/null || true
    until_ok 60 gone "$1"
  fi
  rm -f "$1" "$1.birth"
}

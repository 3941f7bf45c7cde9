# shellcheck shell=bash
# Trouble for one node, made on request.

set_kubelet_option() { # NODE KEY VALUE
  cmd_exec "$1" sed -i "s/^$2:.*/$2: $3/" /etc/kubernetes/kubelet.yaml
  replace_kubelet "$1"
}

# Moves the kubelet's eviction threshold, so that no disk has to fill. Pods keep running until it evicts them.
cmd_disk_pressure() {
  local threshold="" want=False
  case $#:${2:-} in
    2:on) threshold=", imagefs.available: 1Ei" want=True ;; # nodefs would also use up the allocatable storage
    2:off) ;;
    *) die "usage: lab disk-pressure NAME on|off" ;;
  esac
  set_kubelet_option "$1" evictionHard "{nodefs.available: 100Mi$threshold}"
  until_ok 90 node_condition "$1" DiskPressure "$want"
}

cmd_max_pods() {
  [[ $# == 2 && $2 =~ ^[1-9][0-9]{0,2}$ ]] || die "usage: lab max-pods NAME COUNT, with a count from 1 to 999"
  set_kubelet_option "$1" maxPods "$2"
  until_ok 90 node_shows "$1" .status.allocatable.pods "$2"
  until_ok 90 node_condition "$1" Ready True
}

# As for a kubelet in a container. The private mount keeps what the kubelet puts over it from the rest of the node.
cmd_hide_from_kubelet() {
  [[ $# == 2 && ($2 == /* || $2 == off) ]] || die "usage: lab hide-from-kubelet NAME PATH|off"
  # shellcheck disable=SC2016
  cmd_exec "$1" sh -ec '
    list=/etc/kubernetes/hidden
    if [ -e $list ]; then umount --lazy "$(cat $list)" || true; rm $list; fi
    [ "$0" != off ] || exit 0
    mkdir -p "$0"; mount --bind "$0" "$0"; mount --make-private "$0"; echo "$0" >$list' "$2"
  replace_kubelet "$1"
  until_ok 90 node_condition "$1" Ready True
}

# The node and its pods keep running, and their packets are lost.
cmd_partition() {
  local dir net bridge
  case $#:${2:-} in
    2:on) bridge=(nomaster) ;;
    2:off) bridge=(master br0) ;;
    *) die "usage: lab partition NAME on|off" ;;
  esac
  dir=$(node_dir "$1")
  net=$(<"$dir/netns")
  hub ip link set "v${net##*-}" "${bridge[@]}"
}

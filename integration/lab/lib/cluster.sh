# shellcheck shell=bash
# The cluster as a whole: making it, using it and removing it.
# Everything is noted under $STATE before it is made, so "down" can follow an "up" that ended anywhere.

cmd_up() {
  local count=${1:-3} i
  [[ $count =~ ^(0|[1-9][0-9]*)$ ]] || die "usage: lab up [NODES]"
  [ ! -d "$STATE" ] || die "cluster '$NAME' exists: run 'lab down' first, or set another LAB_NAME"
  [ ! -e "$HUB" ] || die "a network namespace named '$NAME' exists: set another LAB_NAME"
  check_cgroups
  cmd_install
  mkdir -p "${STATE%/*}"
  mkdir "$STATE"
  mkdir "$STATE"/{pki,images,nodes}
  locked start_control_plane
  base_images
  for ((i = 1; i <= count; i++)); do locked create_node "node-$i"; done
  for ((i = 1; i <= count; i++)); do await_node "node-$i"; done
  until_ok 60 hub kubectl get serviceaccount default
  hub kubectl get nodes
}

cmd_down() { [ ! -d "$STATE" ] || locked remove_cluster; }

remove_cluster() {
  local path
  for path in "$STATE"/*.pid; do reap "$path"; done
  for path in "$STATE"/nodes/*; do [ ! -d "$path" ] || cmd_remove_node "${path##*/}"; done
  [ ! -e "$HUB" ] || ip netns del "$NAME"
  rm -rf --one-file-system "$STATE"
}

cmd_run() {
  (($#)) || die "usage: lab run COMMAND..."
  need_cluster
  exec nsenter --net="$HUB" "$@" # exec, so that a signal reaches the command
}

cmd_kubectl() { cmd_run kubectl "$@"; }

# Goes on after any failure: it is wanted most when the cluster is sick.
cmd_logs() {
  local pod restarts kubectl=(hub kubectl "--request-timeout=$((10 * PATIENCE))s")
  need_cluster
  set +e
  echo "--- nodes"
  if ! "${kubectl[@]}" get nodes; then
    tail -n 15 "$STATE"/*.log
    return 0
  fi
  echo "--- pods"
  "${kubectl[@]}" get pods --all-namespaces -o wide
  echo "--- latest Warning events"
  "${kubectl[@]}" get events --all-namespaces --sort-by .lastTimestamp \
    --field-selector type=Warning,reason!=MissingClusterDNS,reason!=CgroupV1 | tail -n 30 # true of every lab
  while read -r pod restarts; do
    echo "--- log of $pod"
    "${kubectl[@]}" -n holdfast-system logs "$pod" --all-containers --tail=40
    [[ $restarts == *[1-9]* ]] || continue
    echo "--- log of $pod before its last restart"
    "${kubectl[@]}" -n holdfast-system logs "$pod" --all-containers --tail=15 --previous
  done < <("${kubectl[@]}" -n holdfast-system get pods --no-headers \
    -o 'custom-columns=NAME:.metadata.name,RESTARTS:.status.containerStatuses[*].restartCount')
  return 0
}

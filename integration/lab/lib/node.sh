# shellcheck shell=bash
# A node seen from outside: its files, its network, and its power switch.

valid_node_name() { [[ $1 =~ ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$ ]]; }

node_dir() { # NAME
  if ! valid_node_name "$1" || [ ! -d "$STATE/nodes/$1" ]; then
    die "cluster '$NAME' has no node '$1': 'lab add-node' makes one"
  fi
  echo "$STATE/nodes/$1"
}

node_shows() { # NAME JSONPATH VALUE
  [ "$(hub kubectl get "node/$1" --request-timeout="$((5 * PATIENCE))s" -o "jsonpath={$2}")" = "$3" ]
}

node_condition() { node_shows "$1" ".status.conditions[?(@.type==\"$2\")].status" "$3"; } # NAME TYPE STATUS

cmd_add_node() {
  (($# == 1 || $# == 2)) || die "usage: lab add-node NAME [HOSTNAME-LABEL]"
  need_cluster
  locked create_node "$@"
  await_node "$1"
  restore_label "$1"
}

# Makes a node and switches it on. The caller holds the lock.
create_node() { # NAME [HOSTNAME-LABEL]
  local node=$1 dir=$STATE/nodes/$1 label=${2:-$1} index=2
  need_cluster
  valid_node_name "$node" || die "'$node' is no node name: use lower-case letters, digits, dots and dashes"
  [ ! -d "$dir" ] || die "node $node exists: choose another name, or run 'lab remove-node $node'"
  ((${#label} <= 63)) || die "a hostname label has at most 63 characters: give a shorter one after the name"
  [ ! -s "$STATE/index" ] || index=$(($(<"$STATE/index") + 1))
  ((index < 255)) || die "all 253 node addresses have been used: make a new cluster"
  echo "$index" >"$STATE/index"
  mkdir "$dir"
  [ -z "${2:-}" ] || echo "$2" >"$dir/label"
  wire_node "$dir" "$index"
  create_root "$dir/root"
  configure_node "$dir/root/etc" "$node" "$index" "${2:-}"
  power_on "$node"
}

wire_node() { # DIR INDEX
  local index=$2 net=$NAME.node-$2
  echo "$net" >"$1/netns"
  ip netns add "$net"
  hub ip link add "v$index" type veth peer name eth0 netns "$net"
  hub ip link set "v$index" master br0 up
  hub ip route add "198.19.$index.0/24" via "198.18.0.$index"
  ip -n "$net" link set lo up
  ip -n "$net" addr add "198.18.0.$index/24" dev eth0
  ip -n "$net" link set eth0 up
  ip -n "$net" route add default via 198.18.0.1
}

create_root() { # ROOT
  local link
  mkdir -p "$1"/{etc/{cni/net.d,containerd,kubernetes},usr,proc,sys,dev,run,tmp,mnt,opt,var/{lib,log},lab}
  for link in bin sbin lib lib64; do ln -s "usr/$link" "$1/$link"; done
  ln -s ../run "$1/var/run"
  cp -a /etc/{passwd,group,alternatives,ld.so.cache,protocols} "$1/etc/"
  cp -L /etc/os-release "$STATE/pki/ca.crt" "$1/etc/"
  openssl rand -hex 16 >"$1/etc/machine-id"
  echo "127.0.0.1 localhost" >"$1/etc/hosts"
  : >"$1/etc/resolv.conf"
}

configure_node() { # ETC NAME INDEX HOSTNAME-LABEL
  local etc=$1 node=$2 index=$3
  kubeconfig "$etc/kubernetes/kubelet.conf" "/O=system:nodes/CN=system:node:$node"
  kubeconfig "$etc/kubernetes/proxy.conf" /CN=system:kube-proxy
  cat >"$etc/cni/net.d/10-lab.conflist" <<JSON
{"cniVersion":"0.4.0","name":"lab","plugins":[{"type":"bridge","bridge":"cni0","isGateway":true,"hairpinMode":true,
 "ipam":{"type":"host-local","dataDir":"/run/cni","subnet":"198.19.$index.0/24","routes":[{"dst":"0.0.0.0/0"}]}}]}
JSON
  cat >"$etc/containerd/config.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.local/pause:1"
restrict_oom_score_adj = true   # works without CAP_SYS_RESOURCE
disable_apparmor = true
cni.bin_dir = "/lab/runtime/usr/lib/cni"
TOML
  cat >"$etc/kubernetes/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: /etc/ca.crt}}
featureGates: {KubeletInUserNamespace: true}   # tolerates a refused rlimit or sysctl
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
maxPods: 250
imageGCHighThresholdPercent: 100
imageMinimumGCAge: 87600h   # disk pressure would delete images, and there is no registry to pull them from again
evictionHard: {nodefs.available: 100Mi}
volumePluginDir: /var/lib/kubelet/flex
YAML
  echo "--hostname-override=$node --node-ip=198.18.0.$index ${4:+--node-labels=kubernetes.io/hostname=$4}" \
    >"$etc/kubernetes/flags"
}

# The kubelet may reset its hostname label when it registers.
restore_label() { # NAME
  local file=$STATE/nodes/$1/label
  [ ! -e "$file" ] || hub kubectl label node "$1" --overwrite "kubernetes.io/hostname=$(<"$file")" >/dev/null
}

power_on() { # NAME
  local dir launcher
  dir=$(node_dir "$1")
  gone "$dir/pid" || return 0
  remove_cgroups "$dir" # those of a node that died by itself
  mapfile -t launcher < <(cgroup_launcher "$dir")
  spawn "$dir/pid" "$dir/boot.log" "${launcher[@]}" "$SELF" _enter "$1"
}

boot_ended() { gone "$STATE/nodes/$1/pid" || cmd_exec "$1" test -e /run/booted; } # NAME

await_boot() { # NAME
  until_ok 60 boot_ended "$1"
  alive "$STATE/nodes/$1/pid" || die "node $1 did not boot:"$'\n'"$(tail -n 5 "$STATE/nodes/$1/boot.log")"
}

await_node() { # NAME
  await_boot "$1"
  # The Node object may still say Ready from the boot before.
  until_ok 90 node_shows "$1" .status.nodeInfo.bootID "$(cmd_exec "$1" cat /run/boot_id)"
  until_ok 90 node_condition "$1" Ready True
}

cmd_start_node() {
  (($# == 1)) || die "usage: lab start-node NAME"
  need_cluster
  locked power_on "$1"
  await_node "$1"
}

cmd_stop_node() {
  (($# == 1)) || die "usage: lab stop-node NAME"
  local dir stacked
  dir=$(node_dir "$1")
  stacked=$(stacked_loops "$1")
  reap "$dir/pid"
  remove_cgroups "$dir"
  detach_loops "$dir" "$stacked"
}

# Loop devices are the host's and outlive the node. Their paths are the node's, so match by inode.
detach_loops() { # DIR STACKED-LOOPS
  local loop device inode own
  own=$(stat -c %d "$1")
  own=$((own >> 8 & 0xfff)):$((own & 0xff | own >> 12 & 0xfff00))
  while read -r loop device inode; do
    if [[ $device == "$own" && -n $(find "$1" -xdev -inum "$inode" -print -quit) || $2 == *" $loop "* ]]; then
      losetup -d "$loop" 2>/dev/null || true
    fi
  done < <(losetup -nl -O NAME,BACK-MAJ:MIN,BACK-INO)
}

# Those whose file is on one of a running node's own mounts.
stacked_loops() { # NAME
  local mounts loop device
  mounts=$(cmd_exec "$1" findmnt -rno MAJ:MIN,FSTYPE,SOURCE 2>/dev/null | awk '$2 == "tmpfs" || $3 ~ /^.dev.loop/ { print $1 }') || true
  while read -r loop device; do
    if grep -qxF "$device" <<<"$mounts" && ! findmnt -rno MAJ:MIN | grep -qxF "$device"; then printf ' %s ' "$loop"; fi
  done < <(losetup -nl -O NAME,BACK-MAJ:MIN)
}

cmd_remove_node() {
  (($# == 1)) || die "usage: lab remove-node NAME"
  local dir
  dir=$(node_dir "$1")
  cmd_stop_node "$1"
  [ ! -s "$dir/netns" ] || ip netns del "$(<"$dir/netns")" 2>/dev/null || true
  rm -rf --one-file-system "$dir" 2>/dev/null && return
  chattr -R -f -ia "$dir" || true # a test may have left immutable files
  rm -rf --one-file-system "$dir"
}

kubelet_replaced() { # NAME OLD-PID
  [ "$(cmd_exec "$1" cat /run/kubelet.pid)" != "$2" ] &&
    nsenter --net="/run/netns/$(<"$STATE/nodes/$1/netns")" "$(busybox_path)" wget -Y off -qO- http://127.0.0.1:10248/healthz
}

replace_kubelet() { # NAME
  local old
  old=$(cmd_exec "$1" cat /run/kubelet.pid)
  cmd_exec "$1" kill "$old" 2>/dev/null || true
  until_ok 60 kubelet_replaced "$1" "$old"
}

cmd_restart_kubelet() {
  (($# == 1)) || die "usage: lab restart-kubelet NAME"
  replace_kubelet "$1"
  until_ok 90 node_condition "$1" Ready True
  restore_label "$1"
}

cmd_exec() {
  (($# >= 2)) || die "usage: lab exec NAME COMMAND..."
  local dir pid
  dir=$(node_dir "$1") || return
  if gone "$dir/pid" || ! pid=$(pgrep -P "$(<"$dir/pid")"); then
    echo "lab: node $1 is not running: 'lab start-node $1' boots it" >&2
    return 1
  fi
  # Early in its boot a node still has the host's root.
  if [ ! "/proc/$pid/root" -ef "$dir/root" ]; then
    echo "lab: node $1 is still booting: try again" >&2
    return 1
  fi
  nsenter -t "$pid" -m -n -u -i -p -r -w env PATH="$PATH_ON_NODE" "${@:2}"
}

cmd_root() {
  (($# == 1)) || die "usage: lab root NAME"
  local dir
  dir=$(node_dir "$1")
  echo "$dir/root"
}

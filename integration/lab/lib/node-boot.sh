# shellcheck shell=bash
# A node seen from inside. One process goes through _enter and _isolate; its child, _boot, is the node's PID 1.

PATH_ON_NODE=/lab/k8s/bin:/lab/runtime/usr/bin:/lab/runtime/usr/sbin:/usr/bin:/usr/sbin

cmd__enter() { # NAME
  join_cgroups "$STATE/nodes/$1"
  exec unshare --cgroup "$SELF" _isolate "$1"
}

cmd__isolate() { # NAME
  local dir=$STATE/nodes/$1
  delegate_cgroup "$dir"
  exec nsenter --net="/run/netns/$(<"$dir/netns")" \
    unshare --mount --uts --ipc --pid --fork --kill-child "$SELF" _boot "$1"
}

cmd__boot() { # NAME
  (($$ == 1)) || die "_boot is a step of 'lab start-node': use that"
  switch_root "$STATE/nodes/$1/root"
  shield_host_settings
  echo "${1:0:63}" >/proc/sys/kernel/hostname # hostname(1) refuses a name cut at a dot or dash
  sysctl -qw net.ipv4.ip_forward=1
  ip link del cni0 2>/dev/null || true
  start_services "$1"
  touch /run/booted
  while :; do
    wait || true
    sleep 1
  done
}

switch_root() { # ROOT
  local root=$1
  mount --bind "$root" "$root"
  mkdir -p "$root"/lab/{k8s,runtime,apps,images} "$root/.old"
  mount --bind -o ro /usr "$root/usr"
  mount --bind -o ro "$TOOLS" "$root/lab/k8s"
  mount --bind -o ro "$RUNTIME" "$root/lab/runtime"
  mount --bind -o ro "$APPS" "$root/lab/apps"
  mount --bind -o ro "$STATE/images" "$root/lab/images"
  mount -t proc proc "$root/proc"
  mount -t sysfs sysfs "$root/sys"
  mount --rbind /dev "$root/dev"
  mount -t tmpfs tmpfs "$root/run"
  mount_cgroups "$root/sys/fs/cgroup"
  cd "$root" || exit
  pivot_root . .old
  cd /
  export PATH=$PATH_ON_NODE
  # These name places on the host. With NOTIFY_SOCKET, runc would wait for containers to report to systemd.
  unset KUBECONFIG KUBECACHEDIR TMPDIR XDG_RUNTIME_DIR NOTIFY_SOCKET
  umount -l /.old
  mount --make-rshared /
}

# The kubelet writes these machine-wide settings: give it copies, so that the host keeps its own.
shield_host_settings() {
  local key
  for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    [ -e "/proc/sys/$key" ] || continue
    cat "/proc/sys/$key" >"/run/${key//\//.}"
    mount --bind "/run/${key//\//.}" "/proc/sys/$key"
  done
  cat /proc/sys/kernel/random/uuid >/run/boot_id
  mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
}

start_services() { # NAME
  local image
  containerd >>/var/log/containerd.log 2>&1 &
  until_ok 30 ctr version
  for image in /lab/images/*.tar; do ctr -n k8s.io images import "$image"; done
  supervise_kubelet >>/var/log/kubelet.log 2>&1 &
  kube-proxy --kubeconfig=/etc/kubernetes/proxy.conf --hostname-override="$1" --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 \
    >>/var/log/kube-proxy.log 2>&1 &
}

# Restarts the kubelet when it ends, as systemd would.
supervise_kubelet() {
  local flags wrapper
  while :; do
    read -ra flags </etc/kubernetes/flags
    wrapper=()
    # shellcheck disable=SC2016
    [ ! -e /etc/kubernetes/hidden ] || wrapper=(unshare --mount --propagation unchanged
      sh -ec 'mount -t tmpfs tmpfs "$0"; exec "$@"' "$(</etc/kubernetes/hidden)")
    "${wrapper[@]}" kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubelet.conf "${flags[@]}" &
    echo $! >/run/kubelet.pid
    wait $! || true
    sleep 1
  done
}

# shellcheck shell=bash
# Fills the cache with Kubernetes and the container runtime.

cmd_tools() { echo "$TOOLS/bin"; }

cmd_install() {
  local lock
  mkdir -p "$CACHE"
  exec {lock}<"$CACHE"
  flock "$lock"
  install_host_packages
  install_kubernetes
  install_runtime
  [ "$(uname -m)" != x86_64 ] || install_kernel
  exec {lock}<&-
}

refresh_apt() {
  command -v apt-get >/dev/null || die "apt-get is missing: the lab takes $1 from Debian's or Ubuntu's packages"
  apt-get update -qq
}

install_host_packages() {
  local pair missing=()
  for pair in iptables:iptables ip:iproute2 openssl:openssl pgrep:procps depmod:kmod; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ -e /etc/protocols ] || missing+=(netbase)
  [[ $(ldconfig -p) == *libseccomp.so.2* ]] || missing+=(libseccomp2)
  ((${#missing[@]})) || return 0
  refresh_apt "${missing[*]}"
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_kubernetes() {
  [[ ! -x $TOOLS/bin/kubelet || -e $TOOLS.partial ]] || return 0
  local micromamba
  micromamba=$(PATH=$PATH:$CACHE/bin command -v micromamba) || die "micromamba is missing: run integration/setup"
  echo "lab: fetching Kubernetes $K8S, etcd and helm into $TOOLS" >&2
  touch "$TOOLS.partial" # a conda prefix cannot be renamed into place
  rm -rf "$TOOLS"
  "$micromamba" create -q -y -p "$TOOLS" -c conda-forge \
    "kubernetes-server=$K8S" "kubernetes-client=$K8S" etcd kubernetes-helm >/dev/null ||
    die "cannot fetch Kubernetes $K8S from conda-forge: check the network, or set LAB_K8S to a version that it has"
  rm "$TOOLS.partial"
}

# Unpacked, not installed: nothing may start a containerd on the host.
install_runtime() {
  [ ! -x "$RUNTIME/usr/bin/containerd" ] || return 0
  local work=$RUNTIME.partial deb
  echo "lab: fetching containerd, runc, the CNI plugins and busybox into $RUNTIME" >&2
  refresh_apt containerd
  rm -rf "$work" "$RUNTIME"
  mkdir "$work"
  (cd "$work" && apt-get -o APT::Sandbox::User=root download -qq containerd runc containernetworking-plugins busybox-static)
  for deb in "$work"/*.deb; do dpkg -x "$deb" "$work/root"; done
  mv "$work/root" "$RUNTIME"
  rm -r "$work"
}

# shellcheck shell=bash
# Fills the cache with Kubernetes, the container runtime, Prometheus and the linters.

cmd_tools() { echo "$TOOLS/bin"; }

cmd_install() {
  local lock
  mkdir -p "$CACHE"
  exec {lock}<"$CACHE"
  flock "$lock"
  install_host_packages
  install_kubernetes
  install_helm3
  install_runtime
  install_prometheus
  install_linters
  install_apps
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

# Makes a conda prefix anew. It cannot be renamed into place, so a file beside it marks it as unfinished.
from_conda() { # PREFIX PACKAGE...
  local micromamba
  micromamba=$(PATH=$PATH:$CACHE/bin command -v micromamba) || die "micromamba is missing: run integration/setup"
  touch "$1.partial" && rm -rf "$1" &&
    "$micromamba" create -q -y -p "$1" -c conda-forge "${@:2}" >/dev/null &&
    rm "$1.partial"
}

# Unpacked, not installed: nothing may start a service on the host.
from_apt() { # FOLDER PACKAGE...
  local work=$1.partial deb
  rm -rf "$work" "$1"
  mkdir "$work"
  (cd "$work" && apt-get -o APT::Sandbox::User=root download -qq "${@:2}")
  for deb in "$work"/*.deb; do dpkg -x "$deb" "$work/root"; done
  mv "$work/root" "$1"
  rm -r "$work"
}

# Puts programs beside helm, so that one folder on the PATH gives every tool.
link_tools() { # FOLDER NAME...
  local name
  for name in "${@:2}"; do
    [ "$TOOLS/bin/$name" -ef "$1/$name" ] || ln -sfr "$1/$name" "$TOOLS/bin/$name"
  done
}

install_kubernetes() {
  [[ ! -x $TOOLS/bin/kubelet || -e $TOOLS.partial ]] || return 0
  echo "lab: fetching Kubernetes $K8S, etcd and helm into $TOOLS" >&2
  from_conda "$TOOLS" "kubernetes-server=$K8S" "kubernetes-client=$K8S" etcd kubernetes-helm=4 ||
    die "cannot fetch Kubernetes $K8S from conda-forge: check the network, or set LAB_K8S to a version that it has"
}

install_helm3() {
  local root=$CACHE/helm3
  if [[ ! -x $root/bin/helm || -e $root.partial ]]; then
    echo "lab: fetching Helm 3 into $root" >&2
    from_conda "$root" kubernetes-helm=3 || die "cannot fetch Helm 3 from conda-forge: check the network"
  fi
  [ "$TOOLS/bin/helm3" -ef "$root/bin/helm" ] || ln -sfr "$root/bin/helm" "$TOOLS/bin/helm3"
}

install_runtime() {
  [ ! -x "$RUNTIME/usr/bin/containerd" ] || return 0
  echo "lab: fetching containerd, runc, the CNI plugins and busybox into $RUNTIME" >&2
  refresh_apt containerd
  from_apt "$RUNTIME" containerd runc containernetworking-plugins busybox-static
}

install_prometheus() {
  local root=$CACHE/prometheus packages=(prometheus)
  if [ ! -x "$root/usr/bin/promtool" ]; then
    echo "lab: fetching Prometheus into $root" >&2
    refresh_apt Prometheus
    # Later releases of the distributions give promtool a package of its own.
    [[ $(apt-cache show promtool 2>/dev/null) != *Filename:* ]] || packages+=(promtool)
    from_apt "$root" "${packages[@]}"
  fi
  link_tools "$root/usr/bin" prometheus promtool
}

install_linters() {
  local root=$CACHE/linters
  if [[ ! -x $root/bin/cargo-deny || -e $root.partial ]]; then
    echo "lab: fetching actionlint and cargo-deny into $root" >&2
    from_conda "$root" actionlint cargo-deny ||
      die "cannot fetch actionlint and cargo-deny from conda-forge: check the network"
  fi
  link_tools "$root/bin" actionlint cargo-deny
}

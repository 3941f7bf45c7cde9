# shellcheck shell=bash
# The hub network, the certificates, etcd and the Kubernetes control plane.

API=https://198.18.0.1:6443

start_control_plane() {
  create_hub
  create_pki
  echo "${LAB_QPS:-}" >"$STATE/qps"
  start_daemons
}

start_daemons() {
  local qps pki=$STATE/pki client=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  qps=$(<"$STATE/qps")
  [ -z "$qps" ] || client+=(--kube-api-qps="$qps" --kube-api-burst="$qps")
  daemon etcd etcd --data-dir "$STATE/etcd"
  cmd_start_api
  daemon controller-manager kube-controller-manager "${client[@]}" --root-ca-file="$pki/ca.crt" \
    --service-account-private-key-file="$pki/sa.key" --flex-volume-plugin-dir="$STATE/flex"
  daemon scheduler kube-scheduler "${client[@]}"
}

daemon() { # NAME COMMAND...
  alive "$STATE/$1.pid" || spawn "$STATE/$1.pid" "$STATE/$1.log" nsenter --net="$HUB" "${@:2}"
}

cmd_start_api() {
  local pki=$STATE/pki
  need_cluster
  daemon apiserver kube-apiserver \
    --etcd-servers=http://127.0.0.1:2379 --advertise-address=198.18.0.1 --service-cluster-ip-range=198.18.128.0/20 \
    --tls-cert-file="$pki/api.crt" --tls-private-key-file="$pki/api.key" --client-ca-file="$pki/ca.crt" \
    --kubelet-client-certificate="$STATE/admin.conf.crt" --kubelet-client-key="$STATE/admin.conf.key" \
    --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$pki/sa.key" --service-account-signing-key-file="$pki/sa.key" \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged
  until_ok 90 hub kubectl get --raw /readyz
}

cmd_stop_api() {
  need_cluster
  reap "$STATE/apiserver.pid"
}

create_hub() {
  ip netns add "$NAME"
  hub ip link set lo up
  hub ip link add br0 address 02:00:00:00:00:01 type bridge # or it borrows a node's, and changes with it
  hub ip addr add 198.18.0.1/24 dev br0
  hub ip link set br0 up
  hub sysctl -qw net.ipv4.ip_forward=1
}

create_pki() {
  local pki=$STATE/pki
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab-ca \
    -keyout "$pki/ca.key" -out "$pki/ca.crt" 2>/dev/null
  # A node's name may be longer than the 64 characters that OpenSSL allows in a common name.
  printf '%s\n' openssl_conf=init '[init]' stbl_section=limits '[limits]' commonName=max:300 >"$pki/openssl.cnf"
  openssl ecparam -name prime256v1 -genkey -noout -out "$pki/sa.key"
  certify "$pki/api" /CN=api IP:198.18.0.1,IP:198.18.128.1,DNS:kubernetes.default.svc
  kubeconfig "$STATE/admin.conf" /O=system:masters/CN=admin
}

certify() { # FILE SUBJECT [SAN]
  local output
  output=$(OPENSSL_CONF=$STATE/pki/openssl.cnf openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -days 30 -subj "$2" -CA "$STATE/pki/ca.crt" -CAkey "$STATE/pki/ca.key" -addext basicConstraints=CA:FALSE \
    ${3:+-addext "subjectAltName=$3"} -keyout "$1.key" -out "$1.crt" 2>&1) ||
    die "cannot make a certificate for $2 (the lab needs OpenSSL 3): $output"
}

kubeconfig() { # FILE SUBJECT
  certify "$1" "$2"
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "$API", certificate-authority-data: $(base64 -w0 "$STATE/pki/ca.crt")}}]
users: [{name: lab, user: {client-certificate-data: $(base64 -w0 "$1.crt"), client-key-data: $(base64 -w0 "$1.key")}}]
YAML
  chmod 600 "$1"
}

# etcd stands still meanwhile, so the copy is as after a power cut.
cmd_save_etcd() {
  local status=0
  need_cluster
  rm -rf "$STATE/etcd-backup"
  kill -STOP "$(<"$STATE/etcd.pid")"
  cp -a "$STATE/etcd" "$STATE/etcd-backup" || status=$?
  kill -CONT "$(<"$STATE/etcd.pid")"
  return "$status"
}

# Resource versions go back too, so all of Kubernetes that watches is restarted. Pods keep running.
cmd_restore_etcd() {
  local part dir
  need_cluster
  [ -d "$STATE/etcd-backup" ] || die "there is no backup: run save-etcd first"
  for part in scheduler controller-manager apiserver etcd; do reap "$STATE/$part.pid"; done
  rm -r "$STATE/etcd"
  cp -a "$STATE/etcd-backup" "$STATE/etcd"
  start_daemons
  for dir in "$STATE"/nodes/*; do gone "$dir/pid" || replace_kubelet "${dir##*/}"; done
}

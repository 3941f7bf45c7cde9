# shellcheck shell=bash
# For integration/install: the volumes that it keeps, and what it expects after each step.
# shellcheck disable=SC2154 # work is set by the command

TIMEOUT=$((120 * PATIENCE))s
MESSAGE="written before any upgrade"

say() { printf '  %4d s  %s\n' "$SECONDS" "$*"; }
field() { kubectl get "$1" -o "jsonpath={$2}" "${@:3}"; }
has_value() { [ "$(field "$1" "$2")" = "$3" ]; }

await() { # DESCRIPTION COMMAND...
  local end=$((SECONDS + ${TIMEOUT%s}))
  until "${@:2}"; do
    ((SECONDS < end)) || die "gave up waiting for $1"
    sleep 0.5
  done
}

none() { # KUBECTL-GET-ARGUMENT...
  local found
  found=$(kubectl get --ignore-not-found -o name "$@") && [ -z "$found" ]
}

# Writes two sets of values. The second restarts every pod, changes the config, and adds objects.
use_namespace() { # NAME
  namespace=$1
  cat >"$work/first.yaml" <<YAML
namespace: {name: $namespace}
moves: {bandwidth: 64Ki}
YAML
  cat "$work/first.yaml" - >"$work/second.yaml" <<YAML
log: {level: debug}
pools: [{name: default, paths: [/var/lib/holdfast]}, {name: added, paths: [/var/lib/holdfast-added]}]
classes: [{name: holdfast}, {name: added, parameters: {pool: added}}]
podDisruptionBudget: {enabled: true}
YAML
}

bind_claim() { # NAME CLASS
  kubectl create -f - >/dev/null <<YAML
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $1, annotations: {volume.kubernetes.io/selected-node: node-1}}
spec: {storageClassName: $2, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}
YAML
  await "claim $1 to be Bound" has_value "pvc/$1" .status.phase Bound
}

start_pod() { # CLAIM SCRIPT
  kubectl create -f - >/dev/null <<YAML
apiVersion: v1
kind: Pod
metadata: {name: $1}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: busybox, imagePullPolicy: IfNotPresent, command: [sh, -c, "$2"], volumeMounts: [{name: data, mountPath: /data}]}
  volumes: [{name: data, persistentVolumeClaim: {claimName: $1}}]
YAML
}

directory_of() { field "pv/$(field "pvc/$1" .spec.volumeName)" .spec.local.path; }

expect_erased() { # CLAIM
  local volume directory
  volume=$(field "pvc/$1" .spec.volumeName)
  directory=$(directory_of "$1")
  kubectl delete "pod/$1" "pvc/$1" --ignore-not-found --timeout="$TIMEOUT" >/dev/null
  await "the PV of claim $1 to go" none "pv/$volume"
  lab exec node-1 test ! -e "$directory" || die "the PV of claim $1 is gone, but $directory is still on node-1"
}

# One pod runs from the first install to the last.
keep_a_pod_running() {
  none pod/running || return 0
  bind_claim running holdfast
  start_pod running "echo $MESSAGE >/data/note; exec sleep 86400"
  await "pod running to start" has_value pod/running .status.phase Running
}

expect_pod_undisturbed() {
  none pvc/running || [ "$(kubectl exec running -- cat /data/note)" = "$MESSAGE" ] || die "pod running has lost its data"
}

expect_running_pods_volume_erased() {
  expect_pod_undisturbed
  expect_erased running
}

expect_serving() { # first or second
  local class=holdfast level=info workload
  [ "$1" = first ] || class=added level=debug
  for workload in deployment/holdfast-controller daemonset/holdfast-agent; do
    kubectl -n "$namespace" rollout status "$workload" --timeout="$TIMEOUT" >/dev/null
    [ "$(field "$workload" '.spec.template.spec.containers[0].env[?(@.name=="HOLDFAST_LOG_LEVEL")].value' -n "$namespace")" = "$level" ] ||
      die "$workload does not have the $1 values"
  done
  [ "$1" = second ] || none storageclass/added || die "the class of the second values is still there"
  has_value "namespace/$namespace" '.metadata.labels.pod-security\.kubernetes\.io/enforce' privileged ||
    die "namespace $namespace does not have the Pod Security level privileged"
  bind_claim probe "$class"
  expect_erased probe
  expect_pod_undisturbed
}

# At the values' bandwidth, the copy would take minutes.
start_move() {
  local directory
  bind_claim moved holdfast
  directory=$(directory_of moved)
  lab exec node-1 dd if=/dev/urandom "of=$directory/data" bs=1M count=32 status=none
  checksum=$(lab exec node-1 sha256sum "$directory/data")
  kubectl create -f - >/dev/null <<YAML
apiVersion: holdfast.storage/v1alpha1
kind: VolumeMove
metadata: {name: moved}
spec: {claim: {namespace: default, name: moved}, to: node-2}
YAML
  await "the move to seal its source" lab exec node-1 test -L "$directory"
  # It stands for a pull Secret, or the journal of a repair.
  kubectl -n "$namespace" create configmap left-here >/dev/null
}

what_must_stay() {
  local columns=(--no-headers -o 'custom-columns=NAME:.metadata.name,UID:.metadata.uid,DELETED:.metadata.deletionTimestamp')
  kubectl get crds "${columns[@]}"
  kubectl get disks.holdfast.storage "${columns[@]}" | grep -F node-1
  kubectl get pv "${columns[@]}"
  "${spares_namespace:-true}" || return 0
  kubectl get "namespace/$namespace" "${columns[@]}"
  kubectl -n "$namespace" get configmap/left-here "${columns[@]}"
}

expect_removed() {
  await "Holdfast's pods to go" none -n "$namespace" pods -l 'app.kubernetes.io/component in (agent, controller)'
  expect_pod_undisturbed
  start_pod moved "sha256sum /data/data"
  await "a pod to run on the volume that was being moved" has_value pod/moved .status.phase Succeeded
  [ "$(kubectl logs moved)" = "${checksum%% *}  /data/data" ] || die "the volume that was being moved has other data"
}

expect_moved_claim_erased() {
  kubectl delete volumemove/moved --ignore-not-found --timeout="$TIMEOUT" >/dev/null
  expect_erased moved
}

# What a user removes by hand, so that the next way starts with nothing but volumes.
remove_the_rest() {
  kubectl delete namespace "$namespace" --ignore-not-found --timeout="$TIMEOUT" >/dev/null
  kubectl delete crds -l app.kubernetes.io/name=holdfast --timeout="$TIMEOUT" >/dev/null
  none clusterroles,clusterrolebindings,storageclasses,csidrivers,priorityclasses -l app.kubernetes.io/name=holdfast ||
    die "the removal has left objects of the chart behind"
}

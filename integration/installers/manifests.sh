# shellcheck shell=bash
# For integration/install: the ways that apply what `helm template` prints.
# shellcheck disable=SC2154 # work and namespace are set by the command and by checks.sh

# Everything but the CRDs and the Namespace, as docs/guides/install.md has it.
REMOVABLE='app.kubernetes.io/component,app.kubernetes.io/component!=api'

render() { helm template holdfast "$REPO/deploy/chart" --namespace "$namespace" --include-crds --values "$1"; }

kubectl_apply() { render "$1" | kubectl apply -f - >/dev/null; }
kubectl_remove() { render "$work/first.yaml" | kubectl delete -f - -l "$REMOVABLE" --timeout="$TIMEOUT" >/dev/null; }

# kubectl deletes nothing that a manifest has ceased to hold.
kubectl_roll_back() {
  kubectl_apply "$work/first.yaml"
  kubectl -n "$namespace" delete storageclass/added pdb/holdfast-controller >/dev/null
}

way_kubectl() {
  use_namespace storage-kubectl
  life_cycle kubectl
  say "Delete the whole manifest, CRDs and namespace included, in the middle of a move"
  kubectl_apply "$work/first.yaml"
  expect_serving first
  start_move
  render "$work/first.yaml" | kubectl delete -f - --ignore-not-found --timeout="$TIMEOUT" >/dev/null
  expect_removed
  kubectl_apply "$work/first.yaml"
  expect_serving first
  expect_moved_claim_erased
  kubectl_remove
  remove_the_rest
}

# Prints "KIND/NAME NAMESPACE" for each object of any kind that has the tool's label, no owner, and no mark to spare it.
prunable() { # ANNOTATION WORD
  local kinds
  kinds=$(kubectl api-resources --verbs=list,delete -o name | grep -v '^endpoints$' | paste -sd,)
  kubectl get "$kinds" --all-namespaces -l "$tracking_label" -o json | jq -r --arg key "$1" --arg word "$2" '
    .items[] | select(.metadata.ownerReferences == null)
    | select(.metadata.annotations[$key] // "" | split(",") | index($word) | not)
    | "\(.kind)/\(.metadata.name) \(.metadata.namespace // "")"'
}

delete_each() {
  local object inside
  while read -r object inside; do
    kubectl delete "$object" ${inside:+"--namespace=$inside"} --cascade="$cascade" --wait=false --ignore-not-found >/dev/null </dev/null
  done
}

gitops_apply() { # VALUES-FILE
  local unwanted
  render "$1" | kubectl label --local -f - "$tracking_label" -o json >"$work/wanted.json"
  kubectl apply -f "$work/wanted.json" "${apply_options[@]}" >/dev/null
  kubectl -n "$namespace" rollout status daemonset/holdfast-agent --timeout="$TIMEOUT" >/dev/null
  jq -r '"\(.kind)/\(.metadata.name) \(.metadata.namespace // "")"' "$work/wanted.json" >"$work/wanted"
  unwanted=$(prunable "${spared_from_pruning[@]}" | { grep -vxFf "$work/wanted" || true; })
  ! grep -vE '^(StorageClass/added |PodDisruptionBudget/|$)' <<<"$unwanted" || die "a sync would prune the objects above"
  [ -z "$unwanted" ] || delete_each <<<"$unwanted"
}

gitops_roll_back() {
  expect_no_drift
  gitops_apply "$work/first.yaml"
}

gitops_remove() {
  expect_no_drift
  prunable "${spared_from_removal[@]}" | delete_each
  await "the removal to end" nothing_to_remove
}

nothing_to_remove() {
  local left
  left=$(prunable "${spared_from_removal[@]}") && [ -z "$left" ]
}

expect_no_drift() {
  kubectl diff -f "$work/wanted.json" "${apply_options[@]}" || die "the running install differs from what was applied"
}

# Of Argo CD's ways to track objects, only the label would have it prune a copy that Holdfast had made.
as_argo_cd() { # APPLY-OPTION...
  use_namespace storage-argo
  tracking_label=app.kubernetes.io/instance=holdfast cascade=foreground apply_options=(--field-manager=argocd-controller "$@")
  spared_from_pruning=(argocd.argoproj.io/sync-options Prune=false)
  spared_from_removal=(argocd.argoproj.io/sync-options Delete=false)
  life_cycle gitops
}

way_argo_cd() { as_argo_cd; }
way_argo_cd_server_side() { as_argo_cd --server-side --force-conflicts; }

way_flux_kustomize() {
  use_namespace storage-kustomize
  tracking_label=kustomize.toolkit.fluxcd.io/name=holdfast cascade=background
  apply_options=(--field-manager=kustomize-controller --server-side --force-conflicts)
  spared_from_pruning=(kustomize.toolkit.fluxcd.io/prune disabled)
  spared_from_removal=("${spared_from_pruning[@]}")
  life_cycle gitops
}

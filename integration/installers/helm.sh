# shellcheck shell=bash
# For integration/install: the ways that make a Helm release.
# shellcheck disable=SC2154 # work and namespace are set by the command and by checks.sh

EARLIER_COMMIT=d24b753

# Takes the release's namespace, and the options that upgrades and rollbacks get.
use_helm() { # MAJOR-VERSION NAMESPACE OPTION...
  helm=helm${1#4} release_namespace=$2 helm_options=("${@:3}") install_options=() chart=$REPO/deploy/chart
  [[ $("$helm" version --short) == "v$1".* ]] || die "$helm is not Helm $1: remove LAB_CACHE, and run integration/setup"
}

release() { # VERB ARGUMENT...
  lab run "$helm" "$@" --namespace "$release_namespace" --wait --timeout "$TIMEOUT" >/dev/null
}

helm_apply() { release upgrade --install holdfast "$chart" --values "$1" "${helm_options[@]}" "${install_options[@]}"; }
helm_roll_back() { release rollback holdfast "${helm_options[@]}"; }
helm_remove() { release uninstall holdfast; }

in_its_own_namespace() { # MAJOR-VERSION
  use_namespace "storage-helm$1"
  use_helm "$1" "$namespace"
  kubectl create namespace "$namespace" >/dev/null
  install_options=(--take-ownership)
  life_cycle helm
}

way_helm3() { in_its_own_namespace 3; }
way_helm4() { in_its_own_namespace 4; }

# helm-controller is built on Helm 4. It takes ownership, forces conflicts and waits, unless it is told otherwise.
way_flux_helm() {
  use_namespace storage-flux
  use_helm 4 "$namespace" --server-side=true --force-conflicts
  install_options=(--take-ownership --create-namespace)
  life_cycle helm
}

namespace_apply() { helm_apply "$1"; }
namespace_roll_back() { helm_roll_back; }
# The release outlives the namespace. It is uninstalled only the second time, so that an upgrade is the next install.
namespace_remove() {
  kubectl delete namespace "$namespace" --timeout="$TIMEOUT" >/dev/null
  ! none pvc/moved || helm_remove
}

way_namespace() {
  use_namespace holdfast-system
  use_helm 4 default
  spares_namespace=false life_cycle namespace
}

way_earlier_chart() {
  local version
  git archive "$EARLIER_COMMIT" deploy/chart | tar -x -C "$work"
  for version in 3 4; do
    use_namespace holdfast-system
    use_helm "$version" default
    say "Helm $version installs the chart of $EARLIER_COMMIT"
    chart=$work/deploy/chart helm_apply "$work/first.yaml"
    expect_serving first
    keep_a_pod_running
    say "Upgrade with --reuse-values, which knows none of the later defaults"
    release upgrade holdfast "$chart" --reuse-values --values "$work/second.yaml"
    expect_serving second
    say "Roll back"
    helm_roll_back
    expect_serving first
    say "Upgrade, and then stop rendering the namespace"
    release upgrade holdfast "$chart" --reset-then-reuse-values
    release upgrade holdfast "$chart" --reset-then-reuse-values --set namespace.create=false
    expect_serving first
    say "Remove, and install under another name"
    helm_remove
    release install renamed "$chart" --take-ownership
    expect_serving first
    release uninstall renamed
    remove_the_rest
  done
}

edit_by_hand() {
  kubectl -n "$namespace" patch configmap holdfast-config --field-manager=kubectl-edit \
    --patch '{"data": {"config.yaml": "pools: [{name: default, paths: [/var/lib/holdfast], reserve: 1%}]"}}' >/dev/null
}

way_take_over() {
  local version
  for version in 3 4; do
    use_namespace holdfast-system
    if ((version == 3)); then use_helm 3 default; else use_helm 4 default --server-side=true --force-conflicts; fi
    install_options=(--take-ownership)
    say "Helm $version takes over the manifest's install"
    kubectl apply -f "$REPO/deploy/holdfast.yaml" >/dev/null
    expect_serving first
    keep_a_pod_running
    edit_by_hand
    helm_apply "$work/second.yaml"
    expect_serving second
    say "Upgrade after another edit by hand"
    edit_by_hand
    helm_apply "$work/first.yaml"
    expect_serving first
    [[ $(field configmap/holdfast-config .data -n "$namespace") == *64Ki* ]] || die "the edit by hand has won"
    helm_remove
    remove_the_rest
  done
}

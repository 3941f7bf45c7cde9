# shellcheck shell=bash
# What the steps of a release share. docs/internals/releasing.md has their order and their variables.
# shellcheck disable=SC2034 # the steps use these
set -euo pipefail
shopt -s inherit_errexit
umask 022

REPO=$(dirname "$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")")
ASSETS=$REPO/target/assets
ARCHITECTURES=(amd64 arm64)
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' "$REPO/Cargo.toml")
CHART_ARCHIVE=$ASSETS/holdfast-$VERSION.tgz

die() { echo "release/${0##*/}: $*" >&2; exit 1; }

image_archive() { echo "$ASSETS/holdfast-image-$VERSION-linux-$1.tar"; }
plugin_archive() { echo "$ASSETS/kubectl-holdfast-$VERSION-linux-$1.tar.gz"; }

need_programs() { # NAME...
  local name
  for name; do command -v "$name" >/dev/null || die "$name is missing: install it"; done
}

need_architecture() { # ARCH
  [[ $1 == amd64 || $1 == arm64 ]] || die "name the architecture: amd64 or arm64"
}

need_build() { # ARCH
  [[ -f $(image_archive "$1") && -f $(plugin_archive "$1") ]] ||
    die "target/assets has no $1 build of $VERSION: run deploy/release/build $1"
}

# Sets IMAGE and CHARTS. There is no default registry, since anyone might come to own it.
name_repositories() {
  local path='[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*'
  [[ ${REGISTRY:-} =~ ^(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+|[a-z0-9.-]+:[0-9]+)$ ]] ||
    die "set REGISTRY to a registry's host, such as registry.example or localhost:5000"
  IMAGE_NAME=${IMAGE_NAME:-}
  [[ ${IMAGE_NAME,,} =~ ^$path$ ]] || die "set IMAGE_NAME to the image's path in the registry, such as OWNER/holdfast"
  IMAGE=$REGISTRY/${IMAGE_NAME,,}
  CHARTS=${IMAGE%/*}/charts
  if [ -n "${CHART_PATH:-}" ]; then
    [[ $CHART_PATH =~ ^$path$ ]] || die "set CHART_PATH to a path in the registry, such as OWNER/charts"
    CHARTS=$REGISTRY/$CHART_PATH
  fi
  [ "$CHARTS/holdfast" != "$IMAGE" ] || die "the chart would replace the image $IMAGE: set CHART_PATH to another path"
}

make_work_folder() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

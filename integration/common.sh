# shellcheck shell=bash
# What the commands here and .ci/run share. They build as the caller, and run only apt and the lab as root.

REPO=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
LAB=$REPO/integration/lab/lab
RUST_VERSION=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$REPO/Cargo.toml")
PATIENCE=${LAB_PATIENCE:-1}

# These scripts change folder, and the lab runs from others.
for variable in CARGO_TARGET_DIR LAB_CACHE LAB_STATE; do
  [ -z "${!variable:-}" ] || export "$variable=$(realpath -ms "${!variable}")"
done

die() { echo "${0##*/}: $*" >&2; exit 1; }

step_number=0
step() { printf '\n[%d/%d] %s\n' $((++step_number)) "${STEPS:?}" "$*"; }

# sudo clears the environment, so hand over what the lab, the tests and a download need.
as_root() { # [NAME=VALUE...] COMMAND...
  local name kept=()
  if ((EUID == 0)); then
    env "$@"
    return $? # in a trap, a bare return gives the status from before the trap
  fi
  command -v sudo >/dev/null || die "this needs root and sudo is missing: install sudo, or run it as root"
  for name in $(compgen -e); do
    case $name in
      LAB_* | HOLDFAST_* | RUST_BACKTRACE | RUST_LOG | SSL_CERT_FILE | *_proxy | *_PROXY) kept+=("--preserve-env=$name") ;;
    esac
  done
  sudo "${kept[@]}" env "$@"
}

lab() { as_root "$LAB" "$@"; }
kubectl() { lab kubectl "$@"; }

rust_is_recent() {
  local version
  # Asking must not make rustup download a toolchain.
  version=$(RUSTUP_AUTO_INSTALL=0 cargo --version 2>/dev/null) || return 1
  version=${version#cargo }
  printf '%s\n' "$RUST_VERSION" "${version%% *}" | sort -CV
}

# Selects a recent enough Rust for this process alone; the user's default stays. Fails if there is none.
find_rust() {
  rust_is_recent && return
  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  rust_is_recent && return
  export RUSTUP_TOOLCHAIN=$RUST_VERSION
  rust_is_recent
}

# Installs what is missing, and puts cargo and the lab's tools on the PATH.
set_up() {
  "$REPO/integration/setup"
  find_rust || die "Rust $RUST_VERSION is missing even after integration/setup: install it with rustup"
  PATH=$("$LAB" tools):$PATH
}

# Sets LAB_NAME to the first of BASE, BASE-2, ... that no other run holds. The lock ends with the run, however it
# ends, so a cluster found under a free name is a leftover.
claim_cluster_name() { # BASE
  local slot=1 lock file
  export LAB_NAME=$1
  while :; do
    file=/run/holdfast-lab/$LAB_NAME.lock
    [ -r "$file" ] || as_root sh -c "umask 022 && mkdir -p ${file%/*} && touch $file"
    exec {lock}<"$file"
    flock -n "$lock" && return
    exec {lock}<&-
    LAB_NAME=$1-$((++slot))
  done
}

# Boots three nodes, and sees to their removal when the script ends.
boot_cluster() { # BASE-NAME KEEP
  claim_cluster_name "$1"
  keep_cluster=$2
  trap leave_cluster EXIT
  # With these, bash lets the command at hand end before it cleans up.
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 141' PIPE
  trap 'exit 143' TERM
  if [ -e "/run/netns/$LAB_NAME" ]; then echo "Removing the cluster $LAB_NAME that an earlier run left."; fi
  lab down
  lab up 3
}

# Prints the binary's path. It is built beforehand because the cluster's network has no route out.
build_program() { # NAME
  local program
  # With a test among the targets, the dependencies are those that integration/test has built.
  program=$(cargo build --workspace --locked --features holdfast-integration/cluster --bin "$1" --test manifest \
    --message-format=json-render-diagnostics | jq -r --arg name "$1" 'select(.target.name == $name) | .executable // empty')
  [ -x "$program" ] || die "cargo built no binary named $1: check integration/src/bin"
  echo "$program"
}

build_image() { # true, or false to take the one that is there
  if "$1"; then
    "$REPO/deploy/build-image"
  elif [[ -f $REPO/target/holdfast-image.tar && -x $REPO/target/dist/kubectl-holdfast ]]; then
    echo "Using target/holdfast-image.tar as it is."
  else
    die "target holds no image and plugin: run deploy/build-image, or leave out --no-build"
  fi
}

install_holdfast() {
  install_image "$REPO/target/holdfast-image.tar"
}

install_image() { # FILE
  lab load "$1"
  apply_manifest "$REPO/deploy/holdfast.yaml"
}

apply_manifest() { # FILE, or - for standard input
  local workload
  kubectl apply -f "$1"
  for workload in deployment/holdfast-controller daemonset/holdfast-agent; do
    kubectl -n holdfast-system rollout status "$workload" --timeout="$((180 * PATIENCE))s"
  done
}

# The words with which the user reaches this cluster from another shell.
lab_command() {
  local name
  ((EUID == 0)) || printf 'sudo '
  for name in "${!LAB_@}"; do [ "$name" = LAB_QPS ] || printf '%s=%q ' "$name" "${!name}"; done
  printf %q "$LAB"
}

leave_cluster() {
  local status=$?
  trap '' HUP INT PIPE TERM
  set +e
  if ((status > 0 && status < 128)); then
    printf '\nThat failed. The state of the cluster:\n' >&2
    lab logs >&2
  fi
  if "$keep_cluster"; then
    cat <<TEXT

The cluster stays until you remove it, or run $0 again.
  Use it:     $(lab_command) kubectl get pods --all-namespaces
  A shell:    $(lab_command) run bash
  Remove it:  $(lab_command) down
TEXT
  elif lab down; then
    printf '\nThe cluster is removed.\n'
  else
    echo "The cluster could not be removed. Try again with: $(lab_command) down" >&2
    ((status)) || status=1
  fi
  exit "$status"
}

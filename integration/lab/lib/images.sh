# shellcheck shell=bash
# There is no registry: running nodes import an archive at once, and every node imports them all when it boots.

cmd_load() {
  (($# == 1)) || die "usage: lab load ARCHIVE"
  [ -f "$1" ] || die "there is no file $1: give an OCI or Docker archive"
  local copy dir name=${1##*/}
  need_cluster
  copy=$(mktemp -p "$STATE")
  cp "$1" "$copy"
  tar -tf "$copy" >/dev/null 2>&1 || die "$1 is no tar file: give an OCI or Docker archive"
  # Running nodes go first, because a stored archive that containerd refuses would keep nodes from booting.
  for dir in "$STATE"/nodes/*; do import_image "${dir##*/}" "$copy"; done
  locked store_image "$copy" "$STATE/images/${name%.tar}.tar"
}

import_image() { # NODE ARCHIVE
  local pidfile=$STATE/nodes/$1/pid
  until_ok 60 boot_ended "$1"
  gone "$pidfile" || cmd_exec "$1" ctr -n k8s.io images import - <"$2" >/dev/null || gone "$pidfile" ||
    die "node $1 refused the image: give an OCI or Docker archive for this architecture"
}

store_image() { # ARCHIVE DESTINATION
  local dir
  mv "$1" "$2"
  # A node switched on since the copy was made may have missed it.
  for dir in "$STATE"/nodes/*; do
    [ ! -e "$dir/pid" ] || [ "$dir/pid" -ot "$2" ] || import_image "${dir##*/}" "$2"
  done
}

cmd_image() {
  (($# == 2 || $# == 3)) || die "usage: lab image REFERENCE ROOTFS [COMMAND-JSON]"
  local work archive command=${3:-'["sh"]'}
  need_cluster
  work=$(mktemp -d -p "$STATE")
  archive=$work/${1//[\/:]/_}.tar
  pack_image "$1" "$2" "$command" "$archive"
  cmd_load "$archive"
  rm -r "$work"
}

# Leaves its parts beside the archive.
pack_image() { # REFERENCE ROOTFS COMMAND-JSON ARCHIVE
  local digest work=${4%/*}
  tar -C "$2" -cf "$work/layer.tar" .
  digest=$(sha256sum <"$work/layer.tar")
  cat >"$work/config.json" <<JSON
{"architecture":"$(dpkg --print-architecture)","os":"linux",
 "config":{"Env":["PATH=/usr/local/bin:/usr/bin:/bin"],"Cmd":$3},
 "rootfs":{"type":"layers","diff_ids":["sha256:${digest%% *}"]}}
JSON
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$1\"],\"Layers\":[\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -cf "$4" manifest.json config.json layer.tar
}

# Newer releases of Debian and Ubuntu ship it under /usr.
busybox_path() {
  if [ -x "$RUNTIME/bin/busybox" ]; then echo "$RUNTIME/bin/busybox"; else echo "$RUNTIME/usr/bin/busybox"; fi
}

base_images() {
  local root=$STATE/busybox applet
  install -d -m 755 "$root" "$root/bin"
  mkdir -m 1777 "$root/tmp"
  install "$(busybox_path)" "$root/bin/"
  for applet in $("$root/bin/busybox" --list); do
    [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
  done
  cmd_image busybox:latest "$root"
  cmd_image lab.local/pause:1 "$root" '["sh","-c","trap exit TERM; sleep 2147483647 & wait"]'
  rm -r "$root"
}

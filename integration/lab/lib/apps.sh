# shellcheck shell=bash
# Real programs for tests: PostgreSQL, SQLite, restic and the S3 server MinIO. Nodes see them in /lab/apps.

install_apps() {
  if [[ ! -x $APPS/bin/postgres || -e $APPS.partial ]]; then
    echo "lab: fetching PostgreSQL, SQLite, restic and MinIO into $APPS" >&2
    from_conda "$APPS" postgresql=18 sqlite restic=0.18 minio-server ||
      die "cannot fetch PostgreSQL, SQLite, restic and MinIO from conda-forge: check the network"
  fi
  link_tools "$APPS/bin" restic minio
}

# The image has no shell. It is not stored, since every later boot of a node would have to import it.
cmd_tool_image() {
  [[ $# == 1 && $1 != */* && -f $TOOLS/bin/$1 ]] || die "usage: lab tool-image NAME, where NAME is kubectl or restic"
  local work loader dir import imports=()
  need_cluster
  work=$(mktemp -d -p "$STATE")
  install -D "$TOOLS/bin/$1" "$work/root/usr/bin/$1"
  # restic needs no library, but is started by the dynamic loader.
  loader=$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*')
  install -D "$loader" "$work/root$loader"
  pack_image "lab.local/$1:1" "$work/root" "[\"$1\"]" "$work/image.tar"
  for dir in "$STATE"/nodes/*; do
    import_image "${dir##*/}" "$work/image.tar" &
    imports+=($!)
  done
  for import in "${imports[@]}"; do wait "$import"; done
  rm -r "$work"
  echo "lab.local/$1:1"
}

# shellcheck shell=bash
# For deploy/build-image: takes the XFS tools of another architecture from this machine's apt sources.

# apt gets a state of its own, so this needs no root and changes nothing on the machine.
unpack_foreign_xfsprogs() { # ARCHITECTURE FOLDER
  local state=$2.apt deb
  local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o Debug::NoLocking=true)
  command -v apt-get >/dev/null || die "apt-get is missing: build for $1 on Debian, or on an $1 machine"
  mkdir -p "$2" "$state"/{lists,archives}/partial
  touch "$state/status"
  # One broken source should not stop a download that the others can serve.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --download-only --no-install-recommends xfsprogs >/dev/null ||
    die "apt's sources have no xfsprogs for $1: build on Debian, whose mirrors have every architecture"
  for deb in "$state"/archives/*.deb; do dpkg -x "$deb" "$2/$(dpkg-deb -f "$deb" Package)"; done
}

# Copies a file from the unpacked packages, with its package's licence and, in turn, the libraries that it names.
add_foreign_file() { # FOLDER NAME [PATH-IN-THE-IMAGE]
  local file package inside library loader
  file=$(find "$1" -name "$2" \( -path '*/sbin/*' -o -path '*/lib/*-linux-gnu/*' \) -print -quit)
  [ -n "$file" ] || die "xfsprogs and the packages that it depends on have no $2"
  inside=${file#"$1"/}
  package=${inside%%/*}
  inside=${3:-/${inside#*/}}
  [ ! -e "$ROOTFS$inside" ] || return 0
  install -D "$file" "$ROOTFS$inside"
  inside=/usr/share/doc/$package/copyright
  [ ! -e "$1/$package$inside" ] || install -D -m 644 "$1/$package$inside" "$ROOTFS$inside"

  loader=$(LC_ALL=C readelf -l "$file" | sed -n 's/.*program interpreter: \(.*\)]/\1/p')
  [ -z "$loader" ] || add_foreign_file "$1" "${loader##*/}" "$loader"
  for library in $(LC_ALL=C readelf -d "$file" | sed -n 's/.*(NEEDED).*\[\(.*\)]/\1/p'); do
    # The loader is in place already, under the name by which programs ask for it.
    [[ $library == ld-linux* ]] || add_foreign_file "$1" "$library"
  done
}

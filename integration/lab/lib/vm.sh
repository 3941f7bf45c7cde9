# shellcheck shell=bash
# Runs a program under the distribution's own kernel, for what the host's may lack, such as project quotas.

KERNEL=$CACHE/kernel
VM_MODULES=(virtio_pci virtio_blk quota_v2 xfs btrfs loop)
read -ra VM_TOOLS <<<"mkfs.xfs xfs_growfs mkfs.ext4 mkfs.btrfs btrfs ${LAB_VM_TOOLS:-}"

kernel_packages() { # PACKAGE
  local package
  for package in $(apt-cache depends --important "$1" | awk '$1 == "Depends:" && $2 ~ /^linux-(image|modules|modules-extra)-[0-9]/ { print $2 }'); do
    echo "$package"
    kernel_packages "$package"
  done
}

# Unpacked, not installed: the host's boot is left alone.
install_kernel() {
  [ ! -d "$KERNEL" ] || return 0
  local work=$KERNEL.partial family=linux-image-cloud-amd64 deb packages
  echo "lab: fetching a kernel into $KERNEL" >&2
  refresh_apt "a kernel"
  [ -n "$(kernel_packages "$family")" ] || family=linux-image-generic
  mapfile -t packages < <(kernel_packages "$family" | sort -u)
  ((${#packages[@]})) || die "apt offers neither linux-image-cloud-amd64 nor linux-image-generic: check its sources"
  rm -rf "$work"
  mkdir "$work"
  (cd "$work" && apt-get -o APT::Sandbox::User=root download -qq "${packages[@]}")
  for deb in "$work"/*.deb; do dpkg -x "$deb" "$work/root"; done
  [ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"
  depmod -b "$work/root" "$(ls "$work/root/lib/modules")"
  mv "$work/root" "$KERNEL"
  rm -r "$work"
}

add_program() { # ROOT PROGRAM NAME
  local library
  install -D "$2" "$1/usr/bin/$3"
  for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
}

# Numbered, so that each comes after those that it needs.
add_modules() { # ROOT
  local file count=100
  mkdir "$1/modules"
  for file in $(modprobe -d "$KERNEL" -S "$(ls "$KERNEL/lib/modules")" --show-depends -a "${VM_MODULES[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    case $file in
      *.xz) xz -dc "$file" ;;
      *.zst) zstd -qdc "$file" ;;
      *) cat "$file" ;;
    esac >"$1/modules/$((count++)).ko"
  done
}

cmd_vm() {
  (($#)) || die "usage: lab vm PROGRAM [ARGUMENT...]"
  [ "$(uname -m)" = x86_64 ] || die "'vm' knows only x86-64"
  local tool disk disks=()
  cmd_install
  vm_folder=$(mktemp -d)
  trap 'rm -rf "$vm_folder"' EXIT
  local root=$vm_folder/root
  install -D "$(busybox_path)" "$root/bin/busybox"
  for tool in "${VM_TOOLS[@]}"; do add_program "$root" "$(command -v "$tool")" "${tool##*/}"; done
  add_program "$root" "$1" program
  add_modules "$root"
  mkdir -p "$root"/{dev,proc,sys,mnt,tmp}
  cat >"$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
for module in /modules/*; do insmod \$module 2>/dev/null; done
program ${*:2}
echo "The program exited with \$?."
reboot -f
INIT
  chmod +x "$root/init"
  (cd "$root" && find . | "$(busybox_path)" cpio -o -H newc 2>/dev/null) >"$vm_folder/initrd"
  for disk in a b c d; do
    truncate -s 2G "$vm_folder/$disk"
    disks+=(-drive "file=$vm_folder/$disk,format=raw,if=virtio,cache=unsafe")
  done
  timeout --foreground "$((600 * PATIENCE))" qemu-system-x86_64 -accel tcg -m 1G -nodefaults -display none -no-reboot \
    -serial stdio "${disks[@]}" -kernel "$KERNEL"/boot/vmlinuz-* -initrd "$vm_folder/initrd" \
    -append 'console=ttyS0 loglevel=2 panic=-1' </dev/null | tee "$vm_folder/log"
  grep -q '^The program exited with 0\.' "$vm_folder/log" || die "${1##*/} failed in the virtual machine"
}

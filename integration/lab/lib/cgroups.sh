# shellcheck shell=bash
# Gives each node a cgroup subtree, which it sees as the whole hierarchy. The file "cgroups" in the node's folder
# lists what to remove. A hybrid host counts as v1, since its controllers are there. Its nodes get a subtree of v2 as
# well, in which Holdfast pauses pods.

CGROUPS=/sys/fs/cgroup
NEEDED_CONTROLLERS=(cpu cpuset memory pids)

cgroup_v2() { [ -e "$CGROUPS/cgroup.controllers" ]; }
cgroup_hybrid() { [ -e "$CGROUPS/unified/cgroup.controllers" ]; }
systemd_runs() { [ -d /run/systemd/system ]; }

own_cgroup_v2() {
  local path
  path=$(sed -n 's/^0:://p' /proc/self/cgroup)
  echo "$CGROUPS${path%/}"
}

# One line for each v1 hierarchy: its controllers, and this process's cgroup in it.
own_cgroups_v1() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    [ -z "$controllers" ] || echo "$controllers ${path%/}"
  done </proc/self/cgroup
}

lists_needed_controllers() { # FILE
  local controller
  for controller in "${NEEDED_CONTROLLERS[@]}"; do grep -qw "$controller" "$1" || return 1; done
}

# Fails early, with the cause, where no node could boot.
check_cgroups() {
  if ! cgroup_v2; then
    [ -n "$(own_cgroups_v1)" ] || die "no cgroups are mounted at $CGROUPS: mount cgroup2 there"
    return
  fi
  [ -w "$CGROUPS/cgroup.procs" ] || die "$CGROUPS is read-only: in a container, make it privileged"
  lists_needed_controllers "$CGROUPS/cgroup.controllers" ||
    die "the kubelet needs the cgroup controllers '${NEEDED_CONTROLLERS[*]}', and $CGROUPS has only" \
      "'$(<"$CGROUPS/cgroup.controllers")': enable the rest on the kernel's command line, or for this container"
  systemd_runs || parent_cgroup_v2 >/dev/null
}

# Under v2 a cgroup with processes cannot pass controllers on, so a node cannot nest below its caller. The nearest
# ancestor that does pass them on keeps most of the caller's limits.
parent_cgroup_v2() {
  local group
  group=$(own_cgroup_v2)
  until lists_needed_controllers "$group/cgroup.subtree_control" 2>/dev/null; do
    if [ "$group" != "$CGROUPS" ]; then
      group=${group%/*}
    # The machine's root is exempt from that rule, but the root of a container's cgroup namespace is not.
    elif ! echo "${NEEDED_CONTROLLERS[*]/#/+}" 2>/dev/null >"$group/cgroup.subtree_control"; then
      die "$CGROUPS cannot pass controllers on while processes sit in it, as is usual in a container. Move them:" \
        "mkdir $CGROUPS/init && xargs -rn1 <$CGROUPS/cgroup.procs >$CGROUPS/init/cgroup.procs"
    fi
  done
  echo "$group"
}

# Prints the words, one a line, that go before a node's first process. Under v2 systemd owns the tree, and takes
# controllers away from cgroups that it did not delegate.
cgroup_launcher() { # DIR
  if cgroup_v2 && systemd_runs; then
    printf '%s\n' systemd-run --quiet --scope --collect --property=Delegate=yes --property=TasksMax=infinity \
      "--unit=$(<"$1/netns")-$RANDOM$RANDOM.scope"
  fi
}

join_cgroups() { # DIR
  if cgroup_v2; then join_cgroup_v2 "$1"; else join_cgroups_v1 "$1"; fi
}

join_cgroup_v2() { # DIR
  local group
  if systemd_runs; then
    group=$(own_cgroup_v2)
    # Stopping the node kills all that is in this cgroup.
    [[ ${group##*/} == "$(<"$1/netns")"-*.scope ]] || die "systemd gave the node no scope of its own; it is in $group"
  else
    group=$(parent_cgroup_v2)/$(<"$1/netns")
  fi
  echo "$group" >"$1/cgroups"
  mkdir -p "$group"
  # The mode that the kernel gives to the root of a real machine.
  chmod 555 "$group"
  echo $$ >"$group/cgroup.procs"
}

# As own_cgroups_v1, and on a hybrid host also the v2 hierarchy, under the name of its folder.
own_hierarchies() {
  own_cgroups_v1
  ! cgroup_hybrid || sed -n 's|/$||; s/^0::/unified /p' /proc/self/cgroup
}

# The node nests below its caller, so the caller's limits hold for it.
join_cgroups_v1() { # DIR
  local controllers path group file
  while read -r controllers path; do
    group=$CGROUPS/${controllers#name=}
    # A container may have its own cgroup mounted as the top.
    [ ! -d "$group$path" ] || group+=$path
    group+=/$(<"$1/netns")
    echo "$group" >>"$1/cgroups"
    mkdir -p "$group"
    chmod 555 "$group"
    for file in cpuset.cpus cpuset.mems; do
      [ ! -e "$group/$file" ] || cat "$group/../$file" >"$group/$file"
    done
    echo $$ >"$group/cgroup.procs"
  done < <(own_hierarchies)
}

# Once the node's cgroup is the root of its namespace, steps down into a leaf, so that the root may pass its
# controllers on to the kubelet's cgroups.
delegate_cgroup() { # DIR
  cgroup_v2 || return 0
  local group controllers
  group=$(<"$1/cgroups")
  mkdir "$group/init"
  echo $$ >"$group/init/cgroup.procs"
  read -ra controllers <"$group/cgroup.controllers"
  echo "${controllers[*]/#/+}" >"$group/cgroup.subtree_control"
}

mount_cgroups() { # TARGET
  local controllers options
  if cgroup_v2; then
    mount -t cgroup2 cgroup2 "$1"
    return
  fi
  mount -t tmpfs tmpfs "$1"
  while read -r controllers _; do
    options=$controllers
    [[ $controllers != name=* ]] || options=none,$controllers
    mkdir "$1/${controllers#name=}"
    mount -t cgroup -o "$options" cgroup "$1/${controllers#name=}"
  done < <(own_cgroups_v1)
  if cgroup_hybrid; then
    mkdir "$1/unified"
    mount -t cgroup2 cgroup2 "$1/unified"
  fi
}

remove_cgroups() { # DIR
  local group
  [ -f "$1/cgroups" ] || return 0
  while read -r group; do until_ok 60 remove_cgroup "$group"; done <"$1/cgroups"
  rm "$1/cgroups"
}

# Fails while processes are still dying. systemd may remove an empty scope first.
remove_cgroup() { # GROUP
  [ -d "$1" ] || return 0
  [ ! -e "$1/cgroup.kill" ] || echo 1 >"$1/cgroup.kill"
  find "$1" -depth -type d -exec rmdir {} +
}

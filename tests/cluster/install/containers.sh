# shellcheck shell=bash
# Debian 12 roots under $folder, run by systemd-nspawn. Each sees $folder/data as /data.
# shellcheck disable=SC2154 # folder is the caller's

declare -A supervisors leaders
networks=()
# nspawn makes cgroups below its own, so it gets a new one. A host has one or two such hierarchies.
mapfile -t hierarchies < <(findmnt -rno TARGET,FSTYPE,OPTIONS | awk '/ cgroup2 |name=systemd/ { print $1 }')

# new_root NAME
new_root() {
    if [[ ! -x $folder/base/usr/bin/systemctl ]]; then
        debootstrap --variant=minbase --include=systemd,dbus bookworm "$folder/base" >/dev/null
    fi
    rm -rf --one-file-system "${folder:?}/$1"
    cp -a "$folder/base" "$folder/$1"
    echo "$1" >"$folder/$1/etc/hostname"
}

# become_container NAME ARGUMENT... replaces the shell that calls it.
become_container() {
    local hierarchy
    for hierarchy in "${hierarchies[@]}"; do
        mkdir -p "$hierarchy/tshard-trial-$$/$1"
        echo "$BASHPID" >"$hierarchy/tshard-trial-$$/$1/cgroup.procs"
    done
    exec systemd-nspawn --quiet --register=no --keep-unit --link-journal=no --console=pipe \
        --directory "$folder/$1" --bind "$folder/data:/data" "${@:2}"
}

# in_root NAME SCRIPT runs it in a root that is not booted, with this host's network for apt.
in_root() {
    (become_container "$1" --as-pid2 --bind-ro /etc/hosts --setenv DEBIAN_FRONTEND=noninteractive \
        bash -euo pipefail -c "$2" </dev/null)
}

# join_hosts NAME NAME gives them 192.0.2.1 and 192.0.2.2, on a link that leads nowhere else.
join_hosts() {
    local name number=0
    for name; do
        ip netns add "tshard-$$-$name"
        networks+=("tshard-$$-$name")
    done
    ip link add eth0 netns "tshard-$$-$1" type veth peer eth0 netns "tshard-$$-$2"
    for name; do
        ip -n "tshard-$$-$name" address add "192.0.2.$((++number))/24" dev eth0
        ip -n "tshard-$$-$name" link set eth0 up
        ip -n "tshard-$$-$name" link set lo up
    done
}

# boot NAME starts systemd in the root.
boot() {
    become_container "$1" --boot --network-namespace-path "/run/netns/tshard-$$-$1" \
        </dev/null &>"$folder/$1.log" &
    supervisors[$1]=$!
    wait_until has_booted "$1"
}

has_booted() {
    kill -0 "${supervisors[$1]}" || fail "$1 did not boot: $(<"$folder/$1.log")"
    leaders[$1]=$(pgrep --parent "${supervisors[$1]}" --exact systemd) &&
        [[ $(on "$1" 'systemctl is-system-running' 2>&1) =~ running|degraded ]]
}

# on NAME SCRIPT runs it in a booted root, as a login would.
on() {
    nsenter --all --target "${leaders[$1]}" env --ignore-environment HOME=/root \
        PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive bash -euo pipefail -c "$2" </dev/null
}

shut_down() {
    kill "${supervisors[$1]}" || true
    wait "${supervisors[$1]}" || true
    unset "supervisors[$1]"
}

remove_containers() {
    local name hierarchy
    for name in "${!supervisors[@]}"; do
        shut_down "$name"
    done
    for name in "${networks[@]}"; do
        ip netns delete "$name"
    done
    for hierarchy in "${hierarchies[@]}"; do
        [[ ! -d $hierarchy/tshard-trial-$$ ]] || find "$hierarchy/tshard-trial-$$" -type d -delete
    done
}

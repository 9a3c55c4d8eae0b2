# shellcheck shell=bash
# The stages of `trial packages`. The host head has the daemon and an agent, and worker an agent.
# shellcheck disable=SC2154,SC2016 # the variables are trial's, or those of a script for a root

declare -A packages=(
    [head]="tshardd tshardctl libtshard0 libtshard-dev tshard-agent tshard-agent-cpu"
    [worker]="tshard-agent tshard-agent-cpu")

files_of() {
    local name
    for name in ${packages[$1]}; do
        printf '/data/packages/%s_*.deb ' "$name"
    done
}

# documented COMMENT prints the block of docs/deployment.md that starts with it.
documented() {
    sed -n "/^# $1\$/,/^\`\`\`/p" docs/deployment.md | sed '$d' | grep .
}

as_client() {
    on head "$(documented "On a client's host" | grep ^export); $1"
}

processes() {
    on head 'systemctl show --value --property MainPID tshard-agent@cpu'
    on worker 'systemctl show --value --property MainPID tshard-agent@cpu'
}

# A computed tensor has no file, so nothing could bring it back if an agent lost its shard.
check_computed() {
    [[ $(as_client "tshardctl submit --json -e 'return sum(computed)'") == *'"data": 4950'* ]] ||
        fail "the computed tensor is gone or wrong"
}

stage "Build and install"
deploy/package >/dev/null
rm -rf "$folder/data/packages"
cp -r "${TSHARD_BUILD_DIR:-build-package}/packages" "$folder/data"
join_hosts head worker
for host in head worker; do
    new_root $host
    in_root $host "apt-get update -qq; $apt --download-only $(files_of $host) >/dev/null"
    [[ $host != head ]] || in_root head "$apt --download-only gcc libc6-dev cmake ninja-build \
        pkg-config libzmq3-dev libprotobuf-c-dev libjansson-dev >/dev/null"
    boot $host
    on $host "$apt $(files_of $host) >/dev/null"
done

stage "One host, with no settings"
on head 'systemctl enable --now tshardd tshard-agent@cpu
    useradd --groups tshard member && useradd outsider
    runuser -u member -- tshardctl status --wait-ranks 1
    runuser -u member -- tshardctl submit -e "return ones([1000, 1000])" --out /tmp/ones.npy
    if runuser -u outsider -- tshardctl status; then exit 1; fi
    systemctl disable --now tshardd tshard-agent@cpu'

stage "Two hosts, as documented"
on head "$(documented "On the daemon's host")"
cp -rp "$folder/head/etc/tshard/agent-keys" "$folder/worker/etc/tshard"
for host in head worker; do
    on $host "$(documented "On each agent's host")
        printf '%s\n' TSHARD_DATA_DIR=/data,/var/lib/tshard-data TSHARD_THREADS=1 >>agent.env
        systemctl enable --now tshard-agent@cpu"
done
on head "$(documented "On a client's host")"

stage "The main job, by tshardctl and from C"
as_client "$(main_job packages)"
on head "$apt gcc libc6-dev cmake ninja-build pkg-config libzmq3-dev libprotobuf-c-dev \
    libjansson-dev >/dev/null"
as_client "$(c_programs packages /usr)"
check_results packages

stage "A restart of the daemon, its watchdog, and new packages leave the agents alone"
as_client "tshardctl submit -e 'store computed = arange(100, dtype=i64, placement=shard(0))'"
before=$(processes)
on head 'systemctl restart tshardd'
check_computed
on head 'systemctl kill --signal STOP tshardd'
wait_until on head '[[ $(systemctl show --value --property NRestarts tshardd) == 1 ]] &&
    systemctl --quiet is-active tshardd'
check_computed
for host in head worker; do
    on $host "dpkg --install $(files_of $host) | grep 'old version'"
done
[[ $(processes) == "$before" ]] || fail "an agent was restarted"

stage "Upgrading host by host"
for host in head worker; do
    as_client "tshardctl node drain $host"
    on $host "systemctl restart 'tshard-agent@*'"
    as_client "tshardctl status --wait-ranks 2 >/dev/null; tshardctl node undrain $host"
done
check_computed

stage "A reboot"
shut_down worker
boot worker
as_client "tshardctl status --wait-ranks 2 >/dev/null; cd /data
    tshardctl submit -e 'return linear(x, wte.weight)' --in x=x.npy --out packages-rebuilt.npy"
check_results packages

stage "An agent for each GPU"
on worker 'if tshard-enable-gpus; then exit 1; fi'
if [[ -f build/tests/standin/tshard-cuda.so ]]; then
    cp build/tests/standin/tshard-cuda.so "$folder/worker/usr/lib/tshard"
    cp build/tests/standin/libtshard_standin.so "$folder/worker/usr/lib"
    on worker 'echo TSHARD_STANDIN_DEVICES=2 >>/etc/tshard/agent.env; tshard-enable-gpus'
    as_client 'tshardctl status --wait-ranks 4; tshardctl group create gpus --ranks 2,3
        tshardctl bench all_reduce --group gpus --maxbytes 8'
else
    echo "SKIPPED trial: build/ has no CUDA stand-in"
fi

stage "Purging"
for host in head worker; do
    on $host "apt-get purge -qq --yes ${packages[$host]} >/dev/null"'
        left=$(systemctl list-units --no-legend --state active "tshard*.service"
            find /etc/systemd /etc/tshard /var/lib -name "tshard*.service" -o -name "*.env" -o -name tshard.db)
        [[ -z $left ]] || { echo "left behind: $left"; exit 1; }
        [[ -f /etc/tshard/agent-keys/secret.key && -d /var/lib/tshard-data ]]'
done

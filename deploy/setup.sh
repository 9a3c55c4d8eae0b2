# shellcheck shell=bash
# The set-up that the scripts in deploy/, tests/ and .ci/ share. Source it from the repository
# root. TSHARD_BUILD_DIR names another build folder than build/.

build_dir=${TSHARD_BUILD_DIR:-build}

build_packages=(
    gcc g++ libc6-dev cmake ninja-build pkg-config protobuf-compiler protobuf-c-compiler
    libprotobuf-c-dev libzmq3-dev libuv1-dev libjansson-dev libsqlite3-dev libsystemd-dev
    uthash-dev libucx-dev libdnnl-dev libopenblas-dev libxxhash-dev libmicrohttpd-dev check
)

# install_packages NAME... leaves apt alone if they are all there, so it then needs no rights.
install_packages() {
    local package missing=() as_root=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This system has no apt, so it must have its own equivalents of: $*" >&2
        return
    fi
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "error: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# set_up [CMAKE_OPTION...] installs what the build needs, and builds.
set_up() {
    install_packages "${build_packages[@]}"
    # Unlike -G, the variable yields to a folder that was configured with another generator.
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B "$build_dir" --log-level=WARNING "$@"
    # CMake orders ZeroMQ's flags differently once they come from its cache. Without this second
    # pass, the next set-up would compile most files again.
    cmake "$build_dir" --log-level=WARNING >/dev/null
    cmake --build "$build_dir" --parallel "$(nproc)"
}

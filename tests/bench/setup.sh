# shellcheck shell=bash
# The set-up that tests/bench/run and tests/peers/run share. Source it from the repository root.

# shellcheck source=deploy/setup.sh
source deploy/setup.sh

targets=(tshardd tshard-agent tshard_cpu tshardctl tshard tshard-example-linear)

# run_module MODULE 'PACKAGE...' [ARGUMENT...] builds the programs and runs a module of tests/ in
# place of this shell. Its interpreter is TSHARD_PYTHON, or else a virtual environment that is given
# the packages.
run_module() {
    local module=$1 packages python=${TSHARD_PYTHON:-$build_dir/venv/bin/python}
    read -ra packages <<<"$2"
    shift 2
    {
        install_packages "${build_packages[@]}"
        CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B "$build_dir" --log-level=WARNING
        cmake --build "$build_dir" --parallel "$(nproc)" --target "${targets[@]}"
        if [[ -z ${TSHARD_PYTHON:-} ]]; then
            install_packages python3-venv
            [[ -x $build_dir/venv/bin/pip ]] || python3 -m venv "$build_dir/venv"
            "$python" -m pip install --quiet --disable-pip-version-check "${packages[@]}"
        fi
    } >&2
    TSHARD_BUILD_DIR=$(realpath "$build_dir") \
        TSHARD_LIBRARY=$(realpath "$build_dir/lib/libtshard.so") \
        PYTHONPATH=$PWD/tests:$PWD/tests/peers:$PWD/client/python:$PWD/client/examples \
        exec "$python" -m "$module" "$@"
}

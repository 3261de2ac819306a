# shellcheck shell=bash
# Sourced by the scripts beside it: finds the repository, and installs what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tandem
export root cache

# shellcheck disable=SC2034
build_packages=(gcc libc6-dev make cmake pkgconf libjansson-dev libpcre2-dev libutf8proc-dev
                libsodium-dev libcurl4-openssl-dev libssl-dev libedit-dev libmicrohttpd-dev
                libvulkan-dev glslang-tools opencl-c-headers)
# shellcheck disable=SC2034
test_packages=(g++ libcmocka-dev mesa-vulkan-drivers vulkan-validationlayers pocl-opencl-icd
               libclblast1 python3-venv openssl ca-certificates time)
# shellcheck disable=SC2034
kit_packages=(g++ libvulkan1 ocl-icd-libopencl1 libegl1 libgl1 libopengl0 libgles2 libxext6)
# shellcheck disable=SC2034
install_packages=(g++ git python3 dpkg-dev file groff-base systemd abigail-tools
                  gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)

say() { printf '\n== %s\n' "$*" >&2; }
die() { printf '%s: %s\n' "${0##*/}" "$*" >&2; exit 1; }

# need_packages NAME...: Debian's names. Elsewhere it lists them, and goes on in case they are there.
need_packages() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        say "This is not Debian. If what follows fails, install your system's equivalents of: $*"
        return
    fi
    local name missing=() as_root=()
    for name; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python FILE...: those requirements, in an environment under the cache. Sets $python.
need_python() {
    python=$cache/venv/bin/python
    "$python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$cache/venv"
    say "Installing what is missing of ${*#"$root/"} into $cache/venv"
    "$python" -m pip install --quiet --disable-pip-version-check "${@/#/--requirement=}"
}

# need_conda NAME VERSION: a package from conda-forge, in $cache/NAME.
need_conda() {
    [[ -f $cache/$1/installed-$2 ]] && return
    say "Installing $1 $2 from conda-forge"
    rm -rf "${cache:?}/$1"
    micromamba create --yes --quiet --prefix "$cache/$1" --channel conda-forge "$1=$2"
    touch "$cache/$1/installed-$2"
}

# need_backports NAME PACKAGE...: those from Debian 12's backports, unpacked in $cache/NAME. The
# system's own packages and lists stay as they are.
need_backports() {
    local folder=$cache/$1 package
    [[ -f $folder/installed ]] && return
    say "Unpacking ${*:2} from Debian's backports"
    rm -rf "$folder"
    mkdir -p "$folder/apt/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
         "http://deb.debian.org/debian bookworm-backports main" >"$folder/apt/sources.list"
    local options=(-qq -o "Dir::Etc::SourceList=$folder/apt/sources.list"
                   -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$folder/apt/lists"
                   -o "Dir::Cache=$folder/apt" -t bookworm-backports)
    apt-get "${options[@]}" update >&2
    (cd "$folder/apt" && apt-get "${options[@]}" download "${@:2}" >&2)
    for package in "$folder"/apt/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
    rm -rf "$folder/apt"
    touch "$folder/installed"
}

# build PRESET
build() {
    say "Building ($1)"
    (cd "$root" && cmake --preset "$1" >/dev/null &&
        cmake --build --preset "$1" --parallel "$(nproc)" >/dev/null)
}

# The builds compile many files alike, so they share a cache if ccache is installed.
use_ccache() {
    command -v ccache >/dev/null || return 0
    export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
    export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}
}
use_ccache

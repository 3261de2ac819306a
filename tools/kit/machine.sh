# shellcheck shell=sh
# Sourced by the kit's scripts: starts tandem on a machine that may have nothing but a GPU's driver.
# The caller sets `here` to its own folder, in an unpacked archive or in a checkout.
#
# The machine's own libraries are always best, since its drivers were built against them. So the
# archive's are added only as far as they are needed:
#
#   lib/       if the command does not start without them
#   libc/      if it still does not, since the machine's C library is older
#   loaders/   one by one, those that the machine lacks
# shellcheck disable=SC2154

NVIDIA=/usr/local/nvidia # where container hosts mount the driver, outside every search path

fail() {
    echo "${0##*/}: $2" >&2
    exit "$1"
}

# Sets `program`, and `work`, a folder that is removed at the end, when `jobs` are ended too.
begin() {
    program=$here/bin/tandem
    [ -f "$program" ] || program=${TANDEM_BUILD:-$here/../build}/tandem
    [ -x "$program" ] || fail 1 "there is no $program; build Tandem first"
    work=$(mktemp -d) jobs=''
    search=$work/loaders${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    # shellcheck disable=SC2086
    trap 'kill $jobs 2>/dev/null || :; rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    mkdir "$work/loaders"
}

# launch SECONDS ARGUMENT...: becomes tandem, with the libraries of `mode`. 0 seconds are no limit.
launch() {
    limit=$1 path=$search
    shift
    [ "$mode" = host ] || path=$path:$here/lib
    set -- "$program" "$@"
    [ "$mode" != all ] || set -- "$here"/libc/ld-* --library-path "$here/libc:$path" "$@"
    set -- env LD_LIBRARY_PATH="$path" "$@"
    [ "$limit" = 0 ] || set -- timeout -k 3 "$limit" "$@"
    exec "$@"
}

# Started as a job, so that a signal ends the wait and the trap ends the job. Sets `code`.
tandem() {
    launch "$@" &
    jobs=$!
    code=0
    wait "$jobs" || code=$?
    jobs=''
    return "$code"
}

# Asks the dynamic linker, which only lists the library and runs none of it.
has_library() {
    LD_LIBRARY_PATH=$search LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$1 /bin/sh -c : 2>/dev/null |
        grep -qF "$1 => /"
}

# choose_libraries MODE...: sets `mode` to the first in which the command starts.
choose_libraries() {
    for mode in "$@" ''; do
        [ "$mode" ] || fail 1 "$program does not start here: $(cat "$work/errors")"
        (export LD_BIND_NOW=1 && launch 10 --version) >"$work/version" 2>"$work/errors" && break
    done
    for loader in "$here"/loaders/*; do
        [ ! -f "$loader" ] || has_library "${loader##*/}" || ln -s "$loader" "$work/loaders/"
    done
}

# cuBLAS is too large to bring, but a toolkit or PyTorch has one.
find_nvidia_libraries() {
    [ ! -d $NVIDIA/lib64 ] || search=$search:$NVIDIA/lib64
    has_library libcuda.so.1 || return 0
    if has_library libcublas.so.13 || has_library libcublas.so.12; then
        return 0
    fi
    for library in "${CUDA_HOME:-/usr/local/cuda}"/lib64/libcublas.so.1[23] \
        "$(python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null || :)"/nvidia/*/lib/libcublas.so.1[23]; do
        if [ -f "$library" ]; then
            search=$search:${library%/*}
            return 0
        fi
    done
}

list_devices() {
    tandem 60 devices >"$work/devices" 2>&1 || fail 1 "tandem devices failed: $(cat "$work/devices")"
}

has_gpu() { grep -Eq "^$1:[0-9]+ +(discrete|integrated) " "$work/devices"; }

# manifest FILE LIBRARY [MEMBERS]: in the form that Vulkan's and EGL's loaders both read.
manifest() {
    printf '{"file_format_version": "1.0.0", "ICD": {"library_path": "%s"%s}}\n' "$2" "${3-}" >"$1"
}

# A container often has NVIDIA's libraries, but not the small files that name them to the loaders.
# Its Vulkan driver lies in two libraries: the usual one links X11, and the other does not. Either
# starts only if EGL's loader finds the driver too.
name_nvidia_drivers() {
    if ! has_gpu opencl && has_library libnvidia-opencl.so.1; then
        mkdir "$work/opencl"
        echo libnvidia-opencl.so.1 >"$work/opencl/nvidia.icd"
        export OCL_ICD_VENDORS="$work/opencl"
        list_devices
    fi
    for library in libGLX_nvidia.so.0 libEGL_nvidia.so.0; do
        if ! has_gpu vulkan && has_library $library; then
            manifest "$work/vulkan.json" $library ', "api_version": "1.3.0"'
            manifest "$work/egl.json" libEGL_nvidia.so.0
            export VK_DRIVER_FILES="$work/vulkan.json" VK_ICD_FILENAMES="$work/vulkan.json" \
                __EGL_VENDOR_LIBRARY_FILENAMES="$work/egl.json"
            list_devices
        fi
    done
}

# prepare_machine MODE...: leaves what `tandem devices` then prints in $work/devices.
prepare_machine() {
    find_nvidia_libraries
    choose_libraries "$@"
    list_devices
    name_nvidia_drivers
}

#!/usr/bin/env bash
# Makes the wheels, installs them outside the checkout, and trains with no compiler on the PATH. Then it installs the
# last commit by its git URL, which compiles.
#
#   --cuda   also the extra [cuda], both ways, and check that its library finds cuDNN and cuBLAS. It needs no GPU
#   --all    also install the sdist
#
# PYTHON names the interpreter. ARCHITECTURES=90 shortens the wheels' build.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd -P)
python=${PYTHON:-python3}
most_mib=250
all=
cuda=
for word in "$@"; do
    case $word in
        --all) all=1 ;;
        --cuda) cuda=1 ;;
        *) echo "Usage: $0 [--all] [--cuda]" >&2; exit 2 ;;
    esac
done
has_onednn=$([ "$(uname -m)" != x86_64 ] || echo 1)

unset LD_LIBRARY_PATH PYTHONPATH GPUMODEL_LIBRARIES GPUMODEL_BUILD NVCC
export PIP_DISABLE_PIP_VERSION_CHECK=1
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT
home=$work/environment
export XDG_STATE_HOME=$work/state

logged() {
    "$@" > "$work/log" 2>&1 || { cat "$work/log"; echo "Failed: $*" >&2; exit 1; }
}

log_has() {
    grep --quiet --extended-regexp -- "$1" "$work/log" || { cat "$work/log"; echo "No line matches: $1" >&2; exit 1; }
}

# Runs a command with $path for its PATH.
as_user() {
    logged env PATH="$path" "$@"
}

size_mib() {
    du --summarize --block-size=1M "$home" | cut -f1
}

try_example() {
    as_user gpumodel doctor --require cpu
    log_has "package +$home/"
    log_has "oneDNN +not in use: the extra"
    as_user gpumodel train --train-range 1 --test-range 6 --epochs 1 --save-file "$1"
    log_has "built-in example"
    log_has "Saved checkpoint"
}

# The example's net stands for the pretrained one, so that no hub is needed.
try_photos() {
    as_user python "$root/tests/install/photos.py" photos
    as_user gpumodel train photos --model "$1"
    log_has "Right on"
    as_user gpumodel predict runs/photos photos/rows --out predictions.csv
    test -s predictions.csv
    as_user gpumodel evaluate runs/photos --out scores
    log_has "Accuracy"
    test -s scores/confusion.png
    as_user python -c 'from convnet import ConvNet, Driver; from shownet import ShowConvNet; import huggingface_hub'
    as_user gpumodel completion bash
    log_has "--train-range"
}

# The extra is added by the command that doctor gives, and taken away again.
try_onednn() {
    as_user gpumodel doctor --require cpu
    eval "as_user $(sed -n 's/^  onednn  *not installed; run `\(.*\)`$/\1/p' "$work/log")"
    as_user gpumodel doctor --require cpu
    log_has "oneDNN +in use"
    as_user gpumodel evaluate "$1" --out "$1-with-onednn"
    as_user pip uninstall --yes onednn-cpu-gomp
}

try_cuda() {
    as_user gpumodel doctor --require cpu
    log_has "loads: $home/.*libgpumodel_cuda"
    log_has "uses +$home/.*libcudnn"
    log_has "uses +$home/.*libcublasLt"
}

try_wheel() {
    echo "Installing the wheel"
    local path=$home/bin empty grown
    empty=$(size_mib)
    as_user pip install "$wheel"
    grown=$(($(size_mib) - empty))
    echo "With its dependencies it takes $grown MiB"
    [ "$grown" -lt $most_mib ] || { echo "That is not under $most_mib MiB" >&2; exit 1; }
    try_example wheel-run
    try_photos wheel-run
    if [ -n "$has_onednn" ]; then try_onednn wheel-run; fi
    if [ -n "$cuda" ]; then
        as_user pip install --no-compile --find-links "$work/dist" "${wheel}[cuda]"
        test -z "$(find "$home" -name nvcc)"
        try_cuda
    fi
}

# The dependencies stay from one install to the next. Optimising the library would take minutes.
try_source() {
    echo "Installing from the $1"
    local path=$home/bin:$PATH
    as_user pip uninstall --yes gpumodel gpumodel-cuda gpumodel-onednn
    CXXFLAGS=-O0 as_user pip install --no-compile "gpumodel${cuda:+[cuda]} @ $2"
    try_example "$1-run"
    if [ -n "$has_onednn" ]; then try_onednn "$1-run"; fi
    if [ -n "$cuda" ]; then
        ln -sf "$(type -P false)" "$home/bin/nvcc"
        CXXFLAGS=-O0 ARCHITECTURES=90 as_user gpumodel build-cuda
        try_cuda
    fi
}

make --no-print-directory -C "$root" "$([ -n "$cuda" ] && echo wheel || echo cpu-wheel)" DIST="$work/dist"
sdist=$(echo "$work"/dist/*.tar.gz)
wheel=$(echo "$work"/dist/gpumodel-*.whl)
"$python" "$root/tests/install/contents.py" "$root" "$sdist" "$wheel"
logged "$root/build/wheel-tools/bin/auditwheel" show --json "$wheel"
log_has '"overall_tag": "manylinux_'

"$python" -m venv "$home"
cd "$work"
try_wheel
git clone --quiet "$root" clone
try_source repository "git+file://localhost$work/clone"  # older pips demand a host
if [ -n "$all" ]; then try_source sdist "file://$sdist"; fi
echo "Every install works"

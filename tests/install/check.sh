#!/usr/bin/env bash
# Builds an sdist and a wheel from it, installs the wheel in a clean environment outside the checkout, and runs the demo.
#
#   --all    also install the sdist, and the last commit by its git URL. Each compiles the library again.
#   --cuda   install the [cuda] extra, compile the CUDA library with its compiler (this needs no GPU), and check that
#            cuDNN and cuBLAS are found in their wheels
#
# PYTHON names the interpreter. CXXFLAGS=-O0 and ARCHITECTURES=90 shorten the builds.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd -P)
python=${PYTHON:-python3}
all=
extra=
export GPUMODEL_BUILD=cpu
for word in "$@"; do
    case $word in
        --all) all=1 ;;
        --cuda) extra='[cuda]' ;;
        *) echo "Usage: $0 [--all] [--cuda]" >&2; exit 2 ;;
    esac
done

unset LD_LIBRARY_PATH PYTHONPATH GPUMODEL_LIBRARIES NVCC
export PIP_DISABLE_PIP_VERSION_CHECK=1
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT

logged() {
    "$@" > "$work/log" 2>&1 || { cat "$work/log"; echo "Failed: $*" >&2; exit 1; }
}

log_has() {
    grep --quiet --extended-regexp -- "$1" "$work/log" || { cat "$work/log"; echo "No line matches: $1" >&2; exit 1; }
}

# The extra is added to the installed package, and taken away again.
try_onednn() {
    logged bin/pip install --no-compile 'gpumodel[onednn]'
    logged bin/gpumodel doctor --require cpu
    log_has "oneDNN +in use"
    logged bin/gpumodel evaluate run --out scores-with-onednn
    logged bin/pip uninstall --yes onednn-cpu-gomp
    logged bin/gpumodel doctor --require cpu
    log_has "oneDNN +not in use: the extra"
}

try_install() {
    local home=$work/$1 url=$2
    echo "Installing from the $1"
    "$python" -m venv "$home"
    cd "$home"
    logged bin/pip install --no-compile "gpumodel$extra @ $url"
    if [ -n "$extra" ]; then
        ln -s "$(type -P false)" bin/nvcc
        PATH=$home/bin:$PATH logged bin/gpumodel build-cuda
    fi

    logged bin/gpumodel doctor --require cpu
    log_has "package +$home/"
    log_has "oneDNN +not in use: the extra"
    if [ -n "$extra" ]; then
        log_has "loads: $home/.*libgpumodel_cuda"
        log_has "uses +$home/.*libcudnn"
        log_has "uses +$home/.*libcublasLt"
    fi
    logged bin/gpumodel train --train-range 1 --test-range 6 --epochs 1 --save-file run
    log_has "built-in example"
    log_has "Saved checkpoint"
    logged bin/gpumodel evaluate run --out scores
    log_has "Accuracy"
    test -s scores/confusion.png
    logged bin/python -c 'from convnet import ConvNet, Driver; from shownet import ShowConvNet, ShowNetError'
    logged bin/gpumodel completion bash
    log_has "--train-range"
    if [ "$(uname -m)" = x86_64 ]; then try_onednn; fi
    cd "$work"
    rm -rf "$home"
}

echo "Building the sdist, and the wheel from it"
"$python" -m venv "$work/builder"
logged "$work/builder/bin/pip" install build
logged "$work/builder/bin/python" -m build --outdir "$work/dist" "$root"
sdist=$(echo "$work"/dist/*.tar.gz)
wheel=$(echo "$work"/dist/*.whl)
"$python" "$root/tests/install/contents.py" "$root" "$sdist" "$wheel"

try_install wheel "file://$wheel"
if [ -n "$all" ]; then
    try_install sdist "file://$sdist"
    git clone --quiet "$root" "$work/clone"
    try_install repository "git+file://localhost$work/clone"  # older pips demand a host
fi
echo "Every install works"

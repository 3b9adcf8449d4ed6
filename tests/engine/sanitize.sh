#!/bin/sh
# Runs the native library under AddressSanitizer and UBSan, with the AVX-512 kernels compiled for AVX2.
#
#   tests/engine/sanitize.sh [PYTEST ARGUMENTS]          the tests of this folder that need no TensorFlow
#   tests/engine/sanitize.sh fuzz SECONDS [FIRST_SEED]   damaged programs and batches, for that long
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-$PWD/.venv/bin/python}
build=${CHECKED_BUILD:-$PWD/build/checked}
make -s -C csrc -j"$(getconf _NPROCESSORS_ONLN)" cpu CHECKED=1 PYTHON="$python" OUT="$build/lib" BUILD="$build"

export GPUMODEL_LIBRARIES="$build/lib"
# Python is not built with ASan, so its runtime must be loaded first, and libstdc++ for it to find `throw` in.
LD_PRELOAD="$("${CXX:-g++}" -print-file-name=libasan.so) $("${CXX:-g++}" -print-file-name=libstdc++.so)"
export LD_PRELOAD
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=16
export UBSAN_OPTIONS=print_stacktrace=1
export OMP_WAIT_POLICY=passive  # some tests run more threads than there are cores

if [ "${1:-}" = fuzz ]; then
    shift
    exec "$python" -m tests.engine.fuzz "$@"
fi
# A sanitizer writes its report straight to the file descriptor and exits, so pytest must not capture that.
exec "$python" -m pytest -q --capture=sys tests/engine -m "not gpu and not emulated" \
    --ignore=tests/engine/test_against_tensorflow.py --ignore=tests/engine/test_training.py "$@"

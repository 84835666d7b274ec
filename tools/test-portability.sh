#!/bin/sh
# Usage: test-portability.sh old-x86|aarch64|clang|conda
# Builds octet for another CPU, compiler or set of packages, runs the kernel tests there, and
# checks that quantized models give the same bytes as in build/release. See docs/building.md.
set -eu
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/octet"
kernel_tests="test_int8 test_fp32 test_vision"

# Arguments: the build folder, then options for CMake.
build() {
  folder=$1
  shift
  CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true) \
    cmake --preset release -B "$folder" --log-level=WARNING "$@" ${CMAKE_ARGS:-} >/dev/null
  cmake --build "$folder" --parallel "${JOBS:-$(nproc)}" --target octet $kernel_tests
}

# Arguments: the build folder, then the emulator and its options, if any.
check() {
  folder=$1
  shift
  echo "Checking $folder $*"
  "$cache/venv/bin/python" -m tools.same_bytes ${MODEL:+--model "$MODEL"} "$@" "$folder/octet"
  for test in $kernel_tests; do
    "$@" "$folder/test/$test" --minimal
  done
  echo "The kernel tests pass."
}

case "${1:-}" in
  old-x86)
    tools/install-packages.sh qemu
    cmake --build build/release --parallel "${JOBS:-$(nproc)}" --target $kernel_tests
    check build/release qemu-x86_64 -cpu Nehalem
    check build/release qemu-x86_64 -cpu Nehalem,+xsave,+avx,+avx2,+fma -E OCTET_TEST_READABLE_GUARDS=1
    ;;
  aarch64)
    tools/arm-build.sh aarch64 octet $kernel_tests
    for cpu in cortex-a53 neoverse-n1 max; do check build/aarch64 build/qemu-arm -cpu $cpu; done
    ;;
  clang)
    tools/install-packages.sh clang
    build build/clang -DCMAKE_CXX_COMPILER=clang++
    check build/clang
    ;;
  conda)
    [ -d "$cache/conda" ] || micromamba create -y -p "$cache/conda" -f tools/environment.yml
    PATH="$cache/conda/bin:$PATH" build build/conda -DCMAKE_PREFIX_PATH="$cache/conda" \
      -DCMAKE_CXX_COMPILER="$cache/conda/bin/c++"
    check build/conda
    ;;
  *) echo "usage: $0 old-x86|aarch64|clang|conda" >&2; exit 2 ;;
esac

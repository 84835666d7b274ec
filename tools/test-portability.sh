#!/bin/sh
# Usage: test-portability.sh old-x86|aarch64|clang|conda
# Builds octet for another CPU, compiler or set of packages, runs the kernel tests there, and
# checks that an int8 model gives the same bytes as in build/release. See docs/building.md.
set -eu
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/octet"
native=build/release/octet
work=build/portability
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
  "$@" "$folder/octet" run "$work/int8.onnx" --input "$work/input.npy" --output-dir "$work/there"
  cmp "$work/here/output_0.npy" "$work/there/output_0.npy"
  for test in $kernel_tests; do
    "$@" "$folder/test/$test" --minimal
  done
  echo "The same int8 bytes, and the kernel tests pass."
}

# Unpacks Debian's arm64 libraries into the cache, leaving the system's packages as they are.
fetch_arm64_libraries() {
  [ -f "$1/usr/include/jpeglib.h" ] && return
  apt=$(mktemp -d)
  mkdir -p "$apt/lists/partial"
  set -- "$1" -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$apt" \
    -o Dir::State::Lists="$apt/lists" -o Dir::State::status=/dev/null -o APT::Sandbox::User="$(id -un)"
  root=$1
  shift
  apt-get "$@" update
  apt-get "$@" install --download-only --no-install-recommends \
    libfmt-dev libjpeg-dev libprotobuf-dev libwebp-dev libxsimd-dev libzip-dev
  for package in "$apt"/archives/lib[bfjpswxz]*.deb "$apt"/archives/zlib1g_*.deb; do
    dpkg-deb --extract "$package" "$apt/root"
  done
  rm -rf "$root"
  mv "$apt/root" "$root"
  rm -r "$apt"
}

prepare_expected_output() {
  mkdir -p "$work"
  model=${MODEL:-$("$cache/venv/bin/python" -m tools.timm_resnet)}
  $native quantize "$model" --calibration assets --method minmax -o "$work/int8.onnx" >/dev/null
  $native preprocess "$work/int8.onnx" assets/grace_hopper.jpg -o "$work/input.npy" >/dev/null
  $native run "$work/int8.onnx" --input "$work/input.npy" --output-dir "$work/here" >/dev/null
}

case "${1:-}" in
  old-x86)
    tools/install-packages.sh qemu
    cmake --build build/release --parallel "${JOBS:-$(nproc)}" --target $kernel_tests
    prepare_expected_output
    check build/release qemu-x86_64 -cpu Nehalem
    check build/release qemu-x86_64 -cpu Nehalem,+xsave,+avx,+avx2,+fma -E OCTET_TEST_READABLE_GUARDS=1
    ;;
  aarch64)
    tools/install-packages.sh qemu
    tools/install-packages.sh aarch64
    fetch_arm64_libraries "$cache/arm64"
    libraries="$cache/arm64/usr/lib/aarch64-linux-gnu:$cache/arm64/lib/aarch64-linux-gnu"
    build build/aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
      -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_PREFIX_PATH="$cache/arm64/usr" \
      -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries"
    prepare_expected_output
    check build/aarch64 qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries"
    ;;
  clang)
    tools/install-packages.sh clang
    build build/clang -DCMAKE_CXX_COMPILER=clang++
    prepare_expected_output
    check build/clang
    ;;
  conda)
    [ -d "$cache/conda" ] || micromamba create -y -p "$cache/conda" -f tools/environment.yml
    PATH="$cache/conda/bin:$PATH" build build/conda -DCMAKE_PREFIX_PATH="$cache/conda" \
      -DCMAKE_CXX_COMPILER="$cache/conda/bin/c++"
    prepare_expected_output
    check build/conda
    ;;
  *) echo "usage: $0 old-x86|aarch64|clang|conda" >&2; exit 2 ;;
esac

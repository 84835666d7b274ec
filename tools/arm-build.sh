#!/bin/sh
# Usage: arm-build.sh PRESET TARGET...
# Cross-builds for 64-bit Arm, into build/PRESET. The script build/qemu-arm then runs a program there:
#   build/qemu-arm -cpu neoverse-n1 build/aarch64/octet --version
set -eu
cd "$(dirname "$0")/.."
root="${XDG_CACHE_HOME:-$HOME/.cache}/octet/arm64"
libraries="$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu"
preset=$1
shift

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

tools/install-packages.sh build qemu aarch64
mkdir -p build "$(dirname "$root")"
fetch_arm64_libraries "$root"
cat >build/qemu-arm <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" "\$@"
SCRIPT
chmod +x build/qemu-arm
CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true) \
  cmake --preset "$preset" --log-level=WARNING -DCMAKE_PREFIX_PATH="$root/usr" \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" ${CMAKE_ARGS:-} >/dev/null
cmake --build "build/$preset" --parallel "${JOBS:-$(nproc)}" --target "$@"

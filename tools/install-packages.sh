#!/bin/sh
# Usage: install-packages.sh GROUP...
# Installs the Debian or Ubuntu packages of those groups that are missing. Where it cannot, it names
# them and carries on, since they may have come from elsewhere, such as conda-forge.
set -eu

packages=""
for group in "$@"; do
  case $group in
    build)
      packages="$packages g++ make cmake ninja-build ccache pkg-config protobuf-compiler libprotobuf-dev
        libonnx-dev libxsimd-dev libfmt-dev libcli11-dev nlohmann-json3-dev libstb-dev libwebp-dev
        libjpeg-dev libzip-dev doctest-dev" ;;
    python) packages="$packages python3 python3-venv ca-certificates" ;;
    python-headers) packages="$packages python3-dev" ;;
    onnxruntime) packages="$packages libonnxruntime-dev" ;;
    sanitize) packages="$packages clang libclang-rt-dev" ;;
    lint) packages="$packages clang-format clang-tidy" ;;
    package) packages="$packages dpkg-dev file python3-dev" ;;
    clang) packages="$packages clang" ;;
    qemu) packages="$packages qemu-user" ;;
    llvm-mca) packages="$packages llvm-19" ;;
    aarch64) packages="$packages g++-aarch64-linux-gnu" ;;
    *) echo "$0: no group of packages is named $group" >&2; exit 2 ;;
  esac
done

command -v apt-get >/dev/null || exit 0

missing=""
for package in $packages; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
    grep -qx installed || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
  as_root=""
elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || sudo -v; }; then
  as_root="sudo"
else
  echo "Missing packages. If the next step fails, run as root: apt-get install$missing" >&2
  exit 0
fi

echo "Installing missing packages:$missing"
# One unreachable source fails the update, though the others may have all that is needed.
$as_root apt-get update -qq || true
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing

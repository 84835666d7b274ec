#!/bin/sh
# Usage: onnxruntime-header.sh FOLDER
# Obtains ONNX Runtime's C header, which octet's libonnxruntime is built with, and its library, which
# the tests compare with. They come from conda-forge into FOLDER, or else from the system's package,
# which is older. Where there is neither, it says so and carries on: nothing else needs them.
set -eu

folder=$1
[ -z "$(find "$folder/include" -name onnxruntime_c_api.h 2>/dev/null)" ] || exit 0

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "Installing ONNX Runtime's header and library into $folder"
  "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
    'onnxruntime-cpp=*=*_cpu' >/dev/null && exit 0
elif apt-cache show libonnxruntime-dev >/dev/null 2>&1; then
  "$(dirname "$0")/install-packages.sh" onnxruntime && exit 0
fi
echo "ONNX Runtime's header could not be installed, so octet's libonnxruntime may be left out." \
  "With micromamba, mamba or conda on the PATH, it comes from conda-forge." >&2

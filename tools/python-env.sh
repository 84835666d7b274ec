#!/bin/sh
# Usage: python-env.sh FOLDER REQUIREMENTS
# Makes a Python environment in FOLDER that satisfies the requirements file, unless it already does.
set -eu

folder=$1
requirements=$2
stamp="$folder/satisfies-$(cksum <"$requirements" | cut -d' ' -f1)"

if ! "$folder/bin/python" -c 'import pip' 2>/dev/null; then
  python3 -c 'import ensurepip' 2>/dev/null || "$(dirname "$0")/install-packages.sh" python
  echo "Creating a Python environment in $folder"
  rm -f "$folder"/satisfies-*
  python3 -m venv "$folder"
fi

if [ ! -e "$stamp" ]; then
  echo "Installing $requirements into $folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    -r "$requirements"
  touch "$stamp"
fi

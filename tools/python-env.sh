#!/bin/sh
# Usage: python-env.sh FOLDER REQUIREMENTS [LENDER]
# Makes a Python environment in FOLDER that satisfies the requirements file, unless it already does.
# It sees the packages of the environment LENDER too, and so installs only what that one lacks.
set -eu

folder=$1
requirements=$2
lender=${3:-}
stamp="$folder/satisfies-$(cksum <"$requirements" | cut -d' ' -f1)"

if ! "$folder/bin/python" -c 'import pip' 2>/dev/null; then
  python3 -c 'import ensurepip' 2>/dev/null || "$(dirname "$0")/install-packages.sh" python
  echo "Creating a Python environment in $folder"
  rm -f "$folder"/satisfies-*
  python3 -m venv ${lender:+--without-pip} "$folder"
  if [ -n "$lender" ]; then
    echo "$lender"/lib/python*/site-packages >"$(echo "$folder"/lib/python*/site-packages)/lender.pth"
  fi
fi

if [ ! -e "$stamp" ]; then
  echo "Installing $requirements into $folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    ${lender:+--no-warn-conflicts} -r "$requirements"
  touch "$stamp"
fi

#!/usr/bin/env bash
# Makes .venv for the Makefile, or mends it, and installs the checkout:  venv.sh [EXTRA]
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(<.python-version) # Ray and ale-py have no build for a later one
fits() { "$1" -c "import sys, $2; sys.exit(sys.version_info[:2] != (${version/./, }))" &>/dev/null; }

make_venv() {
  rm -rf .venv
  for python in ${PYTHON:-python3 python$version python}; do
    if fits "$python" ensurepip; then "$python" -m venv .venv && return; fi
  done
  [ -z "${PYTHON:-}" ] || return 1
  if command -v uv >/dev/null && uv venv --quiet --seed --python "$version" .venv; then return; fi
  for conda in micromamba mamba conda; do
    command -v $conda >/dev/null &&
      $conda create --yes --quiet --prefix "$PWD/.venv" --override-channels -c conda-forge "python=$version" pip && return
    rm -rf .venv
  done
  return 1
}

if ! fits .venv/bin/python pip && ! make_venv; then
  echo "apexq needs Python $version with venv, and ${PYTHON:-python3} is not: install one, or uv (pip install uv), which fetches it; then run make again" >&2
  exit 1
fi

install=(.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt)
# PyPI's torch for Linux brings gigabytes of CUDA libraries. If the CPU build cannot be had, it still works.
if [ "$(uname)" = Linux ] && [ "${APEXQ_TORCH:-$(nvidia-smi -L &>/dev/null && echo cuda)}" != cuda ]; then
  "${install[@]}" --no-deps --no-index torch &>/dev/null ||
    "${install[@]}" --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu torch &>/dev/null ||
    echo "torch's CPU build cannot be reached; installing the large one from PyPI" >&2
fi
"${install[@]}" -e ".${1:+[$1]}"

#!/usr/bin/env bash
# Installs apexq on a node, without root:  install.sh worker | head [PIP-PACKAGE ...]
# With APEXQ_GRAFANA=yes the head also gets Grafana, which the dashboard then embeds.
# Ray needs one Python on all nodes, so that comes from conda-forge, as do the head's Redis and Prometheus.
set -euo pipefail
deploy=$(cd "$(dirname "$0")" && pwd)
source "$deploy/env.sh"
role=$1 && shift

PYTHON=3.14.8 MICROMAMBA=2.9.0-0 GRAFANA=12.1.1
case $(uname -m) in aarch64) conda_arch=aarch64 go_arch=arm64 ;; *) conda_arch=64 go_arch=amd64 ;; esac

from_conda_forge() {
  if ! command -v micromamba >/dev/null; then
    mkdir -p "$APEXQ_HOME/bin"
    curl -fsSL -o "$APEXQ_HOME/bin/micromamba" \
      "https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA/micromamba-linux-$conda_arch"
    chmod +x "$APEXQ_HOME/bin/micromamba"
  fi
  micromamba "$1" --yes --quiet --prefix "$APEXQ_HOME/env" --override-channels -c conda-forge "${@:2}"
}

[ -x "$APEXQ_HOME/env/bin/python" ] || from_conda_forge create "python=$PYTHON" pip
if [ "$role" = head ] && [ ! -x "$APEXQ_HOME/env/bin/prometheus" ]; then
  from_conda_forge install "redis-server>=7" "prometheus>=2.34"
fi
if [ "$role" = head ] && [ "${APEXQ_GRAFANA:-no}" = yes ] && [ ! -x "$APEXQ_HOME/grafana/bin/grafana" ]; then
  mkdir -p "$APEXQ_HOME/grafana"
  curl -fsSL "https://dl.grafana.com/oss/release/grafana-$GRAFANA.linux-$go_arch.tar.gz" |
    tar -xz --strip-components=1 -C "$APEXQ_HOME/grafana" ||
    echo "Grafana could not be installed, so the dashboard will show apexq's own page of curves." >&2
fi

# torch's CUDA build is several gigabytes, which a worker without a GPU should not wait for.
# The bus shows NVIDIA's card also while its driver is not up.
index=() python=$APEXQ_HOME/env/bin/python
if [ "${APEXQ_TORCH:-$(grep -qsx 0x10de /sys/bus/pci/devices/*/vendor && echo cuda)}" != cuda ]; then
  index=(--extra-index-url https://download.pytorch.org/whl/cpu)
elif "$python" -m pip show torch 2>/dev/null | grep '^Version: .*+cpu' >/dev/null; then
  "$python" -m pip uninstall --quiet --yes torch
fi
install=("$python" -m pip install --quiet --disable-pip-version-check -c "$deploy/../constraints.txt")
"${install[@]}" ${index[@]+"${index[@]}"} torch
"${install[@]}" hatchling "$@"
"${install[@]}" --no-build-isolation "$(dirname "$deploy")[wandb]"
printf '#!/bin/sh\nexec "%s" "%s" "$@"\n' "$python" "$deploy/jobs.py" >"$APEXQ_HOME/env/bin/apexq-job"
chmod +x "$APEXQ_HOME/env/bin/apexq-job"

# Ray's launcher finds `ray` through this file. Many stop reading it early, so the line goes first.
line="source '$deploy/env.sh'"
touch ~/.bashrc
grep -qxF "$line" ~/.bashrc || printf '%s\n%s\n' "$line" "$(cat ~/.bashrc)" >~/.bashrc

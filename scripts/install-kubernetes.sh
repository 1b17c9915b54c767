#!/usr/bin/env bash
# Installs kube-apiserver, its controller manager and etcd for the cluster tests, once, into a cache outside the checkout.
set -euo pipefail
cache="${CONTRAFLOW_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/contraflow}"
kubernetes=1.34
target="$cache/kubernetes-$kubernetes"

[[ -e "$target/installed" ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "micromamba is not on the PATH, so kube-apiserver and etcd cannot be installed from conda-forge." >&2
  [[ -z "${CONTRAFLOW_REQUIRE_DATA:-}" ]] || exit 1
  echo "The Kubernetes tests will be skipped. Install micromamba to run them." >&2
  exit 0
fi

mkdir -p "$cache"
echo "Installing Kubernetes $kubernetes and etcd in $target"
rm -rf "$target"
micromamba create -y -p "$target" -c conda-forge --override-channels "kubernetes-server=$kubernetes" etcd \
  >"$cache/kubernetes.log" 2>&1 || { tail -30 "$cache/kubernetes.log"; exit 1; }
touch "$target/installed"

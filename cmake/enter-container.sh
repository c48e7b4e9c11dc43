#!/bin/sh
# cibuildwheel's before-all step. The links under .kernelyard lead into the host's cache; where that
# is not mounted at its own path, reach it through cibuildwheel's /host mount.
set -eu

cache=$(readlink "$(dirname "$0")/../.kernelyard/cache") || {
  echo "error: the source is not in place. Run kernelyard fetch first." >&2
  exit 1
}
if [ ! -e "$cache" ]; then
  mkdir -p "$(dirname "$cache")"
  ln -s "/host$cache" "$cache"
fi

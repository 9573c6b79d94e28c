# What the scripts beside it share. Sourcing it ends a script whose folder is already built from the same recipe.
set -euo pipefail
name=$(basename "$0")
cd "$(dirname "$0")/../.."
folder=$PWD/.runtimes/$name
recipe="$folder $(python3 --version) $(cat "scripts/runtimes/$name" scripts/runtimes/recipe.sh | cksum)"
if [ "$(cat "$folder/built" 2>/dev/null)" = "$recipe" ]; then
  exit 0
fi
rm -rf "$folder"
mkdir -p "$folder"

need() {
  if ! command -v "$1" >/dev/null; then
    echo "$1 is missing. Install it, put it on PATH, and run scripts/runtimes/$name again." >&2
    exit 1
  fi
}

from_conda_forge() {
  need micromamba
  micromamba create --quiet --yes --prefix "$folder/conda" --override-channels --channel conda-forge "$@"
}

# Unpacked and not installed, so that the other tests do not find a vendor's library on this machine.
from_debian() (
  need apt-get
  mkdir "$folder/debian"
  cd "$folder/debian"
  # A new machine has no package lists, and an old one has stale ones.
  if ! apt-get download -qq "$@" 2>/dev/null; then
    if [ "$(id -u)" = 0 ]; then apt-get update -qq; else sudo apt-get update -qq; fi
    apt-get download -qq "$@"
  fi
  for package in *.deb; do
    dpkg-deb --extract "$package" .
  done
  rm ./*.deb
)

mark_built() {
  echo "$recipe" >"$folder/built"
}

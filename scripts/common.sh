# Sourced by every script: moves to the checkout's root and names the download cache.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${WHYHANG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/whyhang}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 2; }

# Takes a leading `--python PATH`, which means the same as WHYHANG_PYTHON. The rest is left in `arguments`.
parse_python_option() {
  case ${1:-} in
    --python) [ $# -ge 2 ] || die "--python needs the path of a Python that has PyTorch"
              export WHYHANG_PYTHON=$2; shift 2 ;;
    --python=*) export WHYHANG_PYTHON=${1#*=}; shift ;;
  esac
  arguments=("$@")
  [ -n "${WHYHANG_PYTHON:-}" ] || return 0
  case $WHYHANG_PYTHON in /*) ;; */*) WHYHANG_PYTHON=$OLDPWD/$WHYHANG_PYTHON ;; esac
  WHYHANG_PYTHON=$(command -v "$WHYHANG_PYTHON") || die "no such Python; give the path of one that has PyTorch"
}

# Sets `environment` to a virtual environment in the cache, made once for each Python and list of requirements.
# Usage: cached_environment NAME PYTHON SIZE REQUIREMENTS_FILE
cached_environment() {
  local name=$1 python=$2 size=$3 requirements=$4 key
  key=$({ "$python" -c 'import sys; print(sys.prefix, sys.version)'; cat "$requirements"; } | sha256sum | cut -c1-12)
  environment=$cache/$name-$key
  mkdir -p "$cache"
  (
    flock 9
    [ ! -e "$environment/complete" ] || exit 0
    say "installing into $environment ($size): $(grep -v '^#' "$requirements" | cut -d';' -f1 | paste -sd' ')"
    "$python" -m venv --clear "$environment"
    "$environment/bin/python" -m pip install --quiet --requirement "$requirements" >&2
    touch "$environment/complete"
  ) 9>"$environment.lock"
}

# Usage: install_conda_packages PREFIX GROUP...    The groups are those of scripts/conda_packages.py.
install_conda_packages() {
  local environment
  cached_environment conda python3 "20 MB" scripts/requirements/conda.txt
  flock "$1.lock" "$environment/bin/python" scripts/conda_packages.py "$@"
}

# Installs those of the packages that are missing. Scripts that run side by side take turns, as apt does not wait.
install_debian_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
    return
  fi
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" -ne 0 ]; then
    command -v sudo >/dev/null || die "run this as root first: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  mkdir -p "$cache"
  (
    flock 9
    say "installing with apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
  ) 9>"$cache/apt.lock"
}

# Prints the path of that version, if this machine has it. A shim of pyenv's may be on PATH and yet not run.
installed_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "$cache/python-$1/bin/python"; do
    "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  return 1
}

find_python() {
  local packages=("python=$1")
  [[ $1 != *t ]] || packages=("python=${1%t}" python-freethreading)
  installed_python "$1" && return
  command -v micromamba >/dev/null || return 1
  say "installing Python $1 from conda-forge into $cache/python-$1"
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$cache/python-$1" "${packages[@]}" >&2
  installed_python "$1"
}

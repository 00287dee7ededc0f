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

# What `scripts/run` and `scripts/test` share. They source it, in the root of the checkout.
export TOPHUB_LOCATION=NONE
export UV_COMPILE_BYTECODE=1  # or each new process may spend seconds compiling TVM
# Where pip is told of local wheels, such as a CPU build of PyTorch, tell uv too.
if [ -n "${PIP_FIND_LINKS:-}" ]; then export UV_FIND_LINKS="${UV_FIND_LINKS:-$PIP_FIND_LINKS}"; fi

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "Install your system's counterparts of these Debian packages, and try again: $*" >&2
    exit 1
  fi
  local root=()
  if [ "$(id -u)" != 0 ]; then root=(sudo); fi
  echo "Installing $*" >&2
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# need COMMAND=PACKAGE...: install the package of each command that is missing.
need() {
  local each missing=()
  for each; do command -v "${each%%=*}" >/dev/null || missing+=("${each#*=}"); done
  if ((${#missing[@]})); then install_packages "${missing[@]}"; fi
}

environment() {
  [ -d "$1" ] || uv venv --quiet --python '>=3.11,<3.14' "$1"
}

export PATH="$PWD/.venv-uv/bin:$PATH"
if ! uv --version >/dev/null 2>&1; then
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv .venv-tools
  .venv-tools/bin/pip install --quiet --target .venv-uv uv
  rm -r .venv-tools
  hash -r
fi

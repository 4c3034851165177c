# shellcheck shell=bash
# Shared by the checks that install dpdemo. They work in a scratch folder, and list what they have to skip.
# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/../common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch" # apt reads a package as another user
cd "$scratch" || exit
skipped=()

cat >main-job <<'END'
#!/bin/sh
# main-job FOLDER PERCENT [FLAGS] trains on two devices, and must reach that accuracy.
set -eu
cd "$1"
least=$2
shift 2
dpdemo --version
# Where there is a card, `auto` would rightly refuse to go on without NVIDIA's libraries.
backend=auto
if grep -qsx 0x10de /sys/bus/pci/devices/*/vendor || [ -e /usr/lib/wsl/lib/libcuda.so.1 ]; then backend=cpu; fi
dpdemo --gpus 2 --mode data --backend $backend --out run "$@"
accuracy=$(sed -n 's/.*"accuracy": *\([0-9][0-9.]*\).*/\1/p' run/summary.json | head -n 1)
awk "BEGIN { exit !(100 * $accuracy >= $least) }" || { echo "the accuracy is under $least%"; exit 1; }
dpdemo plan --config configs/needs-two-24gb-cards.toml --gpus 2 --mode model --json 2>/dev/null | grep -E '"fits": *true'
END

release() { sed -n "s/^$1=//p" /etc/os-release; }

# can_make_root WAY and can_clone WAY note the way as skipped if the answer is no.
can_make_root() {
  if [[ $(release ID) != debian ]] || in_conda_toolchain; then
    skipped+=("$1 needs Debian and its own compiler") && return 1
  fi
  install_packages mmdebstrap || true
  if ! has mmdebstrap || ! mmdebstrap --quiet --simulate --variant=apt "$(release VERSION_CODENAME)" /dev/null; then
    skipped+=("$1 needs mmdebstrap, Debian's archive, and root or user namespaces") && return 1
  fi
}

can_clone() {
  git -C "$root" rev-parse --verify --quiet HEAD >/dev/null || { skipped+=("$1 needs a clone") && return 1; }
}

# in_new_root COMMAND [OPTIONS] makes a small Debian root with mmdebstrap's options, and runs a shell command
# that has the root's folder in $1.
in_new_root() {
  mmdebstrap --variant=apt "${@:2}" --customize-hook="$1" "$(release VERSION_CODENAME)" /dev/null
}

# Each check builds a clone in a new folder. With paths that are relative, ccache compiles them once for all.
share_compilations() {
  has ccache || return 0
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$scratch
  # Left alone, pip would take Python's own compiler flags, and plain CMake another generator than pip.
  export CXX=${CXX:-c++}
  if has ninja; then export CMAKE_GENERATOR=Ninja; fi
}

end_if_skipped() {
  ((${#skipped[@]} == 0)) || { echo "${skipped[*]}" && exit 77; }
}

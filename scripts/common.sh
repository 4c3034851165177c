# shellcheck shell=bash
# Set-up shared by the scripts in this folder. All that it prints goes to standard error, which keeps
# standard output clean for `scripts/run --json`. DPDEMO_NO_INSTALL=1 stops it from installing anything,
# and DPDEMO_BUILD_DIR names another build folder.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
build=${DPDEMO_BUILD_DIR:-$root/build}
[[ $build == /* ]] || build=$PWD/$build

build_packages=(g++ cmake ninja-build libcli11-dev libdnnl-dev libfmt-dev nlohmann-json3-dev
  libtomlplusplus-dev zlib1g-dev libjpeg-dev libpng-dev libwebp-dev libzip-dev libsndfile1-dev
  libtiff-dev libexif-dev libflac-dev libutf8proc-dev libboost-dev
  libeigen3-dev libgtest-dev libgmock-dev)
data_package=dataset-fashion-mnist
test_packages=(libopenmpi-dev openmpi-bin iproute2) # for runs that span machines

say() { printf 'dpdemo: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# An environment such as that of environment.yml, with its own compiler and libraries.
in_conda_toolchain() {
  [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/include/oneapi/dnnl && $(command -v "${CXX:-c++}") == "$CONDA_PREFIX"/* ]]
}

may_install() { has apt-get && has dpkg-query && [[ ${DPDEMO_NO_INSTALL:-0} == 0 ]] && ! in_conda_toolchain; }

is_installed() { [[ $(dpkg-query --show --showformat='${Status}' "$1" 2>/dev/null) == *"ok installed"* ]]; }

apt_as_root() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >&2 </dev/null
}

# Installs those of the given packages that are missing. Fails if it cannot, and says what to do.
install_packages() {
  may_install || return 0
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID == 0)) || has sudo; then
    say "installing ${missing[*]}"
    # One unreachable source fails the update, but the packages may well come from another.
    if [[ -z ${lists_updated:-} ]]; then
      apt_as_root update || say "apt-get update failed; trying the lists that it has"
      lists_updated=yes
    fi
    apt_as_root install -y --no-install-recommends "${missing[@]}" && return 0
  fi
  say "could not install packages. As root, run: apt-get install ${missing[*]}"
  return 1
}

install_dependencies() {
  # The libraries may have been installed in some other way, so CMake has the last word.
  install_packages "${build_packages[@]}" || say "going on with what is installed"

  # The marker keeps every later run from trying again, and from asking for a password.
  local marker=$build/no-$data_package
  if [[ ! -e $marker ]] && ! install_packages "$data_package"; then
    say "going on without Fashion-MNIST: the default data is the generated 'shapes'"
    mkdir -p "$build" && touch "$marker"
  fi
}

# One machine needs no MPI, so only the tests install it.
install_test_dependencies() {
  has mpirun && has mpicxx && return 0
  install_packages "${test_packages[@]}" || say "going on without MPI: its tests will be skipped"
  # A newer cache makes CMake look again.
  if has mpicxx && [[ -f $build/CMakeCache.txt ]]; then touch "$build/CMakeCache.txt"; fi
}

explain_dependencies() {
  say "cannot configure the build. It needs a C++20 compiler with OpenMP, CMake 3.22 or newer, and the"
  say "development files of CLI11, oneDNN, fmt, nlohmann/json, toml++, zlib, libjpeg-turbo, libpng,"
  say "libwebp, libtiff, libexif, libzip, libsndfile, FLAC, utf8proc, Boost, Eigen,"
  say "GoogleTest and GoogleMock."
  say "If you are not root, environment.yml has them all: see docs/install.md."
  die "On Debian and Ubuntu those are: ${build_packages[*]}"
}

# A folder that plain `cmake -B build` made keeps its generator and its options.
configure() {
  local cache=$build/CMakeCache.txt generator=()
  # CMake refuses a cache from before the repository was moved or copied.
  if [[ -f $cache && ! $(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$cache") -ef $root ]]; then
    rm -f "$cache" "$build/build.ninja" "$build/Makefile"
  fi
  # A cache keeps the first compiler and libraries that it found, such as those of an attempt outside the environment.
  if [[ -f $cache ]] && in_conda_toolchain && ! grep -qF "=$CONDA_PREFIX/" "$cache"; then
    say "configuring $build anew, for the conda environment"
    rm -rf "$cache" "$build/CMakeFiles" "$build/build.ninja" "$build/Makefile"
  fi
  if [[ -f $cache && (-f $build/build.ninja || -f $build/Makefile) ]]; then return 0; fi
  if [[ ! -f $cache ]] && has ninja; then generator=(-G Ninja); fi
  has cmake || explain_dependencies
  cmake -S "$root" -B "$build" "${generator[@]}" >&2 || explain_dependencies
}

# A job for each core, as far as there is a gibibyte of memory for each.
job_count() {
  local cores gibibytes
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc) # nproc obeys these, which are meant for training
  gibibytes=$(awk '/^MemAvailable:/ { print int($2 / 2^20) }' /proc/meminfo)
  echo $((cores <= gibibytes ? cores : gibibytes > 1 ? gibibytes : 1))
}

# Silent when the target is up to date.
build_target() {
  local command=(cmake --build "$build" --target "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}")
  if [[ -f $build/Makefile ]]; then
    "${command[@]}" | sed '/Built target\|Consolidate compiler/d' >&2
  elif [[ $("${command[@]}" -- -n 2>&1) != *"no work to do"* ]]; then
    say "building in $build"
    "${command[@]}" >&2
  fi || die "the build failed"
}

# Installs, configures and builds a target. The lock makes scripts that start together take turns.
set_up() {
  [[ $(uname) == Linux ]] || die "dpdemo needs Linux. On Windows, use WSL2; elsewhere, a container."
  {
    flock 9 || say "cannot lock $root; do not start another build until this one ends"
    install_dependencies
    [[ $1 != all ]] || install_test_dependencies
    configure
    build_target "$1" 9<&-
  } 9<"$root" </dev/null
}

# The value of a variable in the build's CMake cache.
cmake_setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# Goes over to the build for packages, and builds a target. It has kernels for every generation of cards, and
# names no folder of this machine for its libraries. Without the tests it has no emulation that could slip in.
use_release_build() {
  build=$root/build-bundle
  env -u CUDAARCHS cmake -S "$root" -B "$build" -DDPDEMO_TESTS=OFF -DDPDEMO_ALL_CARDS=ON -DCMAKE_SKIP_RPATH=ON >&2 ||
    explain_dependencies
  build_target "$1"
}

# copy_licence FILE FOLDER copies the licence of the Debian package that has this file, and the texts that it
# refers to. The copy is named for the package and its version, by which the source can be found.
copy_licence() {
  local file package version common
  file=$(realpath -- "$1")
  if ! package=$(dpkg-query --search "*${file#/usr}" 2>/dev/null | sed -n '1s/:.*//p') ||
    [[ ! -f /usr/share/doc/$package/copyright ]]; then
    say "found no licence for $1: add it before you pass the package on"
    return
  fi
  version=$(dpkg-query --show --showformat='${Version}\n' "$package" | sed -n '1{s/^[0-9]*://;p}')
  cp "/usr/share/doc/$package/copyright" "$2/${package}_$version.txt"
  for common in /usr/share/common-licenses/*; do
    if grep -qwF "$common" "/usr/share/doc/$package/copyright"; then cp -L "$common" "$2"; fi
  done
}

# Installs those of the given Python packages that .venv lacks.
install_python_tools() {
  local pip=("$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  "${pip[@]}" --no-index "$@" &>/dev/null && return 0
  [[ ${DPDEMO_NO_INSTALL:-0} == 0 ]] || return 1
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv || return 1
  say "installing $* in .venv"
  { [[ -x $root/.venv/bin/pip ]] || python3 -m venv "$root/.venv"; } && "${pip[@]}" "$@" >&2
}

# For a check: sets `python` to the interpreter that DPDEMO_PYTHON names, and skips the check if it lacks a module.
need_python_modules() {
  python=${DPDEMO_PYTHON:-python3}
  "$python" -c "import $(IFS=, && echo "$*")" 2>/dev/null && return 0
  echo "$python lacks one of: $*. Set DPDEMO_PYTHON to an interpreter that has them."
  exit 77
}

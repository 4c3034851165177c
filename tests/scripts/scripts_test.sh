#!/usr/bin/env bash
# Runs scripts/run and scripts/test on a toy project, with stand-ins for the package manager.
set -euo pipefail
unset DPDEMO_ALLOWED_SKIPS DPDEMO_NO_INSTALL DPDEMO_BUILD_DIR CONDA_PREFIX
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
project="$scratch/a project"
mkdir -p "$project/scripts/checks" "$scratch/bin"
cp "$1"/scripts/{common.sh,run,test} "$project/scripts"
cd "$scratch"

program() {
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$1"
  chmod +x "$1"
}

expect() {
  [[ $(cat "$1") == *"$2"* ]] && return 0
  printf 'line %s: expected "%s" in %s:\n' "${BASH_LINENO[0]}" "$2" "$1"
  cat "$1"
  exit 1
}

expect_only() { diff <(printf '%s' "${2:+$2$'\n'}") "$1"; }

# Everything is installed but libfmt-dev, which can be, and the data set, which cannot.
program bin/sudo '"$@"'
program bin/dpkg-query "[[ \$* != *fashion* && (\$* != *libfmt-dev || -e '$scratch/installed') ]] &&
  echo install ok installed"
program bin/apt-get "echo \"\$*\" | tee -a '$scratch/apt'; [[ \$* != *fashion* ]] && touch '$scratch/installed'"
export PATH=$scratch/bin:$PATH

program "$project/main" "printf '[%s]' \"\$PWD\" \"\$@\"; cat; exit 3"
cat >"$project/CMakeLists.txt" <<'END'
cmake_minimum_required(VERSION 3.22)
project(toy NONE)
add_custom_command(OUTPUT copied COMMAND cp ${PROJECT_SOURCE_DIR}/main dpdemo COMMAND touch copied VERBATIM)
add_custom_target(dpdemo ALL DEPENDS copied)
enable_testing()
add_test(NAME A.Passes COMMAND true)
add_test(NAME A.Skips COMMAND printf "a.cpp:1: Skipped\nneeds <2> cards\n[  SKIPPED ] A.Skips\n")
set_tests_properties(A.Skips PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
add_test(NAME SlowA.Fails COMMAND false)
add_test(NAME SlowA.IsNotBuilt COMMAND no-such-program)
END
program "$project/scripts/checks/fails" 'exit 1'
program "$project/scripts/checks/passes" 'exit 0'
program "$project/scripts/checks/skips" 'echo looking; echo no PyTorch >&2; exit 77'

# The first run sets up, and leaves the program its folder, arguments, input, output and exit code.
"$project/scripts/run" --json "two words" <<<input >out 2>err || echo "exit $?" >>out
expect_only out "[$scratch][--json][two words]input"$'\n'"exit 3"
expect err "installing libfmt-dev"
expect err "going on without Fashion-MNIST"
grep -o 'update\|install .*' apt >calls
expect_only calls "update
install -y --no-install-recommends libfmt-dev
install -y --no-install-recommends dataset-fashion-mnist"

# The second has nothing to say, and does not ask for the data set again.
"$project/scripts/run" </dev/null >out 2>err || true
expect_only err ""

mv "$project" "$scratch/moved project"
project="$scratch/moved project"
"$project/scripts/test" >out 2>err || expect err "no failure"
tail -n 2 out >summary
expect_only summary "skipped A.Skips: needs <2> cards
1 passed, 0 failed, 1 skipped"

DPDEMO_ALLOWED_SKIPS='no MPI|needs <2> cards' "$project/scripts/test" >out 2>err || expect err "no failure"
DPDEMO_ALLOWED_SKIPS='no MPI' "$project/scripts/test" >out 2>err || echo "exit $?" >>out
expect out "failed A.Skips: needs <2> cards (it was skipped, which is not allowed here)
1 passed, 1 failed, 0 skipped
exit 1"

"$project/scripts/test" --full >out 2>err || echo "exit $?" >>out
expect out "skipped scripts/checks/skips: no PyTorch
2 passed, 3 failed, 2 skipped
exit 1"

"$project/scripts/test" -R NoSuchTest >out 2>err || echo "exit $?" >>out
expect out "exit 1"

# In a conda environment with its own compiler, nothing is installed, and an earlier build is configured anew.
mkdir -p conda/{bin,include/oneapi/dnnl}
program conda/bin/c++ true
rm apt installed
# shellcheck disable=SC2016 # CMake expands it
echo 'set(COMPILER $ENV{CXX} CACHE FILEPATH "")' >>"$project/CMakeLists.txt"
run_in_conda() { CONDA_PREFIX=$scratch/conda CXX=$scratch/conda/bin/c++ "$project/scripts/run" </dev/null >out 2>err || true; }
run_in_conda
expect err "anew, for the conda environment"
expect out "[$scratch]"
run_in_conda
expect_only err ""
[[ ! -e apt ]] || expect apt "no call"

# A missing library ends in the list of what to install.
echo 'find_package(NoSuchLibrary REQUIRED)' >>"$project/CMakeLists.txt"
rm -r "$project/build"
DPDEMO_NO_INSTALL=1 "$project/scripts/run" >out 2>err || echo "exit $?" >>out
expect_only out "exit 1"
expect err "libdnnl-dev"

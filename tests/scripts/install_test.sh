#!/usr/bin/env bash
# install_test.sh BUILD PART, where PART is layout, man, bash, zsh or fish.
# Installs the build in a folder of its own, moves it, and tries one part. Exits with 77 if a tool is missing.
set -euo pipefail
build=$1 part=$2
scratch=$(realpath -- "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

if [[ $part != layout ]] && ! command -v "$part" >/dev/null; then
  echo "$part is not installed"
  exit 77
fi

# Naming the component keeps install_manifest.txt, which lists a real installation, as it is.
cmake --install "$build" --component Unspecified --prefix "$scratch/first" >/dev/null
prefix="$scratch/a prefix"
mv first "$prefix"
export PATH=$prefix/bin:$PATH HOME=$scratch

fail() {
  echo "$*"
  exit 1
}

# shown PATTERN and absent PATTERN look at the file `output`.
shown() { grep -Eq -- "$1" output || fail "'$1' is missing from:"$'\n'"$(<output)"; }
absent() { ! grep -Eq -- "$1" output || fail "'$1' should not be in:"$'\n'"$(<output)"; }

commands() { dpdemo --help | sed -n '/^Commands:/,/^$/s/^ *\([a-z]\+\) .*/\1/p'; }
flags_of() { dpdemo "$1" --help-all | grep -oP '^ {1,16}\K--[a-z0-9-]+' | grep -Evx -- "--(help|help-all|version|man-page|completion)"; }
commands >output
shown '^doctor$'
flags_of oom >output || true
shown '^--probe$'

try_layout() {
  dpdemo --version >output
  shown '^dpdemo [0-9]+\.[0-9]+\.[0-9]+$'
  for module in "$build"/libdpdemo_*.so; do
    [[ ! -e $module || -f $(dirname -- "$(realpath -- "$prefix/bin/dpdemo")")/${module##*/} ]] ||
      fail "${module##*/} is not beside the program"
  done
  readelf --dynamic "$prefix/bin/dpdemo" >output
  absent 'NEEDED.*lib(cud|cublas|nccl|mpi)'

  local link documents=$prefix/share/doc/dpdemo
  while IFS= read -r link; do
    [[ -e $documents/$link ]] || fail "the installed README links to $link, which is missing"
  done < <(grep -oP '\]\(\K(docs|data)/[^)#]+' "$documents/README.md")

  # This config names a network file, too.
  dpdemo plan --config configs/needs-two-24gb-cards.toml --json >output 2>errors
  shown '"fits": *false'
  grep -qF "$prefix/share/dpdemo/configs" errors || fail "it did not say which config it took"
  dpdemo plan --backend cpu --model models/cnn.toml --data synthetic --json >output
  shown '"parameters": *468010'
  dpdemo plan --config configs/lessons/1-memory.toml --json >output 2>errors
  grep -qF "$prefix/share/dpdemo/configs/lessons" errors || fail "the lessons' configs are not installed"

  # A file of the user's own wins, and a name that is nowhere is an error.
  mkdir configs
  printf '%s\n' 'data = "synthetic"' 'model = "cnn"' >configs/resnet50.toml
  dpdemo plan --backend cpu --config configs/resnet50.toml --json >output
  shown '"parameters": *468010'
  dpdemo plan --config configs/none.toml >output 2>&1 || echo "exit $?" >>output
  shown '^exit 2$'
  dpdemo --completion tcsh >output 2>&1 || echo "exit $?" >>output
  shown '^exit 2$'
}

try_man() {
  LC_ALL=C MANWIDTH=100 man --warnings -l "$prefix/share/man/man1/dpdemo.1.gz" >output 2>errors
  [[ ! -s errors ]] || fail "$(<errors)"
  if grep -q 'has been minimized' output; then echo "man is only a stand-in here" && exit 77; fi
  for command in $(commands); do
    shown "^ +$command( |$)"
    for flag in $(flags_of "$command"); do shown "^ +$flag( |$)"; done
  done
}

# Each prints the choices for the last word of a command line, one to a line.
# shellcheck disable=SC2034 # the completion function reads these
complete_bash() {
  # shellcheck source=/dev/null
  source "$prefix/share/bash-completion/completions/dpdemo"
  read -ra COMP_WORDS <<<"${1//=/ = }"
  [[ $1 != *' ' ]] || COMP_WORDS+=('')
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  _dpdemo
  printf '%s\n' "${COMPREPLY[@]}"
}

complete_fish() {
  # shellcheck disable=SC2016 # fish expands these
  fish --no-config -c 'source $argv[1]; complete --do-complete $argv[2]' \
    "$prefix/share/fish/vendor_completions.d/dpdemo.fish" "$1" | cut -f 1
}

# zsh completes only on a terminal. There, a key inserts every choice and saves the line.
complete_zsh() {
  cat >.zshrc <<'END'
fpath=("$HOME/a prefix/share/zsh/site-functions" $fpath)
autoload -U compinit && compinit -u
zstyle ':completion:*' completer _all_matches _complete
zstyle ':completion:*' insert true
save() { local before=${BUFFER% *}; zle complete-word; print -l -- ${=BUFFER#$before} >$HOME/choices; exit }
zle -N save && bindkey '^T' save
print started
END
  # shellcheck disable=SC2016 # zsh expands these
  ZDOTDIR=$scratch TERM=dumb timeout 60 zsh -fc 'zmodload zsh/zpty; zpty shell zsh -di; zpty -r shell line "*started*"
    zpty -wn shell "$1"$(print "\C-t"); zpty -r shell >/dev/null; cat choices; rm choices' zsh "$1"
}

try_completion() {
  "complete_$part" "dpdemo " >output
  for command in $(commands); do shown "^$command$"; done
  for command in $(commands); do
    "complete_$part" "dpdemo $command --" >output
    for flag in $(flags_of "$command"); do shown "^$flag=?$"; done
  done
  "complete_$part" "dpdemo --" >output
  shown '^--gpus'
  absent '^--probe'
  "complete_$part" "dpdemo --gpus 2 --mode " >output
  shown '^sharded$'
  absent '^output$'
  "complete_$part" "dpdemo --mode=s" >output
  shown 'sharded$'
  "complete_$part" "dpdemo oom --card rtx30" >output
  shown '^rtx3090$'
  touch resnet.toml
  "complete_$part" "dpdemo plan --model res" >output
  shown '^resnet50$'
  shown '^resnet.toml$'
  "complete_$part" "dpdemo --data " >output
  shown '^fashion-mnist$'
}

case $part in
  layout | man) "try_$part" ;;
  *) try_completion ;;
esac

#!/usr/bin/env bash
# The manual's links lead somewhere, and its reading path names real files and stays short.
set -euo pipefail
cd "$1"
status=0
fault() { echo "$*" && status=1; }

for page in README.md data/README.md docs/*.md docs/lessons/*.md; do
  while IFS='#' read -r file heading; do
    target=$page
    [[ -z $file ]] || target=$(dirname "$page")/$file
    if [[ ! -e $target ]]; then
      fault "$page: there is no $target"
    elif [[ -n $heading ]]; then
      anchors=$(sed -n 's/^#\+ //p' "$target" | tr -cd 'A-Za-z0-9 \n-' | tr 'A-Z ' 'a-z-')
      grep -qxF "$heading" <<<"$anchors" || fault "$page: $target has no heading $heading"
    fi
  done < <(grep -o '](\([^):]*\))' "$page" | tr -d '])(')
done

mapfile -t path < <(sed -n '/^## Reading one/,/^## Where/p' docs/architecture.md | grep -oE '(src|models)/[a-z_/]+\.(cpp|h)')
lines=$(cat "${path[@]}" | wc -l)
echo "the reading path has ${#path[@]} files and $lines lines"
((${#path[@]} <= 25 && lines <= 4000)) || fault "that is more than 25 files or 4,000 lines"
exit "$status"

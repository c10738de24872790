#!/bin/bash
# Runs `true` COUNT times in two slots, and prints "name metric value unit".
set -euo pipefail

case ${1:-} in
weir) runner=(weir run -j2 --) ;;
xargs) runner=(xargs -P2 -n1) ;;
parallel) runner=(parallel -j2) ;;
*)
	echo "usage: $0 weir|xargs|parallel [COUNT]" >&2
	exit 2
	;;
esac
count=${2:-2000}
# Each is given the line as an argument.
[ "$1" = xargs ] && argument=() || argument=('{}')

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PARALLEL_HOME=$scratch

# `true` leaves no trace, so a short untimed run shows that every line reaches a command once.
seq 50 | "${runner[@]}" echo "${argument[@]}" | sort -n | cmp - <(seq 50)

start=$(date +%s%N)
seq "$count" | "${runner[@]}" true "${argument[@]}"
end=$(date +%s%N)
echo "$1/$count time $(((end - start) / 1000000)) ms"

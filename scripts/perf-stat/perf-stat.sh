#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Run the audit kselftest under perf stat, on whatever kernel is running.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR source=common.sh
. "$here/common.sh"

usage() {
	cat <<EOF
Usage: perf-stat.sh [-o DIRECTORY] [-r REPEATS] [-e EVENTS] [-- AUDIT_BENCH OPTIONS]
Print perf stat's counters for one call, as the mean of five repeats.
Set-up and warm-up are not counted.

  -o DIRECTORY  keep the raw result in this new directory
  -r REPEATS    instead of 5
  -e EVENTS     instead of the usual ten; fewer events need no multiplexing

PERF and AUDIT_BENCH name the programs to use.
EOF
}

output='' repeats=5 events=''
[ "${1:-}" != --help ] || set -- -h
while getopts o:r:e:h option; do
	case $option in
	o) output=${OPTARG%/} ;;
	r) repeats=$OPTARG ;;
	e) events=$OPTARG ;;
	h) usage && exit ;;
	*) usage >&2 && exit 2 ;;
	esac
done
shift $((OPTIND - 1))

need_count -r "$repeats"
[ "$repeats" -ge 1 ] || die "-r must be at least 1"
[ ! -e "$output" ] || die "$output exists already"
[ -d "$(dirname -- "${output:-.}")" ] || die "there is no directory to hold $output"
locate_perf

work=$(mktemp -d)
partial=
trap 'rm -rf -- "$work" ${partial:+"$partial"}' EXIT
trap 'exit 130' HUP INT TERM
result=$work/result
mkdir "$result"
mkfifo "$work/control" "$work/ack"
locate_audit_bench "$work"

# A refusal should come once and at once, not from each repeat.
"$AUDIT_BENCH" "$@" --iterations 1 --runs 1 --json "$work/trial" >/dev/null
if ! [ -f "$work/trial" ] || [ "$(grep -c '"method":"syscall"' "$work/trial")" != 1 ]; then
	die "perf can count one --syscall at a time, and no other mode of audit_bench"
fi

{
	printf 'format=1\nrepeats=%s\nperf=%s\n' "$repeats" "$perf_version"
	sh "$here/host-info.sh"
} >"$result/host"

# By name, because what -d counts differs between versions.
usual=task-clock,context-switches,cpu-migrations,page-faults
usual=$usual,cycles,instructions,branches,branch-misses,L1-dcache-loads,L1-dcache-load-misses
: >"$result/samples.jsonl"
repeat=0
while [ $((repeat += 1)) -le "$repeats" ]; do
	counts=$result/repeat-$repeat.csv
	"$PERF" stat "--event=${events:-$usual}" -x ';' -o "$counts" \
		-D -1 --control "fifo:$work/control,$work/ack" -- \
		"$AUDIT_BENCH" "$@" --json "$result/samples.jsonl" \
		--perf-control "$work/control,$work/ack" >>"$result/ktap" 2>"$work/errors" || :

	# Not every perf hands on its command's status. Only a repeat that passed leaves a line.
	if [ "$(grep -c '' "$result/samples.jsonl")" != "$repeat" ] || ! grep -qs ';' "$counts"; then
		grep -v '^Events \(en\|dis\)abled' "$work/errors" >&2 || :
		die "repeat $repeat of $repeats failed under $perf_version (5.10 or later is needed)"
	fi
done
awk -f "$here/mean.awk" "$result"/repeat-*.csv >"$result/perf.csv"

if [ -n "$output" ]; then
	partial=$output.partial
	rm -rf -- "$partial"
	cp -R -- "$result" "$partial"
	sync
	mv -- "$partial" "$output"
fi

field "$result/host" warning | sed 's/^/warning: /' >&2
sed -n '/^ok 2 /{s///p;q;}' "$result/ktap"
sed -n -e 's/^# \(.* ns a call\)$/\1/p' -e '/^# .* is emulated$/{s/^# //p;q;}' "$result/ktap"
emulated=$(grep -c '"emulated":true' "$result/samples.jsonl") || :
calls=$(sed -n '/^# Linux/{s/.* \([0-9]*\) runs of \([0-9]*\) calls$/\1 * \2/p;q;}' "$result/ktap")
# shellcheck disable=SC2004 # $calls is an expression
awk -v calls=$(($calls)) -v emulated="$emulated" -f "$here/per-call.awk" "$result/perf.csv"

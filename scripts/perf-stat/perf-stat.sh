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
Print \`perf stat -d -r 5\` for one call. Set-up and warm-up are not counted.

  -o DIRECTORY  keep the raw result in this new directory
  -r REPEATS    instead of 5
  -e EVENTS     instead of -d; fewer events need no multiplexing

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
perf=${PERF:-perf}
version=$("$perf" --version 2>&1) ||
	die "$perf does not run: install perf (Debian: linux-perf), or set PERF"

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
	printf 'format=1\nrepeats=%s\nperf=%s\n' "$repeats" "$version"
	sh "$here/host-info.sh"
} >"$result/host"

if [ -n "$events" ]; then counters=--event=$events; else counters=-d; fi
: >"$result/samples.jsonl"
"$perf" stat "$counters" -r "$repeats" -x ';' -o "$result/perf.csv" \
	-D -1 --control "fifo:$work/control,$work/ack" -- \
	"$AUDIT_BENCH" "$@" --json "$result/samples.jsonl" \
	--perf-control "$work/control,$work/ack" >"$result/ktap" 2>"$work/errors" || :

# perf's status speaks for the last repeat at best. Only one that passed leaves a line.
passed=$(grep -c '' "$result/samples.jsonl") || :
if [ "$passed" != "$repeats" ] || ! grep -q ';' "$result/perf.csv"; then
	grep -v '^Events \(en\|dis\)abled' "$work/errors" | awk '!seen[$0]++' >&2
	die "$passed of $repeats repeats passed under perf, which must be 5.10 or later"
fi

if [ -n "$output" ]; then
	partial=$output.partial
	rm -rf -- "$partial"
	cp -R -- "$result" "$partial"
	sync
	mv -- "$partial" "$output"
fi

field "$result/host" warning | sed 's/^/warning: /' >&2
sed -n '/^ok 2 /{s///p;q;}' "$result/ktap"
sed -n 's/^# \(.* ns a call\)$/\1/p' "$result/ktap"
calls=$(sed -n '/^# Linux/{s/.* \([0-9]*\) runs of \([0-9]*\) calls$/\1 * \2/p;q;}' "$result/ktap")
# shellcheck disable=SC2004 # $calls is an expression
awk -v calls=$(($calls)) -f "$here/per-call.awk" "$result/perf.csv"

#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Sample the audit kselftest with perf record, on whatever kernel is running.
# `auditperf profile --samples DIRECTORY` reads the result, on any machine.
set -eu
export LC_ALL=C
perf=${PERF:-perf} bench=${AUDIT_BENCH:-audit_bench} symbols=${SYMBOLS:-/proc/kallsyms}

die() {
	printf 'perf-record.sh: error: %s\n' "$*" >&2
	exit 1
}

case ${1:--h} in -*)
	echo "Usage: perf-record.sh DIRECTORY [AUDIT_BENCH OPTIONS]" >&2
	echo "PERF and AUDIT_BENCH name the programs. SYMBOLS replaces /proc/kallsyms." >&2
	exit 2
	;;
esac
output=${1%/}
shift
[ ! -e "$output" ] || die "$output exists already"
"$perf" --version >/dev/null 2>&1 || die "$perf does not run: install perf, or set PERF"
command -v "$bench" >/dev/null || die "no $bench: build selftests/audit, and set AUDIT_BENCH"
grep -q '^ffff' "$symbols" || die "$symbols shows no kernel address: run as root, or set SYMBOLS"

# mktemp keeps it private, as it holds kernel addresses.
result=$(mktemp -d "$output.XXXXXX")
work=$(mktemp -d)
trap 'rm -rf -- "$work" "$result"' EXIT
trap 'exit 130' HUP INT TERM
mkfifo "$work/control" "$work/ack"

"$perf" record -q -N -B -o "$work/perf.data" -D -1 --control "fifo:$work/control,$work/ack" -- \
	"$bench" "$@" --json "$result/samples.jsonl" --perf-control "$work/control,$work/ack" >&2 ||
	die "audit_bench did not pass under perf, which must be 5.10 or later"
[ "$(grep -c '"method":"syscall"' "$result/samples.jsonl")" = 1 ] ||
	die "perf can sample one --syscall at a time, and no other mode of audit_bench"

"$perf" script -i "$work/perf.data" -F period,event,ip >"$result/addresses"
grep ' [tTwW] ' "$symbols" >"$result/symbols"
printf 'format=1\nrelease=%s\ncpu=%s\n' "$(uname -r)" \
	"$(sed -n '/^model name/{s/.*: //p;q;}' /proc/cpuinfo)" >"$result/host"
mv -- "$result" "$output"

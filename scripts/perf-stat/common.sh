# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# Shared by the scripts in this directory, each of which sets $here to it.

LC_ALL=C
TZ=UTC0
PATH=$PATH:/usr/sbin:/sbin
export LC_ALL TZ PATH
umask 022

die() {
	printf '%s: error: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

# need_count WHAT VALUE
need_count() {
	case $2 in
	'' | 0?* | *[!0-9]*) die "$1 must be a whole number, not '$2'" ;;
	esac
}

# field FILE KEY: the value of a KEY=value line.
field() {
	sed -n "s/^$2=//p" "$1"
}

# Set $PERF to an absolute path, and $perf_version.
locate_perf() {
	# shellcheck disable=SC2034 # the callers read it
	if ! found=$(command -v "${PERF:-perf}") || ! perf_version=$("$found" --version 2>&1); then
		die "${PERF:-perf} does not run: install perf (Debian: linux-perf), or set PERF"
	fi
	PERF=$(absolute "$found")
}

absolute() {
	case $1 in
	/*) printf '%s\n' "$1" ;;
	*) printf '%s\n' "$PWD/$1" ;;
	esac
}

# locate_audit_bench DIRECTORY: set $AUDIT_BENCH, building it into DIRECTORY if there is none.
locate_audit_bench() {
	if [ -n "${AUDIT_BENCH:-}" ]; then
		found=$(command -v "$AUDIT_BENCH") || die "AUDIT_BENCH names $AUDIT_BENCH, which is not there"
		AUDIT_BENCH=$(absolute "$found")
		return
	fi
	for AUDIT_BENCH in "${here:?}/audit_bench" "$(command -v audit_bench)"; do
		[ ! -x "$AUDIT_BENCH" ] || return 0
	done
	AUDIT_BENCH=$1/audit_bench
	for sources in "$here/selftest" "$here/../../selftests/audit"; do
		[ -f "$sources/audit_bench.c" ] || continue
		"${CC:-cc}" -O2 -o "$AUDIT_BENCH" "$sources"/*.c ||
			die "cannot build audit_bench: install a C compiler, or set AUDIT_BENCH"
		return 0
	done
	die "found neither audit_bench nor its source: set AUDIT_BENCH"
}

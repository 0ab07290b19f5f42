# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# Shared by the scripts in this directory, each of which sets $here to it.

LC_ALL=C
PATH=$PATH:/usr/sbin:/sbin
export LC_ALL PATH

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

# locate_audit_bench DIRECTORY: set $AUDIT_BENCH, building it into DIRECTORY if there is none.
locate_audit_bench() {
	for AUDIT_BENCH in "${AUDIT_BENCH:-}" "${here:?}/audit_bench" "$(command -v audit_bench)"; do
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

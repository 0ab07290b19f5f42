#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Boot each kernel of ./plan in turn, and run perf-stat.sh once in each boot.
#
# All state is in ./state, and is on disk before the step that it describes:
#   status     running, or why not         kernels    "STEP RELEASE" for each step
#   booting    the slot that is armed      measuring  the slot that is being measured
#   boots      reboots so far              outcomes   "STEP ok" or "STEP failed"
#   perf       PERF, for every boot        audit_bench  AUDIT_BENCH, likewise
#
# boot-METHOD.sh defines boot_check, boot_default (the default entry's release),
# boot_entry RELEASE, boot_arm RELEASE (for the next boot only), boot_disarm and boot_go.
# shellcheck source-path=SCRIPTDIR
set -eu
here=$(cd "$(dirname "$0")" && pwd)
. "$here/common.sh"
. "$here/service.sh"
plan=$here/plan
state=$here/state
failures_allowed=2

usage() {
	cat <<EOF
Usage: campaign.sh COMMAND
  check [OPTION]...           try all but the reboots, and print the plan
  start --reboot [OPTION]...  begin, or go on after a stop. This reboots the machine, many times
  status                      show how far it is
  abort                       stop at once, with no further reboot
  resume                      what runs after each boot

  --method grub|grubby|kexec  how to boot a kernel once (default: grubby if installed, or grub)
  --no-service                install no systemd unit, because your init runs "resume"

PERF and AUDIT_BENCH name the programs to use. start keeps them for every boot.
EOF
}

get() {
	cat "$state/$1" 2>/dev/null || :
}

put() {
	printf '%s\n' "$2" >"$state/$1.new"
	sync
	mv "$state/$1.new" "$state/$1"
	sync
}

log() {
	printf '%s %s\n' "$(date -u +%FT%TZ)" "$*" | tee -a "$state/log"
}

boot_id() {
	cat /proc/sys/kernel/random/boot_id
}

reboots_on_panic() {
	grep -qE '(^| )panic=-?[1-9]' /proc/cmdline
}

# Sets $method as start left it.
recall_method() {
	method=$(get method)
	[ -f "$here/boot-$method.sh" ] || die "$state/method is damaged: write grub, grubby or kexec in it"
	use_method "$method"
}

use_method() {
	case $1 in
	grub | grubby | kexec) ;;
	*) die "--method takes grub, grubby or kexec, not '$1'" ;;
	esac
	# shellcheck source=boot-grub.sh
	. "$here/boot-$1.sh"
}

# The one installed release that a pattern of the plan stands for.
installed() {
	# shellcheck disable=SC2086 # the pattern may hold a *
	set -- "$1" /boot/vmlinuz-$1
	[ -f "$2" ] || die "there is no /boot/vmlinuz-$1: install that kernel"
	[ $# = 2 ] || die "several kernels match /boot/vmlinuz-$1: remove the old ones"
	echo "${2#/boot/vmlinuz-}"
}

must_last() {
	case $1/ in
	/tmp/* | /run/* | /dev/shm/*) die "$1 would not survive a reboot: move it to /var/lib" ;;
	esac
}

# Distributions keep the config beside the kernel. Without one, only a boot can tell.
need_config() {
	[ ! -r "/boot/config-$1" ] || grep -qx "CONFIG_$2=y" "/boot/config-$1" ||
		die "$1 was built without CONFIG_$2, which a campaign needs"
}

# The service has none of the environment of whoever started the campaign.
recall_programs() {
	PERF=${PERF:-$(get perf)} AUDIT_BENCH=${AUDIT_BENCH:-$(get audit_bench)}
	export PERF AUDIT_BENCH
}

# On Ubuntu and Debian 11, perf is a script that chooses a program by uname -r.
same_perf_on() (
	shim=$(mktemp -d "$here/uname.XXXXXX")
	trap 'rm -rf -- "$shim"' EXIT
	# shellcheck disable=SC2016 # for the script to expand
	printf '%s\n' '#!/bin/sh' 'case $* in -r | --kernel-release) echo "$RELEASE" && exit ;; esac' \
		'PATH=${PATH#*:} exec uname "$@"' >"$shim/uname"
	chmod +x "$shim/uname"
	[ "$(RELEASE=$1 PATH=$shim:$PATH "$PERF" --version 2>&1)" = "$perf_version" ]
)

check_programs() {
	recall_programs
	locate_perf
	locate_audit_bench "$here"
	must_last "$PERF"
	must_last "$AUDIT_BENCH"
	for release in $releases; do
		same_perf_on "$release" ||
			die "$PERF chooses a perf by uname -r, and has another or none for $release: set PERF" \
				"to the program itself, such as /usr/bin/perf_5.10 or /usr/lib/linux-tools/*/perf"
	done
	measure '' 1 --iterations 1000 --runs 1 >/dev/null || die "a trial measurement failed"
}

# Leaves the lines for state/kernels in $kernels, and each of their releases in $releases.
check() {
	[ "$(id -u)" = 0 ] || die "run this as root"
	must_last "$here"
	[ -z "$service" ] || service_check
	use_method "$method"
	boot_check

	kernels=$(field "$plan" step | while read -r name pattern; do
		release=$(installed "$pattern") || exit
		[ -n "$(boot_entry "$release")" ] || die "the boot loader has no entry for $release"
		echo "$name $release"
	done)
	[ ! -f "$state/kernels" ] || [ "$kernels" = "$(get kernels)" ] ||
		die "the installed kernels have changed since this campaign began: prepare a new one"
	releases=$(echo "$kernels" | awk '!seen[$2]++ { print $2 }')
	for release in $releases; do
		need_config "$release" AUDITSYSCALL
		need_config "$release" PERF_EVENTS
		# Each kernel has to load the next.
		[ "$method" != kexec ] || need_config "$release" KEXEC_CORE
	done

	# Installing a kernel often makes it the default, and then a bad one has no way back.
	default=$(boot_default)
	[ "${default:-$(uname -r)}" = "$(uname -r)" ] ||
		die "the default entry boots $default, but $(uname -r) is running:" \
			"make a kernel that you trust the default, and boot it"
	[ -n "$default" ] || echo "warning: make sure that the default entry is a kernel you trust" >&2
	[ "$method" = kexec ] || reboots_on_panic ||
		echo "warning: with no panic=10 on the command line, a bad kernel waits for a reset" >&2

	check_programs
	echo "$kernels"
	echo "$(field "$plan" slot | grep -c '') boots through $method," \
		"at most $(field "$plan" max_boots) with retries, and one more back to the default"
}

# measure DIRECTORY REPEATS [AUDIT_BENCH OPTION]...
measure() (
	set -f
	directory=$1 repeats=$2 events=$(field "$plan" events)
	shift 2
	# shellcheck disable=SC2046 # each argument is one word
	sh "$here/perf-stat.sh" ${directory:+-o "$directory"} -r "$repeats" ${events:+-e "$events"} \
		-- $(field "$plan" argument) "$@"
)

dropped() {
	[ "$(get outcomes | grep -Fx -e "$1 ok" -e "$1 failed" | tail -n $failures_allowed |
		grep -c ' failed$')" = $failures_allowed ]
}

# outcome ok|failed [WHY], for $step.
outcome() {
	echo "$step $1" >>"$state/outcomes"
	log "$step $1${2:+: $2}"
	! dropped "$step" || log "$step dropped: $failures_allowed failures in a row"
	rm -f "$state/booting" "$state/measuring"
	sync
}

# Sets $slot and $step to the first slot that is still to do.
next_slot() {
	while read -r slot step; do
		[ -d "$here/results/$slot" ] || dropped "$step" || return 0
	done <<EOF
$(field "$plan" slot)
EOF
	return 1
}

leave() {
	put status "$1"
	log "$1"
	rm -f "$state/booting"
	service_remove
	boot_disarm
	sync
}

finish() {
	leave "$1"
	[ "$(uname -r)" = "$(get home)" ] || reboot
	exit
}

damaged() {
	finish "stopped: $state/$1 is damaged"
}

stop_unless_running() {
	[ "$(get status)" = running ] || exit 0
}

boot_next() {
	stop_unless_running
	next_slot || finish finished
	boots=$(get boots)
	case $boots in '' | 0?* | *[!0-9]*) damaged boots ;; esac
	[ "$boots" -lt "$(field "$plan" max_boots)" ] || finish "stopped: $boots boots is the limit"
	release=$(get kernels | awk -v step="$step" '$1 == step "" { print $2 }')
	[ -n "$release" ] || damaged kernels

	put boots $((boots + 1))
	put booting "$slot $step $release $(boot_id)"
	if ! why=$(boot_arm "$release"); then
		leave "stopped: cannot arm $release: $why"
		exit 1
	fi
	log "boot $((boots + 1)): $step ($release)"
	sync
	# An abort may have come since the look above.
	[ "$(get status)" = running ] || { boot_disarm && exit; }
	# The shutdown may well end the command that asked for it with a signal.
	boot_go || [ $? -gt 128 ] || { leave "stopped: cannot reboot" && exit 1; }
}

measure_this_boot() {
	mv "$state/booting" "$state/measuring"
	sync
	sleep "$(field "$plan" settle)"
	stop_unless_running
	if measure "$here/results/$slot" "$(field "$plan" repeats)" >"$state/output" 2>&1; then
		outcome ok
	else
		outcome failed "$(grep -v '^warning: ' "$state/output" | head -n 1)"
	fi
}

resume() {
	stop_unless_running
	# /run is empty after each boot, and a boot gives one sample.
	mkdir "/run/auditperf-campaign.$(boot_id)" 2>/dev/null ||
		die "this boot has had its turn; see 'campaign.sh status'"
	recall_method
	boot_disarm
	unset PERF AUDIT_BENCH
	recall_programs

	if [ -f "$state/measuring" ]; then
		read -r slot step _ <"$state/measuring" || damaged measuring
		if [ -d "$here/results/$slot" ]; then
			outcome ok
		else
			outcome failed "the machine went down during the measurement"
		fi
	elif [ -f "$state/booting" ]; then
		read -r slot step release armed_in <"$state/booting" || damaged booting
		if [ "$armed_in" = "$(boot_id)" ]; then
			log "the reboot did not happen"
		elif [ "$(uname -r)" = "$release" ]; then
			measure_this_boot
		else
			outcome failed "expected $release, but $(uname -r) came up"
		fi
	fi
	boot_next
}

start() {
	[ "$(get status)" != running ] || die "it is running already; see status, or abort"
	check
	[ -n "$reboot" ] || die "nothing was started: this reboots the machine, so it needs --reboot"
	for release in $releases; do
		why=$(boot_arm "$release") || { boot_disarm; die "cannot arm $release: $why"; }
		boot_disarm
	done
	mkdir -p "$state" "$here/results"
	rm -f "$state/booting" "$state/measuring" "$state/outcomes"
	put kernels "$kernels"
	put method "$method"
	put perf "$PERF"
	put audit_bench "$AUDIT_BENCH"
	put home "$(uname -r)"
	put boots 0
	[ -z "$service" ] || service_install
	put status running
	log started
	boot_next
}

abort() {
	[ "$(get status)" = running ] || die "it is not running"
	recall_method
	leave aborted
	echo "The next boot is the default entry's. A measurement that is under way will finish."
}

status() {
	[ -f "$state/status" ] || { echo "not started" && return; }
	echo "$(get status), after $(get boots) of at most $(field "$plan" max_boots) boots"
	get kernels | while read -r step release; do
		finished=0 total=0
		for slot in $(field "$plan" slot | awk -v step="$step" '$2 == step "" { print $1 }'); do
			total=$((total + 1))
			[ ! -d "$here/results/$slot" ] || finished=$((finished + 1))
		done
		echo "  $step ($release): $finished of $total$(! dropped "$step" || echo ', dropped')"
	done
	tail -n 5 "$state/log"
}

command=${1:-}
case $command in
check | start | status | abort | resume) shift ;;
-h | --help) usage && exit ;;
*) usage >&2 && exit 2 ;;
esac

if command -v grubby >/dev/null; then method=grubby; else method=grub; fi
service=yes reboot=
while [ $# -gt 0 ]; do
	case $command:$1 in
	start:--reboot) reboot=yes ;;
	start:--no-service | check:--no-service) service= ;;
	start:--method | check:--method) method=${2:-} && [ $# -gt 1 ] && shift ;;
	*) die "$command does not take '$1'; see --help" ;;
	esac
	shift
done

[ -f "$plan" ] || die "there is no $plan: make a bundle with 'auditperf campaign prepare'"
[ "$(field "$plan" format)" = 1 ] || die "$plan is not in format 1, which this script reads"
for key in max_boots settle repeats; do
	need_count "$key in $plan" "$(field "$plan" $key)"
done
"$command"

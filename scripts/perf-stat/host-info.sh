#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Print the settings that bear on timing, as key=value lines, and a warning= line
# for each noisy one. Changes nothing, and names no host or person.
#
# Usage: host-info.sh [ROOT], where ROOT has proc/ and sys/.
set -u
export LC_ALL=C
root=${1:-}
cpu=$root/sys/devices/system/cpu

# The distinct lines of the files that exist, on one line.
values() {
	cat "$@" 2>/dev/null | sort -u | paste -s -d , -
}

cpuinfo() {
	sed -n "s/^$1[[:space:]]*: //p" "$root/proc/cpuinfo" | head -n 1
}

show() {
	printf '%s=%s\n' "$1" "${2:-unknown}"
}

governor=$(values "$cpu"/cpu[0-9]*/cpufreq/scaling_governor)
case $(values "$cpu/intel_pstate/no_turbo"):$(values "$cpu/cpufreq/boost") in
0:* | :1) turbo=on ;;
1:* | :0) turbo=off ;;
*) turbo= ;;
esac
case $(values "$cpu/smt/active") in
1) smt=on ;;
0) smt=off ;;
*) smt= ;;
esac
case " $(cpuinfo flags) " in
*" hypervisor "*) virtual=yes ;;
*) virtual=no ;;
esac
watchdog=$(values "$root/proc/sys/kernel/nmi_watchdog")
clocksource=$(values "$root/sys/devices/system/clocksource/clocksource0/current_clocksource")
read -r load _ <"$root/proc/loadavg"

show release "$(values "$root/proc/sys/kernel/osrelease")"
show compiler "$(sed -n 's/^[^(]*([^)]*) (\(.*\)) #.*/\1/p' "$root/proc/version")"
show cpu "$(cpuinfo 'model name')"
show microcode "$(cpuinfo microcode)"
show virtual "$virtual"
show governor "$governor"
show turbo "$turbo"
show smt "$smt"
show nmi_watchdog "$watchdog"
show clocksource "$clocksource"
show load "$load"
for file in "$cpu"/vulnerabilities/*; do
	[ ! -r "$file" ] || show "mitigation.${file##*/}" "$(cat "$file")"
done

[ "${governor:-performance}" = performance ] ||
	show warning "the governor is $governor: run cpupower frequency-set -g performance"
[ "$turbo" != on ] ||
	show warning "turbo is on, so the clock rate follows the temperature: turn it off"
[ "$smt" != on ] ||
	show warning "SMT is on, so a sibling thread shares the core and its L1d: boot with nosmt"
[ "$watchdog" != 1 ] ||
	show warning "the NMI watchdog takes a counter: boot with nmi_watchdog=0"
[ "$virtual" != yes ] ||
	show warning "this is a virtual machine, so other guests disturb it"
[ "${load%.*}" -lt 2 ] ||
	show warning "the load average is 2 or more: stop other work"
case $clocksource in
hpet | acpi_pm | jiffies | refined-jiffies)
	show warning "the clock source is $clocksource, which is slow or coarse" ;;
esac

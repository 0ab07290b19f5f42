#!/bin/sh
# In a guest: create what the rules name, and load them with one auditctl.
# A path that cannot be made shows up as a rule that did not load.
set -eu
cd /rulefile

xargs -0r mkdir -p <directories 2>/dev/null || true
while IFS= read -r file; do
	[ -e "$file" ] || [ -L "$file" ] || true >"$file" || true
done <files 2>/dev/null
cat passwd >>/etc/passwd
cat group >>/etc/group

# With no auditd, records go to printk, and its rate limit would count them as lost.
echo 0 >/proc/sys/kernel/printk_ratelimit

with_syslog auditctl -R /rulefile/audit.rules >/out/rules.log ||
	{ cat /out/rules.log >&2; exit 1; }

# With no -i or -c, a host stops at the first line that fails. Do the same, unless the cause may
# be this guest's kernel, or an auditctl that is not known to be the host's version.
# The lines up to $fatal have neither option before them, and the user's end at $last.
read -r fatal last <ends
stop=$(awk -v fatal="$fatal" -v version="$(cat version)" '
	/^There was an error in line / && $7 <= fatal && everywhere { print $7; exit }
	{ everywhere = /Rule exists/ || (version != "" && !/data request|kernel/) }' /out/rules.log)
if [ -n "$stop" ]; then
	sed "$stop,${last}d" audit.rules >stopped.rules
	auditctl -D >/dev/null
	with_syslog auditctl -R /rulefile/stopped.rules >/dev/null
	echo "Stopped at line $stop" >>/out/rules.log
fi
auditctl -l >/out/rules.listed

if ! grep -q '^ *-' /out/rules.listed; then
	reason=$(sed '/^There was an error/,$d' /out/rules.log | tail -n 1 |
		sed 's/ on line [0-9]*//' | tr -c ' -~\n' '?')
	printf '%s%s\n' "$(cat nothing)" "${reason:-not a rule}" >&2
	exit 1
fi

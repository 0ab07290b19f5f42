#!/bin/sh
# In a guest: join pipes to the host's serial ports, and run /opt/auditperf/start
# between them. A port cannot be opened twice, as `echo >/dev/stderr` would, and
# the kernel's 9p client cannot read one.
cd /opt/auditperf || exit
until [ -c "$(echo /dev/vport*p4)" ]; do sleep 0.01; done
ports=$(echo /dev/vport*p4)
ports=${ports%4}
mkfifo -m 666 stdout stderr
mkfifo -m 600 requests replies

# These tasks get no audit context, so that no rule of the user's records their work.
auditctl -a never,task >/dev/null
dd bs=64k <stdout >"${ports}2" 2>/dev/null &
stdout=$!
dd bs=64k <stderr >"${ports}3" 2>/dev/null &
stderr=$!
{
	dd bs=64k <requests >&3 &
	dd bs=64k >replies <&3 &
} 3<>"${ports}4" 2>/dev/null
auditctl -d never,task >/dev/null

(cd / && exec sh /opt/auditperf/start) >stdout 2>stderr
status=$?

# The output ends when its last writer does, and the command may have left some running.
for process in /proc/[0-9]*; do
	case ${process#/proc/} in
	1 | "$$" | "$stdout" | "$stderr") ;;
	*) kill -9 "${process#/proc/}" 2>/dev/null ;;
	esac
done
wait "$stdout" "$stderr"
exit "$status"

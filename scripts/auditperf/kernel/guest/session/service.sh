#!/opt/auditperf/busybox/sh
# shellcheck shell=dash
# In a guest, which has no init system: service auditd start|stop|restart.
PATH=/opt/auditperf/bin:/opt/auditperf/busybox

running() {
	pid=$(cat /run/auditd.pid 2>/dev/null) && [ -e "/proc/$pid/exe" ]
}

stop() {
	running || return 0
	kill -CONT "$pid"
	kill "$pid"
	while [ -e "/proc/$pid/exe" ]; do
		sleep 0.1
	done
}

start() {
	running || auditd || { echo "auditd did not start" >&2; exit 1; }
}

case "$*" in
"auditd start") start ;;
"auditd stop") stop ;;
"auditd restart") stop && start ;;
*) echo "usage: service auditd start|stop|restart" >&2; exit 2 ;;
esac

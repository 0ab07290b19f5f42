#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of every guest: run /job.sh, leave its output and status in /out, stop.
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t debugfs debug /sys/kernel/debug
chmod 1777 /tmp

# /machine.sh defines mount_out and stop for this kind of guest.
# shellcheck source=/dev/null
. /machine.sh
if mount_out; then
	sh /job.sh >/out/stdout 2>/out/stderr
	echo $? >/out/status
fi
stop

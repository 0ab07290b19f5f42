#!/bin/sh
# In a guest, in a mount namespace of its own: put the host's /usr in place,
# start auditd, and run /opt/auditperf/command.
set -e
tools=/opt/auditperf
mkdir -p "$tools/busybox" /dev/pts /dev/shm /var/log/audit /var/tmp /test /lib /lib64
cp /bin/busybox "$tools/busybox"
"$tools/busybox/busybox" --install -s "$tools/busybox"

# The share is about to hide these.
mv /usr/local/bin/* "$tools/bin"
[ ! -d /usr/lib ] || cp -a /usr/lib/. /lib
export PATH="$tools/bin:$tools/busybox"
mount -t 9p -o trans=fd,rfdno=3,wfdno=4,version=9p2000.L,msize=65536,cache=loose,ro usr /usr \
	3</opt/auditperf/replies 4>/opt/auditperf/requests
[ ! -e /usr/bin/sh ] || mount --bind /usr/bin /bin
for directory in /lib/*-linux-gnu /lib /lib64; do
	ln -s "/usr$directory"/* "$directory" 2>/dev/null || true
done
ln -s /usr/sbin /usr/lib32 / 2>/dev/null || true
ln -s /run /var/run
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t devpts devpts /dev/pts 2>/dev/null || true
ip link set lo up
hostname guest

# LC_ALL would override a test's own LC_TIME or LANG.
unset LC_ALL
# Without a zone, ausearch tries to open one for each record that it prints.
# Under a rule on openat, it would never reach the end of the log.
export TZ=UTC0

service auditd start
sh -e "$tools/prepare"
touch /out/started

set +e
cd /test || exit
PATH="$tools/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:$tools/busybox" \
	/bin/sh "$tools/session"
status=$?
service auditd stop
cp /var/log/audit/audit.log* /out
exit "$status"

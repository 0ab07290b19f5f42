#!/bin/sh
# In a guest: let auditd log log_session.sh, and leave the log in /out.
set -eu
LOG=/var/log/audit/audit.log

# The log has a disk to itself, so that its growth cannot move the session's files.
cp /xfs.image /log.image
mkdir -p /var/log/audit /srv /run/audit
losetup /dev/loop0 /xfs.image
losetup /dev/loop1 /log.image
mount -t xfs /dev/loop0 /srv
mount -t xfs -o nouuid /dev/loop1 /var/log/audit
ln -s /run /var/run
echo staff:x:1000:1000::/:/bin/sh >>/etc/passwd
echo staff:x:1000: >>/etc/group

for top in /srv/host /srv/lower; do
	mkdir -p $top/etc/cron.d $top/home $top/bin $top/var
	for file in etc/passwd etc/shadow etc/motd etc/cron.d/daily home/notes var/noise; do
		echo text >$top/$file
	done
	chmod 600 $top/etc/shadow
	chown -R 1000:1000 $top/home
	cp /usr/local/bin/log_tool $top/bin/tool
done
mkdir /srv/upper /srv/work /container
mount -t overlay -o lowerdir=/srv/lower,upperdir=/srv/upper,workdir=/srv/work overlay /container
stat -c %d /srv /container >/out/devices

# Newer architectures have only the calls that take a directory or a descriptor.
old() { [ "$(uname -m)" != x86_64 ] || echo ",$1"; }
user="-F auid>=1000 -F auid!=unset"
always="-a always,exit -F arch=b64"
for top in /srv/host /container; do
	cat <<-END
		-a never,exit -F arch=b64 -F dir=$top/var
		-w $top/etc/passwd -p wa -k identity
		-w $top/etc/shadow -p wa -k identity
		-w $top/etc/cron.d -p wa -k cron
		-a always,exit -F path=$top/bin/tool -F perm=x $user -k privileged
		$always -S newfstatat,statx,chdir$(old stat,lstat) -F dir=$top/home $user -k lookup
	END
done >/rules
cat >>/rules <<END
$always -S openat,truncate,ftruncate$(old open,creat) -F exit=-EACCES $user -k access
$always -S openat,truncate,ftruncate$(old open,creat) -F exit=-EPERM $user -k access
$always -S openat -F a2&0100 -F success=1 $user -k create
$always -S mkdirat,linkat,symlinkat$(old mkdir,link,symlink) $user -k create
$always -S fchmod,fchmodat,fchown,fchownat$(old chmod,chown,lchown) $user -k perm_mod
$always -S setxattr,lsetxattr,fsetxattr,removexattr,lremovexattr,fremovexattr $user -k xattr
$always -S unlinkat,renameat,renameat2$(old unlink,rename,rmdir) $user -k delete
$always -S execve -C uid!=euid -F euid=0 -k setuid
$always -S execve $user -k exec
END

auditd -s nochange
auditctl -b 8192 -e 1 >/dev/null
auditctl -R /rules >/dev/null
sh /log_session.sh
auditctl -m "end of session"
until grep -q "end of session" $LOG; do
	sleep 0.1
done
auditctl -s >/out/audit_status
cp $LOG /out

#!/bin/sh
# In a guest: an administrator's work on XFS and in a container, one process at a time.
set -eu
printf 1000 >/proc/self/loginuid
if [ -e /sys/kernel/security/apparmor ]; then
	printf 'changeprofile user_r' >/proc/self/attr/current
fi

# Through log_tool, each command is a real execve, whatever busybox's shell has built in.
root() { log_tool as 0 "$@"; }
user() { log_tool as 1000 "$@"; }
refused() {
	if "$@" 2>/dev/null; then
		echo "this was not refused: $*" >&2
		exit 1
	fi
}
# XFS frees inodes in the background. After a freeze, the next file's number is certain.
settle() { fsfreeze --freeze /srv && fsfreeze --unfreeze /srv; }

for top in /srv/host /container; do
	settle
	cd $top/home
	user mkdir project
	user cp notes "project/first draft"
	user stat notes project/../notes
	user chmod 640 notes
	user ln notes project/hard
	user ln -s ../notes project/soft
	user log_tool set notes user.origin here
	user log_tool remove notes user.origin
	user sh -c 'cd project && echo more >>soft && mv "first draft" final && ls -l'
	root chmod 600 ../var/noise
	refused user cat ../etc/shadow
	refused user touch ../etc/cron.d/mine
	refused user chown 0 notes
	refused user rm -f ../etc/motd
	refused user ./absent

	cd $top
	root chown 1000:1000 etc/motd
	root sh -c 'echo text >>etc/shadow'
	root cp etc/passwd etc/passwd+
	root mv etc/passwd+ etc/passwd
	settle
	root chmod 644 etc/passwd
	root cp etc/motd etc/cron.d/weekly
	root rm etc/cron.d/daily
	settle
	root touch etc/cron.d/daily
	settle

	user bin/tool as 1000 true
	root log_tool setcap bin/tool 13
	user bin/tool as 1000 true
	root log_tool remove bin/tool security.capability
	user bin/tool as 1000 true
	root cp bin/tool bin/become
	user bin/become as 1000 true
	root chmod 4755 bin/become
	user bin/become as 0 true

	if [ -e /sys/fs/selinux/enforce ]; then
		root log_tool set etc/motd security.selinux system_u:object_r:secret_t:s0
		refused user cat etc/motd
	else
		refused root touch etc/secret
	fi
	user rm home/project/final home/project/hard home/project/soft
	user rmdir home/project
done >/dev/null

# The capabilities of a container's file change in its layer, which the overlay is not told.
root log_tool setcap /srv/upper/bin/tool 12
user /container/bin/tool as 1000 true

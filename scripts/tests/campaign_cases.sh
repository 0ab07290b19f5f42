# shellcheck shell=dash
# Runs in a guest for test_campaign.py. The boot loader, the reboots and the
# measurement are stand-ins, so one real boot covers many campaigns.

# This would wreck a real machine.
[ -f /job.sh ] || { echo "for test guests only" >&2 && exit 1; }
set -u
bundle=/var/lib/campaign
mock=/tmp/mock
PATH=$mock/bin:$PATH
mkdir -p $mock/bin /boot/grub /var/lib

stand_in() {
	printf '#!/usr/local/bin/dash\n%s\n' "$2" >"$mock/bin/$1"
	chmod +x "$mock/bin/$1"
}

# A fresh machine that runs its default kernel.
machine() {
	rm -rf $bundle "${mock:?}"/bin/* $mock/next /boot/vmlinuz-*
	cp -R "/bundles/$1" $bundle
	cp /grub.cfg /boot/grub
	for release in 6.1-distro 5.10-auditperf-baseline 5.10-auditperf-tuning-1; do
		: >/boot/vmlinuz-$release
	done
	: >$mock/calls
	stand_in sync :
	stand_in uname "cat $mock/release"
	stand_in reboot "echo reboot >>$mock/calls"
	stand_in grub-reboot "echo \"\$1\" >$mock/next; echo \"arm \$1\" >>$mock/calls"
	stand_in grub-editenv "[ \$2 = list ] || rm -f $mock/next"
	# shellcheck disable=SC2016
	echo '[ ! -e /tmp/crash ] || exec kill -9 $PPID $$; [ "$1" != -o ] || mkdir "$2"' \
		>$bundle/perf-stat.sh
	power_cycle
}

power_cycle() {
	if [ -e $mock/next ]; then
		sed 's/.*gnulinux-\(.*\)-advanced.*/\1/' $mock/next >$mock/release
	else
		echo 6.1-distro >$mock/release
	fi
	rm -f $mock/next
	echo $((boot = boot + 1)) >$mock/boot_id
}

campaign() {
	dash $bundle/campaign.sh "$@"
}

next_boot() {
	power_cycle
	campaign resume
}

# Keep what the last commands said and did, as /out/NAME.
keep() {
	{
		campaign status
		cat $mock/calls
		echo "armed: $(cat $mock/next 2>/dev/null)"
	} >>"/out/$1"
}

refused() {
	name=$1
	shift
	campaign start "$@" >"/out/$name" 2>&1
	echo "status $?" >>"/out/$name"
	keep "$name"
}

boot=0
touch $mock/boot_id
mount --bind $mock/boot_id /proc/sys/kernel/random/boot_id
go='--reboot --no-service'

# shellcheck disable=SC2086
{
	machine plain
	refused no-flag --no-service
	refused no-systemd --reboot
	rm /boot/vmlinuz-*-tuning-1
	refused no-kernel $go
	: >/boot/vmlinuz-9-auditperf-tuning-1
	refused no-entry $go
	: >/boot/vmlinuz-5.10-auditperf-tuning-1
	refused two-kernels $go
	rm /boot/vmlinuz-9-*
	sed -i 's/default="0"/default="1>2"/' /boot/grub/grub.cfg
	refused bad-default $go

	machine plain
	stand_in grub-reboot "echo \$1 >$mock/next; echo WARNING: Detected GRUB environment block on lvm"
	refused lvm $go

	machine plain
	campaign start $go
	touch /tmp/crash
	next_boot
	rm /tmp/crash
	next_boot
	next_boot
	campaign abort
	keep aborted
	next_boot
	keep after-abort
	campaign start $go
	next_boot
	campaign resume
	next_boot
	keep crashed
	cp $bundle/state/log /out/crashed.log

	machine limited
	campaign start $go
	next_boot
	next_boot
	keep limited

	machine plain
	stand_in grubby "case \$1 in
		--default-kernel) echo /boot/vmlinuz-6.1-distro ;;
		*) printf 'index=1\ntitle=\"Linux\"\nid=\"abc-%s\"\n' \${1#*vmlinuz-} ;;
		esac"
	cp $mock/bin/grub-reboot $mock/bin/grub2-reboot
	campaign start $go
	keep grubby
}

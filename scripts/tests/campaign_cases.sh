# shellcheck shell=dash
# Runs in a guest for test_campaign.py. The boot loader, the reboots and the
# measurement are stand-ins, so one real boot covers many campaigns.

# This would wreck a real machine.
[ -f /job.sh ] || { echo "for test guests only" >&2 && exit 1; }
set -u
bundle=/var/lib/campaign
mock=/var/mock
PATH=$mock/bin:$PATH
mkdir -p $mock/bin /boot/grub /var/lib

stand_in() {
	printf '#!/usr/local/bin/dash\n%s\n' "$2" >"$mock/bin/$1"
	chmod +x "$mock/bin/$1"
}

# A fresh machine that runs its default kernel.
machine() {
	rm -rf $bundle "${mock:?}"/bin/* $mock/next /boot/vmlinuz-* /boot/config-*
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
	stand_in perf "echo perf version 6.1"
	grubenv_on ext2
	# shellcheck disable=SC2016
	echo '[ ! -e /tmp/crash ] || exec kill -9 $PPID $$
		[ "$1" != -o ] || { mkdir "$2" && echo "$PERF $AUDIT_BENCH" >"$2/programs"; }' \
		>$bundle/perf-stat.sh
	power_cycle
}

grubenv_on() {
	stand_in grub-probe "[ \$1 != --target=fs ] || echo $1"
}

# As on Debian 11, with a perf for the default kernel only.
with_wrapper() {
	# shellcheck disable=SC2016
	stand_in perf 'exec "perf_$(uname -r | cut -d - -f 1)" "$@"'
	stand_in perf_6.1 'echo perf version 6.1'
}

with_grubby() {
	stand_in grubby "case \$1 in
		--default-kernel) echo /boot/vmlinuz-6.1-distro ;;
		*) printf 'index=1\ntitle=\"Linux\"\nid=\"abc-%s\"\n' \${1#*vmlinuz-} ;;
		esac"
	for name in reboot editenv probe; do
		cp $mock/bin/grub-$name $mock/bin/grub2-$name
	done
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
usual() {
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

	grubenv_on btrfs
	refused btrfs $go

	machine plain
	with_wrapper
	refused wrapper $go
	cp $bundle/audit_bench $mock/my_bench
	(cd $mock && PERF=bin/perf_6.1 AUDIT_BENCH=./my_bench campaign start $go)
	next_boot
	campaign abort
	power_cycle
	campaign start $go
	next_boot
	cat $bundle/results/*/programs >/out/programs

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
	with_grubby
	campaign start $go
	keep grubby
}

# shellcheck disable=SC2086
rare() {
	machine plain
	grubenv_on btrfs
	with_grubby
	refused grubby-btrfs $go

	machine plain
	stand_in grub-reboot "case \$1 in *tuning*) exit 1 ;; esac; echo \$1 >$mock/next"
	refused one-entry $go
	echo CONFIG_AUDITSYSCALL=y >/boot/config-5.10-auditperf-tuning-1
	refused no-perf-events $go
	echo CONFIG_PERF_EVENTS=y >>/boot/config-5.10-auditperf-tuning-1
	stand_in kexec :
	refused no-kexec $go --method kexec

	machine plain
	with_wrapper
	stand_in perf_5.10 'echo perf version 5.10'
	refused wrapper-of-two $go
	cp $mock/bin/perf_6.1 /tmp
	(export PERF=/tmp/perf_6.1 && refused fleeting-perf $go)

	for file in boots kernels booting; do
		machine plain
		(umask 0 && campaign start $go)
		find $bundle/state -perm -2 >>/out/writable
		: >$bundle/state/$file
		next_boot
		keep "damaged-$file"
	done
}

"$1"

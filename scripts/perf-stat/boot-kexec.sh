# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# Boots through kexec, which leaves the boot loader out. campaign.sh describes the functions.

boot_check() {
	command -v kexec >/dev/null || die "there is no kexec: install kexec-tools"
	[ "$(cat /proc/sys/kernel/kexec_load_disabled 2>/dev/null)" = 0 ] ||
		die "this kernel lacks kexec, or kernel.kexec_load_disabled is set: use --method grub"
}

# Whatever the loader boots is not ours to know.
boot_default() {
	:
}

boot_entry() {
	echo "/boot/vmlinuz-$1"
}

boot_arm() {
	initrd=
	for file in "/boot/initrd.img-$1" "/boot/initramfs-$1.img" "/boot/initrd-$1"; do
		[ ! -f "$file" ] || initrd=$file
	done
	cmdline=$(sed 's/^BOOT_IMAGE=[^ ]* //' /proc/cmdline)
	reboots_on_panic || cmdline="$cmdline panic=10"
	kexec -l "/boot/vmlinuz-$1" ${initrd:+"--initrd=$initrd"} "--command-line=$cmdline" 2>&1
}

boot_disarm() {
	if [ "$(cat /sys/kernel/kexec_loaded 2>/dev/null)" = 1 ]; then
		kexec -u
	fi
}

boot_go() {
	if has_systemd; then systemctl kexec; else kexec -e; fi
}

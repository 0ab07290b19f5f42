# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# One-shot boots where grubby keeps the entries, as on Oracle Linux, RHEL and Fedora.

# shellcheck source-path=SCRIPTDIR source=boot-grub.sh
. "${here:?}/boot-grub.sh"

boot_check() {
	if ! command -v grubby >/dev/null || ! command -v "$grub-reboot" >/dev/null; then
		die "this needs grubby and grub2-reboot: try --method kexec"
	fi
	grub_check_environment
}

boot_default() {
	grubby --default-kernel | sed -n 's|.*/vmlinuz-||p'
}

# Entries that follow the Boot Loader Specification have an id, and older ones a title.
boot_entry() {
	for key in id title; do
		grubby --info="/boot/vmlinuz-$1" 2>/dev/null |
			sed -n "s/^$key=\"\{0,1\}\([^\"]*\).*/\1/p"
	done | head -n 1
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# One-shot boots through the entries of grub.cfg. campaign.sh describes the functions.

if command -v grub2-reboot >/dev/null; then grub=grub2; else grub=grub; fi
grub_cfg=/boot/$grub/grub.cfg

grub_menu() {
	awk -f "${here:?}/grub-menu.awk" "$grub_cfg"
}

# GRUB clears a one-shot entry by writing straight to the blocks of grubenv. Where it cannot,
# a kernel that panics boots for ever. grub-reboot warns of only some of these places.
grub_check_environment() {
	grubenv=/boot/$grub/grubenv
	settings=$("$grub-editenv" - list) || die "$grubenv is damaged: $grub-editenv cannot read it"
	# grub-probe does not know a ZFS pool with newer features.
	place=$("$grub-probe" --target=fs "$grubenv" 2>/dev/null || stat -f -c %T "/boot/$grub/")
	for layer in $place $("$grub-probe" --target=abstraction "$grubenv" 2>/dev/null); do
		case $layer:$settings in
		# SUSE's GRUB and 2.14 keep the entry in btrfs's header instead.
		btrfs:*env_block=*) grep -qs env_block "$grub_cfg" && continue ;;
		btrfs:* | zfs:* | lvm:* | diskfilter:*) ;;
		*) continue ;;
		esac
		[ "$layer" != diskfilter ] || layer="LVM or RAID"
		die "GRUB cannot boot an entry just once, as $grubenv is on $layer: use --method kexec"
	done
}

boot_check() {
	command -v "$grub-reboot" >/dev/null || die "there is no grub-reboot: try --method kexec"
	grep -q next_entry "$grub_cfg" ||
		die "$grub_cfg does not heed grub-reboot: make it again with $grub-mkconfig"
	grub_check_environment
}

boot_default() {
	entry=$(sed -n 's/^[[:space:]]*set default="\{0,1\}\([^"]*\).*/\1/p' "$grub_cfg" | tail -n 1)
	case $entry in
	*saved_entry*) entry=$("$grub-editenv" - list | sed -n 's/^saved_entry=//p') ;;
	esac
	grub_menu | ENTRY=${entry:-0} awk -F '\t' \
		'{ for (i = 2; i <= 4; i++) if ($i == ENVIRON["ENTRY"]) { print $1; exit } }'
}

# A kernel's recovery entry comes after its normal one.
boot_entry() {
	grub_menu | awk -F '\t' -v release="$1" '$1 == release "" { print $2; exit }'
}

boot_arm() {
	said=$("$grub-reboot" "$(boot_entry "$1")" 2>&1) || said="$grub-reboot failed: $said"
	case $said in
	# On LVM or RAID GRUB cannot clear the entry, and a bad kernel would boot for ever.
	*WARNING*) echo "GRUB cannot boot an entry just once from this /boot: use --method kexec" ;;
	*-reboot\ failed:*) printf '%s\n' "$said" ;;
	*) return 0 ;;
	esac
	return 1
}

boot_disarm() {
	"$grub-editenv" - unset next_entry
}

boot_go() {
	reboot
}

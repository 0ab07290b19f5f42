# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# The systemd unit that resumes a campaign after each boot.

unit=auditperf-campaign.service
unit_file=/etc/systemd/system/$unit

has_systemd() {
	[ -d /run/systemd/system ]
}

service_is_ours() {
	grep -qsF "\"${here:?}/campaign.sh\"" "$unit_file"
}

service_check() {
	has_systemd ||
		die "no systemd: have init run 'sh $here/campaign.sh resume', and give --no-service"
	case $here in
	*[!A-Za-z0-9._/+@\ -]*) die "a unit file cannot name $here: move it to a plainer path" ;;
	esac
	[ ! -e "$unit_file" ] || service_is_ours ||
		die "another campaign is running: abort it first; $unit_file names it"
}

service_install() {
	cat >"$unit_file" <<EOF
[Unit]
Description=auditperf campaign: measure this kernel and boot the next
After=multi-user.target auditd.service audit-rules.service
RequiresMountsFor="$here"

[Service]
ExecStart=/bin/sh "$here/campaign.sh" resume

[Install]
WantedBy=multi-user.target
EOF
	systemctl --quiet enable "$unit"
}

service_remove() {
	service_is_ours || return 0
	systemctl --quiet --no-reload disable "$unit" || :
	rm -f "$unit_file"
}

# SPDX-License-Identifier: GPL-2.0
# Print a line for each Linux entry of a grub.cfg: the kernel's release, and then
# the entry's path by id, by title and by number, with tabs between them.

function quoted(text,    quote) {
	match(text, /["']/)
	quote = substr(text, RSTART, 1)
	text = substr(text, RSTART + 1)
	return substr(text, 1, index(text, quote) - 1)
}

function under(parent, name) {
	return depth > 1 ? parent ">" name : name
}

BEGIN { depth = 0 }

$1 == "menuentry" || $1 == "submenu" {
	position = count[depth]++
	count[++depth] = 0
	name = quoted($0)
	title[depth] = under(title[depth - 1], name)
	number[depth] = under(number[depth - 1], position)
	if (match($0, /(menuentry_id_option|--id) +["']/))
		name = quoted(substr($0, RSTART))
	id[depth] = under(id[depth - 1], name)
}

depth && $1 ~ /^linux(16|efi)?$/ && sub(/.*\/vmlinuz-/, "", $2) {
	print $2 "\t" id[depth] "\t" title[depth] "\t" number[depth]
}

depth && $1 == "}" { depth-- }

# SPDX-License-Identifier: GPL-2.0
# Divide the counts of `perf stat -x';'` by -v calls=N, for a host with no Python.

function show(name, value, note) {
	if (value == "")
		printf "%-24s %12s\n", name, "missing"
	else
		printf "%-24s %12.2f%s\n", name, value, note
}

BEGIN { FS = ";" }

$1 ~ /^[0-9]/ && NF >= 5 {
	name = $3
	user = name ~ /[:\/]u[A-Z]*$/
	sub(/^[^\/]*\//, "", name)
	sub(/[:\/].*/, "", name)
	sub(/^cpu-cycles$/, "cycles", name)
	sub(/^branch-instructions$/, "branches", name)
	running = ($4 ~ /%$/ ? $6 : $5) + 0
	# The task is pinned, so of several lines for an event one did the counting.
	if (name in best && best[name] >= running)
		next
	best[name] = running
	count[name] = $1 / calls
	note[name] = (running < 100 ? sprintf("  (counted %.0f%% of the time)", running) : "") \
		(user ? "  (user space only)" : "")
}

END {
	n = split("cycles instructions IPC branches branch-misses L1-dcache-loads " \
		"L1-dcache-load-misses", names, " ")
	if (count["cycles"] && count["instructions"] != "")
		count["IPC"] = count["instructions"] / count["cycles"]
	for (i = 1; i <= n; i++)
		show(names[i], count[names[i]], note[names[i]])
}

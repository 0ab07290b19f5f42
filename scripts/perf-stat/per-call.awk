# SPDX-License-Identifier: GPL-2.0
# Divide the counts of `perf stat -x';'` by -v calls=N, for a host with no Python.
# -v emulated=1 leaves out the clocks.

function show(name, value) {
	printf "%-24s %12." (value > 0 && value < 0.01 ? 6 : 2) "f%s\n", name, value, note[name]
}

BEGIN { FS = ";" }

$1 ~ /^[0-9<]/ && NF >= 5 {
	name = $3
	user = name ~ /[:\/]u[A-Z]*$/
	sub(/^[^\/]*\//, "", name)
	sub(/[:\/].*/, "", name)
	sub(/^cpu-cycles$/, "cycles", name)
	sub(/^branch-instructions$/, "branches", name)
	if (emulated && name ~ /^(task|cpu)-clock$/)
		next
	if (!(name in best)) {
		order[++events] = name
		best[name] = -1
	}
	running = ($4 ~ /%$/ ? $6 : $5) + 0
	# The task is pinned, so of several lines for an event one did the counting.
	if ($1 ~ /^</ || best[name] >= running)
		next
	best[name] = running
	count[name] = $1 * ($2 == "msec" ? 1000000 : 1) / calls
	note[name] = ($2 == "msec" ? " ns" : "") ($4 ~ /%$/ ? "  +- " $4 : "") \
		(running < 100 ? sprintf("  (counted %.0f%% of the time)", running) : "") \
		(user ? "  (user space only)" : "")
}

END {
	for (i = 1; i <= events; i++)
		if (order[i] in count)
			show(order[i], count[order[i]])
		else
			missing = missing (missing ? ", " : "") order[i]
	if ("instructions" in count && count["cycles"])
		show("IPC", count["instructions"] / count["cycles"])
	if (missing)
		print "perf could not count " missing "."
}

# SPDX-License-Identifier: GPL-2.0
# Average files of `perf stat -x';'`, one for each repeat, into the layout of `perf stat -r`.
# perf's own -r prints the last repeat in 6.1, and the sum in 6.3.

# BusyBox may be built without sqrt() and ^.
function root(square,    guess, step) {
	guess = square + 1
	for (step = 0; step < 200; step++)
		guess = (guess + square / guess) / 2
	return guess
}

BEGIN { FS = ";" }

FNR == 1 { repeats++ }

$1 ~ /^[0-9<]/ && NF >= 5 {
	# A hybrid CPU has a line for each core type. In each repeat, one of them did the counting.
	key = $3
	sub(/^cpu_[a-z]+\//, "cpu/", key)
	if (!(key in name)) {
		order[++events] = key
		name[key] = $3
		unit[key] = $2
		absent[key] = $1
	}
	if ($1 ~ /^</ || ((key, repeats) in count && running[key, repeats] >= $5 + 0))
		next
	name[key] = $3
	count[key, repeats] = $1
	time[key, repeats] = $4
	running[key, repeats] = $5 + 0
}

END {
	for (event = 1; event <= events; event++) {
		key = order[event]
		n = sum = squares = ns = percent = 0
		for (i = 1; i <= repeats; i++)
			if ((key, i) in count) {
				n++
				sum += count[key, i]
				ns += time[key, i]
				percent += running[key, i]
			}
		for (i = 1; i <= repeats; i++)
			if ((key, i) in count)
				squares += (count[key, i] - sum / n) * (count[key, i] - sum / n)
		value = n ? sprintf("%.2f", sum / n) : absent[key]
		error = n > 1 ? sprintf("%.2f%%;", sum ? 100 * root(squares / (n - 1) / n) * n / sum : 0) : ""
		printf "%s;%s;%s;%s%.0f;%.2f\n", value, unit[key], name[key], error, ns / repeats,
			percent / repeats
	}
}

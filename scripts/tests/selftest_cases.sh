# shellcheck shell=dash
# Runs in a guest for test_selftest.py. Each case leaves its output, and the
# state of audit before and after it, in /out/NAME.*.

# This would wreck a real machine.
[ -f /job.sh ] || { echo "for test guests only" >&2 && exit 1; }

state() {
	auditctl -s | grep -E '^(enabled|failure|pid|rate_limit|backlog_limit) '
	auditctl -l
	find /run/audit_bench/* /tmp/audit_bench.d /etc/audit -exec ls -ld {} + 2>/dev/null
}

try() {
	name=/out/$1
	shift
	state >"$name.before"
	"$@" >"$name.out" 2>"$name.err"
	echo $? >"$name.status"
	state >"$name.after"
	return 0
}

quick() {
	audit_bench --iterations 100 --runs 3 "$@"
}

# Start a run that lasts, and return once it has got as far as $1.
start_endless() {
	until=$1
	shift
	: >/tmp/endless
	# A shell starts background jobs with SIGINT ignored, and env can undo that.
	/usr/local/bin/env --default-signal audit_bench --iterations 4000000000 "$@" >/tmp/endless &
	until grep -q "$until" /tmp/endless; do sleep 0.05; done
}

signalled() {
	signal=$1
	shift
	start_endless "$@"
	kill "-$signal" $!
	wait $!
}

while_loading() {
	audit_bench --rules 100000 &
	until [ -d /run/audit_bench/watch4 ]; do sleep 0.05; done
	sleep 0.1
	kill $!
	wait $!
}

# Run a command while a measurement is under way, and then stop the measurement.
meanwhile() {
	start_endless '^ok 2'
	"$@"
	status=$?
	kill $!
	wait $!
	return $status
}

count_records() {
	sleep 0.3
	grep -c "type=SYSCALL.*key=\"$1\"" /var/log/audit/audit.log
}

measuring() {
	all='--syscall getpid --syscall read --syscall stat --syscall open --syscall enoent'
	all="$all --syscall openfail"
	# shellcheck disable=SC2086
	try default quick $all --json /out/default.json
	try zero quick --rules 0 --json /out/zero.json
	try one quick --rules 1 --json /out/one.json
	try many quick --rules 200 --loginuid 1000 --json /out/many.json
	try no-context quick --no-context --json /out/no-context.json
	try module quick --module --json /out/module.json
	try cold quick --module --working-set 64 --json /out/cold.json
	echo 3 >/sys/module/audit_benchmark/parameters/runs
	echo 0 >/sys/module/audit_benchmark/parameters/working_set_kb
	try by-hand audit_bench --exec cat /sys/kernel/debug/audit_benchmark/run
	try load audit_bench --time-load --rules 500 --json /out/load.json
	try exec audit_bench --loginuid 7 --exec sh -c \
		'auditctl -l >/out/exec.rules; cat /proc/self/loginuid; exit 3'
	try nested audit_bench --exec audit_bench --live --iterations 100 --json /out/nested.json
	try no-command audit_bench --exec /no/such/command
	try bad-number quick --iterations -1
	try bad-syscall quick --syscall nosuch
	try bad-cpu quick --cpu 99
	try elsewhere quick --syscall stat --directory /var/log --json /out/elsewhere.json
	ls /var/log >/out/elsewhere.left
	try bad-json quick --json /no/such/file

	audit_bench --print-rules >/tmp/printed
	sed -n 's/.*dir=\([^ ]*\).*/\1/p' /tmp/printed | xargs mkdir -p
	auditctl -R /tmp/printed
	try printed quick --live --json /out/printed.json
	auditctl -l >/out/printed.rules
}

protecting() {
	for signal in INT TERM HUP; do
		try "sig$signal" signalled $signal '^ok 2'
	done
	try sig-loading while_loading
	try sig-exec signalled TERM started --exec sh -c 'echo started; exec sleep 100'
	try second meanwhile quick
	try early-cleanup meanwhile audit_bench --cleanup
	try sigkill signalled KILL '^ok 2'
	try after-kill quick
	try cleanup audit_bench --cleanup
	try idle-cleanup audit_bench --cleanup

	signalled KILL '^ok 2'
	auditctl -a always,exit -F arch=b64 -S mount -k arrived
	try late-cleanup audit_bench --cleanup
	auditctl -D
	auditctl -e 0

	mkdir /theirs
	ln -s /theirs /tmp/audit_bench.d
	echo precious >/theirs/file
	try occupied quick
	cp /theirs/file /out/precious
	rm /tmp/audit_bench.d

	for name in control read; do
		try "no-cap-$name" /usr/local/bin/setpriv --bounding-set "-audit_$name" audit_bench
	done
	auditctl -f 2
	try panic quick --live
	auditctl -f 1 -r 100
	try rate quick
	auditctl -r 0
	auditctl -a never,task
	try never-task quick --live
	try never-task-no-context quick --live --no-context
	auditctl -D
	auditctl -a never,task -F uid=0
	try never-root quick --live
	auditctl -D

	auditctl -a always,exit -F arch=b64 -S getpid -k 'two words' -k second
	try fires-no-daemon quick --live --json /out/fired.json
	auditctl -D

	mkdir -p /var/log/audit /var/run
	auditd -n &
	until auditctl -s | grep -q '^pid [1-9]'; do sleep 0.1; done
	try daemon quick
	auditctl -a never,exit -F arch=b64 -S getppid
	auditctl -a always,exit -F arch=b64 -S newfstatat -F success=0 -k failed-stat
	auditctl -w /etc/passwd -p wa -k identity
	try others quick
	try live quick --live --json /out/live.json
	try fires quick --live --syscall getpid --syscall stat --syscall enoent
	auditctl -a always,exit -F arch=b64 -S getpid -F auid=4242 -k flood
	try flood audit_bench --live --loginuid 4242
	count_records flood >/out/flood.records

	auditctl -e 2
	try locked quick
	try locked-live quick --live --json /out/locked.json
	try locked-fires quick --live --loginuid 4242
}

"$1"

// SPDX-License-Identifier: GPL-2.0
/*
 * Times syscalls under audit rules that do not fire.
 *
 * It is easy to time something else by mistake: a task with no audit context,
 * other rules than intended, or the writing of records. So a time is reported
 * only together with proof against each of these.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "host.h"
#include "options.h"
#include "preflight.h"
#include "report.h"
#include "results.h"
#include "rules.h"
#include "task.h"

static struct monitor monitor;
static struct task *task;

static struct audit_status get_status(void)
{
	struct audit_status status;

	must(audit_get_status(audit_fd, &status), "read the audit status");
	return status;
}

static struct census take_census(void)
{
	struct census census = { };
	struct rule_list list;
	size_t i, call;

	must(audit_list_rules(audit_fd, &list), "list the rules");
	census.total = list.count;
	for (i = 0; i < list.count; i++) {
		if (!rule_on_exit_list(list.rules[i]))
			continue;
		census.exit++;
		for (call = 0; call < options.call_count; call++)
			census.covering[call] += rule_covers(list.rules[i],
							     options.calls[call]->nrs[0]);
	}
	audit_free_rules(&list);
	return census;
}

static bool test_rules(const struct census *census)
{
	unsigned int call, watches = rules_watches(options.rules);

	for (call = 0; call < options.call_count && !options.live; call++) {
		if (census->total == options.rules && census->exit == options.rules &&
		    census->covering[call] == watches)
			continue;
		tap_fail("rules", "%u loaded, %u on the exit list, %u covering %s, not %u, %u, %u",
			 census->total, census->exit, census->covering[call],
			 options.calls[call]->name, options.rules, options.rules, watches);
		return false;
	}
	tap_pass("rules: %u loaded, %u on the exit list, %u covering %s", census->total,
		 census->exit, census->covering[0], options.calls[0]->name);
	return true;
}

/* Only a task with a context can make a rule fire. */
static bool check_context(void)
{
	static const int nr = PROBE_SYSCALL;
	bool fired;

	must(audit_add_rule(audit_fd, rules_probe(task->pid, AUDIT_FILTER_PREPEND)),
	     "add the probe rule");
	monitor_expect(&monitor, &nr, 1);
	task_run(ORDER_PROBE, 0, &monitor);
	fired = monitor.records;
	must(audit_delete_rule(audit_fd, rules_probe(task->pid, 0)), "delete the probe rule");

	if (monitor.overflowed)
		tap_fail("context", "the log is too busy to follow: try on a quiet host");
	else if (fired && options.no_context)
		tap_fail("context", "the task is audited in spite of --no-context");
	else if (!fired && !options.no_context)
		tap_fail("context", "the task is not audited: %s",
			 "look for a never,task or an exclude rule in auditctl -l");
	else
		return true;
	return false;
}

static bool none_fired(const char *name)
{
	if (monitor.records)
		tap_fail(name, "a rule fired: %s", monitor.keys);
	else if (monitor.overflowed)
		tap_fail(name, "the log is too busy to follow: try on a quiet host");
	return !monitor.records && !monitor.overflowed;
}

static void test_call(unsigned int index, const struct census *census)
{
	const struct call *call = options.calls[index];
	struct audit_status before, after;
	struct census now;

	/* One call first, so that a rule which fires writes one event and not millions. */
	monitor_expect(&monitor, call->nrs, call->nr_count);
	task_run(ORDER_ONCE, index, &monitor);
	if (!none_fired(call->name))
		return;

	before = get_status();
	task_run(ORDER_MEASURE, index, &monitor);
	after = get_status();
	if (!none_fired(call->name))
		return;

	now = take_census();
	if (after.lost != before.lost) {
		tap_fail(call->name, "%u records were lost meanwhile", after.lost - before.lost);
	} else if (!after.enabled || memcmp(&now, census, sizeof(now))) {
		tap_fail(call->name, "someone changed the audit configuration meanwhile");
	} else {
		results_note(index, task);
		tap_pass("%s: no rule fired", call->name);
	}
}

static void set_up(void)
{
	/* Rules that are loaded before audit is enabled write no records. */
	if (!options.live) {
		host_make_watches(options.rules);
		host_load(options.rules);
	}
	host_enable();
	task = task_start();
	monitor_open(&monitor, task->pid);
}

static int run_tests(void)
{
	bool locked = get_status().enabled == AUDIT_LOCKED;
	struct utsname system;
	struct census census;
	unsigned int call;
	int status;

	host_make_files(options.directory);
	tap_plan(2 + options.call_count);
	set_up();
	uname(&system);
	tap_note("Linux %s %s, CPU %d, login uid %u, %u runs of %u calls", system.release,
		 system.machine, task->cpu, task->loginuid, options.runs, options.iterations);

	if (locked)
		tap_skip("context", "the rules are locked (-e 2), so no probe can prove it");
	else if (check_context())
		tap_pass("context: the task is %s", options.no_context ? "not audited" : "audited");
	else
		die("nothing was measured");

	census = take_census();
	if (!test_rules(&census))
		die("nothing was measured");
	for (call = 0; call < options.call_count; call++)
		test_call(call, &census);

	if (!host_release())
		return KSFT_FAIL;
	status = tap_finish();
	if (status == KSFT_PASS)
		results_save(task, &census, !locked);
	return status;
}

static int run_command(void)
{
	struct census census;
	int status;

	set_up();
	if (get_status().enabled != AUDIT_LOCKED && !check_context())
		return KSFT_FAIL;
	close(monitor.fd);
	census = take_census();
	complain("rules: %u loaded, %u on the exit list%s", census.total, census.exit,
		 cpu_is_emulated() ? "; the CPU is emulated, so no time is a latency" : "");
	status = task_exec();
	return host_release() ? status : KSFT_FAIL;
}

static long meminfo_kb(const char *name)
{
	FILE *file = fopen("/proc/meminfo", "re");
	char line[128];
	long kb = -1;

	while (file && kb < 0 && fgets(line, sizeof(line), file))
		if (!strncmp(line, name, strlen(name)))
			kb = atol(line + strlen(name));
	if (kb < 0)
		die("cannot read %s from /proc/meminfo", name);
	fclose(file);
	return kb;
}

static int time_load(void)
{
	struct load_cost cost = { .enabled = get_status().enabled };
	unsigned long long start;
	struct census census;

	tap_plan(1);
	host_make_watches(options.rules);
	cost.slab_kb = -meminfo_kb("Slab:");
	cost.vmalloc_kb = -meminfo_kb("VmallocUsed:");
	start = now_ns();
	host_load(options.rules);
	cost.load_ns = now_ns() - start;
	cost.slab_kb += meminfo_kb("Slab:");
	cost.vmalloc_kb += meminfo_kb("VmallocUsed:");

	census = take_census();
	if (!test_rules(&census))
		return tap_finish();
	start = now_ns();
	host_unload(options.rules);
	cost.delete_ns = now_ns() - start;

	if (!host_release())
		return KSFT_FAIL;
	results_save_load(&cost, &census);
	return tap_finish();
}

int main(int argc, char **argv)
{
	options_parse(argc, argv);
	if (options.mode == PRINT_RULES) {
		rules_print(options.rules);
		return fflush(stdout) ? KSFT_FAIL : KSFT_PASS;
	}
	if (options.mode == MEASURE || options.mode == TIME_LOAD)
		tap_start();

	audit_fd = preflight_connect();
	if (options.mode == CLEANUP)
		return host_cleanup();
	if (options.module && access(MODULE_RUN, R_OK))
		refuse("no %s: mount debugfs and load audit_benchmark", MODULE_RUN);
	host_claim(options.live);
	preflight_check(audit_fd, options.live, options.no_context);
	results_open();

	if (options.mode == EXEC)
		return run_command();
	return options.mode == TIME_LOAD ? time_load() : run_tests();
}

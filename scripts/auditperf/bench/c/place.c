// SPDX-License-Identifier: GPL-2.0-only
/*
 * Loads the rules again so that they land somewhere else, and shows where.
 * For guests only: for a while no rule is in force.
 *
 * Usage: place churn|best|worst SEED [COMMAND...]
 *
 * It then becomes COMMAND, which keeps its audit context. With no COMMAND it
 * runs the benchmark module in the turns that it is given on descriptor 9,
 * under a counter of L1d misses if there is one.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "audit_netlink.h"

#define MODULE		"/sys/kernel/debug/audit_benchmark/"
#define SETS		64
/* How many of them an entry from kmalloc-512 can start in. */
#define ENTRY_SETS	8
#define CHURN_OBJECTS	600
#define MAX_TRIES	1000
#define TURNS		100
#define TURNS_FD	9

static unsigned int padding;
static int audit;

static int must(int result, const char *what)
{
	if (result < 0)
		errx(1, "error: cannot %s: %s", what, strerror(result == -1 ? errno : -result));
	return result;
}

static char *read_file(const char *path)
{
	static char text[16 << 10];
	int fd = must(open(path, O_RDONLY), "open a file of the benchmark module");

	text[must(read(fd, text, sizeof(text) - 1), "read from the benchmark module")] = '\0';
	close(fd);
	return text;
}

static void read_sets(unsigned long *count)
{
	char *text = read_file(MODULE "cachesets") + strlen("rules");
	int set;

	for (set = 0; set < SETS; set++)
		count[set] = strtoul(text, &text, 10);
}

/* A pipe of 4, 8 or 16 pages, or a socket with a message waiting. */
static int make_object(void)
{
	static const char message[1024];
	int fds[2];

	if (rand() % 4) {
		must(pipe(fds), "make a pipe");
		must(fcntl(fds[0], F_SETPIPE_SZ, (4 + rand() % 7) * 4096), "resize a pipe");
	} else {
		must(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds), "make a socket");
		must(write(fds[1], message, 1 + rand() % sizeof(message)), "send a message");
	}
	close(fds[1]);
	return fds[0];
}

/*
 * Do what starting services do to the slabs: allocate objects of many sizes,
 * the entries' size among them, and free some. The rest stay until we exit.
 */
static void churn(void)
{
	int fds[CHURN_OBJECTS], percent_freed = 10 + rand() % 81, i;

	for (i = 0; i < CHURN_OBJECTS; i++)
		fds[i] = make_object();
	for (i = CHURN_OBJECTS; i > CHURN_OBJECTS * (100 - percent_freed) / 100; i--) {
		int victim = rand() % i;

		close(fds[victim]);
		fds[victim] = fds[i - 1];
	}
}

/* A rule that takes up an entry, on a list that no syscall looks at. */
static const struct audit_rule_data *padding_rule(unsigned int number)
{
	static struct audit_rule_data rule = {
		.flags = AUDIT_FILTER_USER,
		.action = AUDIT_ALWAYS,
		.field_count = 1,
		.fields = { AUDIT_UID },
		.fieldflags = { AUDIT_EQUAL },
	};

	rule.values[0] = 4100000000U + number;
	return &rule;
}

/* Add @rule again and again until it lands in a set that makes the placement best or worst. */
static void force(const struct audit_rule_data *rule, unsigned int placed, bool best)
{
	unsigned long before[SETS], after[SETS];
	int tries, set;

	read_sets(before);
	for (tries = 0; tries < MAX_TRIES; tries++) {
		must(audit_add_rule(audit, rule), "add a rule");
		read_sets(after);
		for (set = 0; set < SETS; set++)
			if (after[set] > before[set] &&
			    (best ? before[set] <= placed / ENTRY_SETS : before[set] == placed))
				return;
		must(audit_delete_rule(audit, rule), "delete a rule");
		must(audit_add_rule(audit, padding_rule(padding++)), "add a padding rule");
	}
	errx(1, "error: a rule did not land in a wanted set in %d tries", MAX_TRIES);
}

static void place(const char *mode)
{
	bool churned = !strcmp(mode, "churn");
	unsigned int placed = 0;
	struct rule_list list;
	size_t i;

	/* Changes would be logged otherwise. */
	must(audit_set_enabled(audit, 0), "disable audit");
	must(audit_list_rules(audit, &list), "list the rules");
	for (i = 0; i < list.count; i++)
		must(audit_delete_rule(audit, list.rules[i]), "delete a rule");
	if (churned)
		churn();
	for (i = 0; i < list.count; i++) {
		if (churned || !rule_on_exit_list(list.rules[i]))
			must(audit_add_rule(audit, list.rules[i]), "add a rule");
		else
			force(list.rules[i], placed++, !strcmp(mode, "best"));
	}
	while (padding)
		must(audit_delete_rule(audit, padding_rule(--padding)), "delete a padding rule");
	must(audit_set_enabled(audit, 1), "enable audit");
}

static void run_module(void)
{
	struct perf_event_attr event = {
		.size = sizeof(event),
		.type = PERF_TYPE_HW_CACHE,
		.config = PERF_COUNT_HW_CACHE_L1D | PERF_COUNT_HW_CACHE_OP_READ << 8 |
			  PERF_COUNT_HW_CACHE_RESULT_MISS << 16,
		.pinned = 1,
		.exclude_user = 1,
	};
	int counter = syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
	unsigned long long before = 0, after, misses = 0;
	const char *report;
	char byte = '.';
	int turn;

	for (turn = 0; turn < TURNS; turn++) {
		if (write(TURNS_FD, &byte, 1) != 1 || read(TURNS_FD, &byte, 1) != 1)
			errx(1, "error: nobody gives turns");
		if (read(counter, &before, sizeof(before)) < 0)
			counter = -1;
		report = read_file(MODULE "run");
		if (read(counter, &after, sizeof(after)) > 0)
			misses += after - before;
		fputs(report, stdout);
	}
	if (counter >= 0)
		printf("misses %llu\n", misses / TURNS);
}

int main(int argc, char **argv)
{
	if (argc < 3 ||
	    (strcmp(argv[1], "churn") && strcmp(argv[1], "best") && strcmp(argv[1], "worst")))
		errx(2, "usage: place churn|best|worst SEED [COMMAND...]");
	/* No production kernel has this file, so stop here on one. */
	read_file(MODULE "cachesets");
	srand(atoi(argv[2]));
	audit = must(audit_open(), "open the audit socket");
	place(argv[1]);
	fputs(read_file(MODULE "cachesets"), stdout);
	if (argc == 3) {
		run_module();
		return 0;
	}
	fflush(stdout);
	execvp(argv[3], argv + 3);
	err(1, "error: cannot run %s", argv[3]);
}

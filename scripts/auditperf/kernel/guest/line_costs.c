// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counts what each loaded exit rule, alone, adds to some calls. For guests
 * under -icount only, with audit not yet enabled. It deletes every rule.
 *
 * Usage: line_costs DIRECTORY LOGINUID CALL...
 *
 * Each line of output has a label and a count for each call. "fixed" is what
 * audit adds with one rule to step over, and "step" what a second one adds.
 * Then each rule has "stepped" and "tested": with a mask that lacks the call,
 * and one that has it. All this comes twice, first with no login uid.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "calls.h"
#include "fields.h"

#define BUCKETS		32	/* of the kernel's inode hash */
#define REPEATS		5
#define MOST_CALLS	8

static const struct call *calls[MOST_CALLS];
static const char *loginuid;
static int call_count, fd;
static long *shared;
static char files[BUCKETS][PATH_MAX], missing[PATH_MAX];

static void must(int result, const char *what)
{
	if (result)
		errx(1, "error: cannot %s: %s", what, strerror(-result));
}

/* One file for each bucket, all with names of one length. */
static void make_files(const char *directory)
{
	char path[PATH_MAX];
	struct stat st;

	for (int n = 0, found = 0; found < BUCKETS; n++) {
		int file;

		snprintf(path, sizeof(path), "%s/%04d", directory, n);
		file = creat(path, 0600);
		if (file < 0 || fstat(file, &st) || close(file))
			err(1, "error: %s", path);
		found += !*files[st.st_ino % BUCKETS];
		memcpy(files[st.st_ino % BUCKETS], path, sizeof(path));
	}
	snprintf(missing, sizeof(missing), "%s/none", directory);
}

/* The bucket that holds a watch, so that the measured lookup meets it. */
static unsigned int bucket_of(const struct audit_rule_data *rule)
{
	const char *string = rule->buf;
	char path[PATH_MAX + 1];
	struct stat st;

	for (unsigned int i = 0; i < rule->field_count; i++) {
		if (rule->fields[i] == AUDIT_INODE)
			return rule->values[i] % BUCKETS;
		if (rule->fields[i] == AUDIT_WATCH) {
			snprintf(path, sizeof(path), "%.*s", rule->values[i], string);
			return lstat(path, &st) ? BUCKETS - 1 : st.st_ino % BUCKETS;
		}
		if (field_is_string(rule->fields[i]))
			string += rule->values[i];
	}
	return 0;
}

/* Under -icount these counters tick once an instruction. */
static inline long instructions(void)
{
#ifdef __aarch64__
	long ticks;

	asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#else
	return __builtin_ia32_rdtsc();
#endif
}

/* The least of a few counts has no timer tick in it. */
static void count_here(unsigned int bucket, long *counts)
{
	if (loginuid) {
		int file = open("/proc/self/loginuid", O_WRONLY);

		if (write(file, loginuid, strlen(loginuid)) < 0)
			err(1, "error: cannot set the login uid");
	}
	if (!calls_prepare(files[bucket], missing))
		err(1, "error: %s", files[bucket]);
	for (int i = 0; i < call_count; i++) {
		counts[i] = LONG_MAX;
		for (int repeat = 0; repeat < REPEATS; repeat++) {
			long start = instructions(), taken;
			bool ok = calls[i]->loop(1);

			taken = instructions() - start;
			if (!ok)
				err(1, "error: unexpected result from %s", calls[i]->name);
			if (taken < counts[i])
				counts[i] = taken;
		}
	}
}

/* In a new task, whose audit context has kept nothing from the loading of a rule. */
static void count(unsigned int bucket, long *counts)
{
	int status;

	fflush(stdout);
	if (!fork()) {
		count_here(bucket, shared);
		_exit(0);
	}
	if (wait(&status) < 0 || status)
		exit(1);
	memcpy(counts, shared, call_count * sizeof(*counts));
}

static void print_over(const char *label, unsigned int bucket, const long *reference)
{
	long counts[MOST_CALLS];

	count(bucket, counts);
	printf("%s", label);
	for (int i = 0; i < call_count; i++)
		printf(" %ld", counts[i] - reference[i]);
	putchar('\n');
}

static void print_with(const char *label, const struct audit_rule_data *rule, const long *without)
{
	must(audit_add_rule(fd, rule), "add a rule");
	print_over(label, bucket_of(rule), without);
	must(audit_delete_rule(fd, rule), "delete a rule");
}

static void measure(struct audit_rule_data *rule, long *without)
{
	if (!*without)
		count(bucket_of(rule), without);
	/* The same fields are tested, and no record is written. */
	rule->action = AUDIT_NEVER;
	memset(rule->mask, 0, sizeof(rule->mask));
	print_with("stepped", rule, without);
	for (int i = 0; i < call_count; i++)
		rule->mask[AUDIT_WORD(calls[i]->nrs[0])] |= AUDIT_BIT(calls[i]->nrs[0]);
	print_with("tested", rule, without);
}

/* No rule of the user's is equal to one of these, since it has no syscall and no valid pid. */
static struct audit_rule_data idle_rule(unsigned int n)
{
	return (struct audit_rule_data){
		.flags = AUDIT_FILTER_EXIT, .field_count = 1,
		.fields = { AUDIT_PID }, .fieldflags = { AUDIT_EQUAL }, .values = { INT_MAX - n },
	};
}

static void measure_all(const struct rule_list *list, const long *bare)
{
	const struct audit_rule_data second = idle_rule(1);
	long without[BUCKETS][MOST_CALLS] = {};

	print_over("fixed", 0, bare);
	count(0, without[0]);
	print_with("step", &second, without[0]);
	for (size_t i = 0; i < list->count; i++)
		if (list->rules[i]->flags == AUDIT_FILTER_EXIT)
			measure(list->rules[i], without[bucket_of(list->rules[i])]);
}

int main(int argc, char **argv)
{
	const struct audit_rule_data first = idle_rule(0), no_changes = {
		.flags = AUDIT_FILTER_EXCLUDE, .field_count = 1, .fields = { AUDIT_MSGTYPE },
		.fieldflags = { AUDIT_EQUAL }, .values = { AUDIT_CONFIG_CHANGE },
	};
	struct rule_list list;
	long bare[MOST_CALLS];

	if (argc < 4 || argc > 3 + MOST_CALLS)
		errx(2, "usage: line_costs DIRECTORY LOGINUID CALL...");
	for (char **name = argv + 3; *name; name++) {
		calls[call_count] = find_call(*name);
		if (!calls[call_count++])
			errx(2, "error: no such call: %s", *name);
	}
	shared = mmap(NULL, sizeof(bare), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		err(1, "error: mmap");
	make_files(argv[1]);
	fd = audit_open();
	must(audit_list_rules(fd, &list), "list the rules");
	for (size_t i = 0; i < list.count; i++)
		must(audit_delete_rule(fd, list.rules[i]), "delete a rule");
	count(0, bare);
	must(audit_add_rule(fd, &no_changes), "add a rule");
	must(audit_add_rule(fd, &first), "add a rule");
	must(audit_set_enabled(fd, 1), "enable audit");
	measure_all(&list, bare);
	loginuid = argv[2];
	measure_all(&list, bare);
	return 0;
}

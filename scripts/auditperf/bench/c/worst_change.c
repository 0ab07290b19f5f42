// SPDX-License-Identifier: GPL-2.0-only
/*
 * worst_change N: add N rules that cover every syscall, one in eight at the
 * front, delete them again, and print the longest add and delete. For guests
 * only.
 */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "audit_netlink.h"

#define UNUSED_UID	4200000000U

static long long timed(int (*apply)(int, const struct audit_rule_data *), int fd,
		       unsigned int index, unsigned int flags)
{
	struct audit_rule_data rule = {
		.flags = AUDIT_FILTER_EXIT | flags,
		.action = AUDIT_ALWAYS,
		.field_count = 1,
		.fields = { AUDIT_EUID },
		.fieldflags = { AUDIT_EQUAL },
		.values = { UNUSED_UID + index },
	};
	struct timespec start, end;
	int result;

	memset(rule.mask, 0xff, sizeof(rule.mask));
	clock_gettime(CLOCK_MONOTONIC, &start);
	result = apply(fd, &rule);
	clock_gettime(CLOCK_MONOTONIC, &end);
	if (result < 0)
		errx(1, "cannot change the rules: %s", strerror(-result));
	return (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec;
}

int main(int argc, char **argv)
{
	long long add = 0, delete = 0, ns;
	unsigned int i, total;
	int fd = audit_open();

	if (argc != 2 || fd < 0)
		errx(2, "usage: worst_change N, as root");
	total = atoi(argv[1]);
	for (i = 0; i < total; i++) {
		ns = timed(audit_add_rule, fd, i, i % 8 ? 0 : AUDIT_FILTER_PREPEND);
		add = ns > add ? ns : add;
	}
	while (i--) {
		ns = timed(audit_delete_rule, fd, i, 0);
		delete = ns > delete ? ns : delete;
	}
	printf("{\"worst add\":%lld,\"worst delete\":%lld}\n", add, delete);
	return 0;
}

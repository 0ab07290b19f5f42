// SPDX-License-Identifier: GPL-2.0-only
/*
 * timed_load FILE N COMMAND...: time the loading of the kselftest's N rules,
 * run COMMAND under them, and time their deletion. A large load is quadratic
 * on a stock kernel, so one has to serve for both. For guests only.
 */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "rules.h"

#define GRACE_US	200000

static long long timed(int (*apply)(int, const struct audit_rule_data *), unsigned int total)
{
	struct timespec start, end;
	int fd = audit_open(), result = fd;

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (unsigned int i = 0; i < total && result >= 0; i++)
		result = apply(fd, rules_get(i, total));
	clock_gettime(CLOCK_MONOTONIC, &end);
	if (result < 0)
		errx(1, "cannot change the rules: %s", strerror(-result));
	close(fd);
	return (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec;
}

static long kernel_bytes(void)
{
	long total = 0, kb;
	char line[128];
	FILE *file;

	/* What waits for an RCU grace period is not in use. */
	usleep(GRACE_US);
	file = fopen("/proc/meminfo", "r");
	if (!file)
		err(1, "/proc/meminfo");
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, "Slab: %ld", &kb) == 1 ||
		    sscanf(line, "VmallocUsed: %ld", &kb) == 1)
			total += kb;
	fclose(file);
	return total * 1024;
}

int main(int argc, char **argv)
{
	long long load, delete;
	unsigned int total;
	int status = 1;
	char path[64];
	long memory;
	FILE *out;

	if (argc < 4)
		errx(2, "usage: timed_load FILE N COMMAND...");
	total = atoi(argv[2]);
	mkdir(STATE_DIR, 0700);
	for (unsigned int i = 0; i < rules_watches(total); i++) {
		snprintf(path, sizeof(path), WATCH_FORMAT, i);
		mkdir(path, 0700);
	}

	memory = -kernel_bytes();
	load = timed(audit_add_rule, total);
	memory += kernel_bytes();
	if (!fork()) {
		execvp(argv[3], argv + 3);
		err(127, "%s", argv[3]);
	}
	wait(&status);
	delete = timed(audit_delete_rule, total);

	out = fopen(argv[1], "w");
	if (!out)
		err(1, "%s", argv[1]);
	fprintf(out, "{\"load\":%lld,\"delete\":%lld,\"memory\":%ld}\n", load, delete, memory);
	return fclose(out) || status;
}

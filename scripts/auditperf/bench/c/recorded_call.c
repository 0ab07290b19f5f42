// SPDX-License-Identifier: GPL-2.0-only
/*
 * recorded_call: time single getpid calls that each emit an event, which the
 * kselftest refuses to do, and prove that they did. For guests only.
 */

#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "audit_netlink.h"

#define RUNS		101
#define DRAIN_US	500000

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int count_events(int log)
{
	const char *record;
	int type, events = 0;
	char wanted[32];

	snprintf(wanted, sizeof(wanted), " syscall=%d ", SYS_getpid);
	while ((type = audit_read_log(log, &record)) >= 0)
		events += type == AUDIT_SYSCALL && strstr(record, wanted);
	return events;
}

int main(void)
{
	const struct sched_param first = { .sched_priority = 1 };
	const struct timespec date = { .tv_sec = 1700000000, .tv_nsec = 500000000 };
	int log = audit_open_log(), run, events;
	long long ns[RUNS];

	if (log < 0)
		errx(1, "cannot listen to the audit log: %s", strerror(-log));
	/* Keep kauditd, which delivers the records, out of the timed calls. */
	if (sched_setscheduler(0, SCHED_FIFO, &first))
		err(1, "sched_setscheduler");
	usleep(DRAIN_US);
	count_events(log);
	/* What it takes to format a timestamp depends on its digits. */
	if (clock_settime(CLOCK_REALTIME, &date))
		err(1, "clock_settime");

	for (run = 0; run < RUNS; run++) {
		long long empty = now(), start = now();

		syscall(SYS_getpid);
		ns[run] = now() - start - (start - empty);
	}

	usleep(DRAIN_US);
	events = count_events(log);
	if (events != RUNS)
		errx(1, "%d calls emitted %d events", RUNS, events);
	for (run = 0; run < RUNS; run++)
		printf("%lld\n", ns[run]);
	return 0;
}

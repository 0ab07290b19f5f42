// SPDX-License-Identifier: GPL-2.0-only
/*
 * intake CALLS FILE [PID]...: calls fchmod() in short bursts, and prints the
 * CPU time that each call cost this process, and then each PID.
 *
 * The pauses let a consumer catch up, so that no call waits for it.
 */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BURST		100
#define PAUSE_US	100000
#define MAX_TASKS	8

static long long cpu_ns(pid_t pid)
{
	struct timespec time;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &time))
		errx(1, "error: there is no process %d", pid);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
	int tasks = argc - 2, calls, fd, i;
	long long before[MAX_TASKS];
	pid_t pids[MAX_TASKS] = { };

	if (tasks < 1 || tasks > MAX_TASKS || atoi(argv[1]) < 1)
		errx(2, "usage: intake CALLS FILE [PID]...");
	calls = atoi(argv[1]);
	fd = open(argv[2], O_RDONLY | O_CREAT, 0600);
	if (fd < 0)
		err(1, "%s", argv[2]);
	for (i = 1; i < tasks; i++)
		pids[i] = atoi(argv[i + 2]);

	usleep(PAUSE_US);
	for (i = 0; i < tasks; i++)
		before[i] = cpu_ns(pids[i]);
	for (i = 1; i <= calls; i++) {
		if (fchmod(fd, 0600))
			err(1, "fchmod");
		if (i % BURST == 0 || i == calls)
			usleep(PAUSE_US);
	}
	for (i = 0; i < tasks; i++)
		before[i] = cpu_ns(pids[i]) - before[i];
	for (i = 0; i < tasks; i++)
		printf("%lld%c", before[i] / calls, i + 1 < tasks ? ' ' : '\n');
	return 0;
}

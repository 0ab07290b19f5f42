// SPDX-License-Identifier: GPL-2.0-only
/*
 * meter COMMAND...: runs a command, and prints the nanoseconds that the CPU
 * was busy and the nanoseconds that passed.
 *
 * Under QEMU's -icount a busy nanosecond is one instruction, but an idle CPU
 * makes the clock jump to the next timer. So only the first figure is a count.
 * It is the scheduler's run time of the command and its children, to the
 * microsecond, plus that of older tasks such as kauditd.
 */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Time for kauditd and auditd to finish with the records. */
#define DRAIN_US	200000

static long long read_clock(clockid_t clock)
{
	struct timespec time = { };

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long long older_tasks_ns(void)
{
	long long ns = 0;
	clockid_t clock;
	pid_t pid;

	for (pid = getpid() - 1; pid > 0; pid--)
		if (!clock_getcpuclockid(pid, &clock))
			ns += read_clock(clock);
	return ns;
}

static long long to_ns(struct timeval time)
{
	return time.tv_sec * 1000000000LL + time.tv_usec * 1000;
}

int main(int argc, char **argv)
{
	long long others, elapsed;
	struct rusage usage;
	int status;
	pid_t child;

	if (argc < 2)
		errx(2, "usage: meter COMMAND...");

	usleep(DRAIN_US);
	others = older_tasks_ns();
	elapsed = read_clock(CLOCK_MONOTONIC);
	child = fork();
	if (!child) {
		if (dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO) >= 0)
			execvp(argv[1], argv + 1);
		err(127, "cannot run %s", argv[1]);
	}
	if (child < 0 || wait4(child, &status, 0, &usage) < 0)
		err(1, "cannot run %s", argv[1]);
	elapsed = read_clock(CLOCK_MONOTONIC) - elapsed;
	usleep(DRAIN_US);
	others = older_tasks_ns() - others;

	if (status)
		errx(1, "error: %s failed with wait status %#x", argv[1], status);
	if (others < 0)
		errx(1, "error: an older task ended while %s ran", argv[1]);
	printf("%lld %lld\n", to_ns(usage.ru_utime) + to_ns(usage.ru_stime) + others, elapsed);
	return 0;
}

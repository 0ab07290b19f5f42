// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shows what processes cost each other by sharing a working directory. One
 * process on each CPU stats a file of its own, by its full name. In turns they
 * all work in one directory, and each in its own. Only audit looks at the
 * working directory, so without it the two take the same time.
 *
 * Build: cc -O2 -o audit_contend audit_contend.c
 */

#define _GNU_SOURCE
#include <err.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_RUNS	1000

static const char usage[] =
	"Usage: audit_contend [-p PROCESSES] [-n CALLS] [-r RUNS] DIRECTORY\n"
	"  -p  default: one for each CPU that this task may use\n"
	"  -n  calls of each process in a run (default 20000)\n"
	"  -r  runs of each kind (default 15)\n"
	"Works in a new directory under DIRECTORY, and removes it. Prints the ns of\n"
	"one call in each run, first for one working directory and then for separate ones.";

static struct {
	atomic_int arrived;
	atomic_llong ns[2][MAX_RUNS];
} *shared;

static int processes, calls = 20000, runs = 15;
static char top[PATH_MAX - 32];

static int bounded(int option, int max)
{
	char *end;
	long value = strtol(optarg, &end, 10);

	if (*end || value < 1 || value > max)
		errx(2, "-%c: '%s' is not a number from 1 to %d", option, optarg, max);
	return value;
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static const char *own(int index, const char *suffix)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%d%s", top, index, suffix);
	return path;
}

static void work(int index, int cpu)
{
	long long start;
	const char *file;
	struct stat st;
	cpu_set_t set;
	int turn, i;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || sched_setaffinity(0, sizeof(set), &set) ||
	    mkdir(own(index, ""), 0700) || mknod(own(index, "/file"), S_IFREG | 0600, 0))
		err(1, "cannot set up on CPU %d", cpu);
	for (turn = 0; turn < 2 * runs; turn++) {
		if (chdir(turn % 2 ? own(index, "") : top))
			err(1, "chdir");
		file = own(index, "/file");
		shared->arrived++;
		while (shared->arrived < (turn + 1) * processes)
			;
		start = now();
		for (i = 0; i < calls; i++)
			if (stat(file, &st))
				err(1, "%s", file);
		shared->ns[turn % 2][turn / 2] += now() - start;
	}
	exit(0);
}

static void on_signal(int signal)
{
}

/* If one fails, or a signal comes, the others would wait for ever. */
static int wait_for(const pid_t *children)
{
	int left = processes, status = 0, i;

	while (left && !status && wait(&status) > 0)
		left--;
	for (i = 0; left && i < processes; i++)
		if (!waitpid(children[i], NULL, WNOHANG) && !kill(children[i], SIGKILL))
			waitpid(children[i], NULL, 0);
	return left || status;
}

int main(int argc, char **argv)
{
	const struct sigaction interrupt = { .sa_handler = on_signal };
	int option, failed, i, run, cpu = 0;
	pid_t children[CPU_SETSIZE];
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(1, "sched_getaffinity");
	processes = CPU_COUNT(&allowed);
	while ((option = getopt(argc, argv, "p:n:r:")) != -1) {
		if (option == 'p')
			processes = bounded(option, CPU_COUNT(&allowed));
		else if (option == 'n')
			calls = bounded(option, INT_MAX);
		else if (option == 'r')
			runs = bounded(option, MAX_RUNS);
		else
			errx(2, "\n%s", usage);
	}
	if (optind != argc - 1)
		errx(2, "\n%s", usage);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	if (shared == MAP_FAILED || chdir(argv[optind]) || !getcwd(top, sizeof(top) - 32) ||
	    !mkdtemp(strcat(top, "/audit_contend.XXXXXX")))
		err(1, "cannot work in %s", argv[optind]);

	sigaction(SIGINT, &interrupt, NULL);
	sigaction(SIGTERM, &interrupt, NULL);
	for (i = 0; i < processes; i++, cpu++) {
		while (!CPU_ISSET(cpu, &allowed))
			cpu++;
		children[i] = fork();
		if (children[i] < 0)
			err(1, "fork");
		if (!children[i])
			work(i, cpu);
	}
	failed = wait_for(children);
	for (i = 0; i < processes; i++) {
		unlink(own(i, "/file"));
		rmdir(own(i, ""));
	}
	rmdir(top);

	for (i = 0; !failed && i < 2; i++) {
		printf("%s:", i ? "separate directories" : "one directory");
		for (run = 0; run < runs; run++)
			printf(" %.1f", (double)shared->ns[i][run] / processes / calls);
		putchar('\n');
	}
	return failed;
}

// SPDX-License-Identifier: GPL-2.0-only
/*
 * intake [-c CALL] [-b BURST] [-u UID] [-r] CALLS FILE [PID]...: makes a call
 * in short bursts, and prints the CPU time that each call cost this process,
 * and then each PID.
 *
 * CALL is fchmod, open (which is denied), connect or exec. -u makes it as that
 * user and group. With -r nothing else runs during a burst. The pauses let a
 * consumer catch up, so that no call waits for it.
 */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAUSE_US	100000
#define PAUSE_CALLS	100
#define MAX_TASKS	8
#define ARGUMENTS	20
#define USAGE		"usage: intake [-c CALL] [-b BURST] [-u UID] [-r] CALLS FILE [PID]..."

static const char *path;
static int file_fd, socket_fd;

static void call_fchmod(void)
{
	if (fchmod(file_fd, 0400))
		err(1, "fchmod");
}

static void call_open(void)
{
	if (open(path, O_WRONLY) >= 0 || errno != EACCES)
		errx(1, "error: opening %s was not denied", path);
}

static void call_connect(void)
{
	struct sockaddr_in to = { AF_INET, htons(53), { htonl(INADDR_LOOPBACK) } };

	if (connect(socket_fd, (struct sockaddr *)&to, sizeof(to)))
		err(1, "connect");
}

static void call_exec(void)
{
	char *arguments[ARGUMENTS + 1] = { "true" };
	int i, status;

	for (i = 1; i < ARGUMENTS; i++)
		arguments[i] = "--an-argument";
	if (!vfork()) {
		execv("/bin/true", arguments);
		_exit(127);
	}
	if (wait(&status) < 0 || status)
		errx(1, "error: /bin/true failed");
}

static void (*named(const char *name))(void)
{
	if (!strcmp(name, "fchmod"))
		return call_fchmod;
	if (!strcmp(name, "open"))
		return call_open;
	if (!strcmp(name, "connect"))
		return call_connect;
	if (!strcmp(name, "exec"))
		return call_exec;
	errx(2, USAGE);
}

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
	int burst = PAUSE_CALLS, uid = 0, tasks, calls, option, i;
	const struct sched_param first = { .sched_priority = 2 };
	void (*call)(void) = call_fchmod;
	long long before[MAX_TASKS];
	pid_t pids[MAX_TASKS] = { };

	while ((option = getopt(argc, argv, "c:b:u:r")) != -1) {
		if (option == 'c')
			call = named(optarg);
		else if (option == 'b')
			burst = atoi(optarg);
		else if (option == 'u')
			uid = atoi(optarg);
		else if (option != 'r')
			errx(2, USAGE);
		else if (sched_setscheduler(0, SCHED_FIFO, &first))
			err(1, "sched_setscheduler");
	}
	argv += optind;
	tasks = argc - optind - 1;
	if (tasks < 1 || tasks > MAX_TASKS || atoi(argv[0]) < 1 || burst < 1)
		errx(2, USAGE);
	calls = atoi(argv[0]);
	path = argv[1];
	file_fd = open(path, O_RDONLY | O_CREAT, 0400);
	socket_fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (file_fd < 0 || fchown(file_fd, uid, uid) || setgid(uid) || setuid(uid))
		err(1, "%s", path);
	for (i = 1; i < tasks; i++)
		pids[i] = atoi(argv[i + 1]);

	usleep(PAUSE_US);
	for (i = 0; i < tasks; i++)
		before[i] = cpu_ns(pids[i]);
	for (i = 1; i <= calls; i++) {
		call();
		if (i % burst == 0 || i == calls)
			usleep(PAUSE_US / PAUSE_CALLS * (burst + 4));
	}
	for (i = 0; i < tasks; i++)
		before[i] = cpu_ns(pids[i]) - before[i];
	for (i = 0; i < tasks; i++)
		printf("%lld%c", before[i] / calls, i + 1 < tasks ? ' ' : '\n');
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only
/*
 * crowd WRITERS ROUNDS FILE: in each round, every writer wakes at the same
 * moment and calls fchmod() once. The clock sets the pace, so every kernel is
 * offered the same load.
 *
 * crowd: registers as the audit daemon, and reads records for ever.
 */

#include <err.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SECOND		1000000000LL
/* Far longer than an event takes on its whole way, so that each round starts afresh. */
#define NS_A_WRITER	500000LL

static void read_records(void)
{
	struct {
		struct nlmsghdr header;
		struct audit_status status;
	} request = {
		{ sizeof(request), AUDIT_SET, NLM_F_REQUEST },
		{ .mask = AUDIT_STATUS_PID, .pid = getpid() },
	};
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);
	static char record[9000];

	if (send(fd, &request, sizeof(request), 0) < 0)
		err(1, "registering as the audit daemon");
	for (;;)
		recv(fd, record, sizeof(record), 0);
}

static void write_records(int fd, long long due, long long period, int rounds)
{
	for (; rounds > 0; rounds--, due += period) {
		struct timespec time = { due / SECOND, due % SECOND };

		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
		if (fchmod(fd, 0600))
			err(1, "fchmod");
	}
	exit(0);
}

int main(int argc, char **argv)
{
	int writers, status, fd, i;
	struct timespec now;

	if (argc == 1)
		read_records();
	if (argc != 4)
		errx(2, "usage: crowd [WRITERS ROUNDS FILE]");
	writers = atoi(argv[1]);
	fd = open(argv[3], O_RDONLY | O_CREAT, 0600);
	clock_gettime(CLOCK_MONOTONIC, &now);
	for (i = 0; i < writers; i++)
		if (!fork())
			write_records(fd, (now.tv_sec + 2) * SECOND,
				      (writers + 8) * NS_A_WRITER, atoi(argv[2]));
	for (i = 0; i < writers; i++)
		if (wait(&status) < 0 || status)
			errx(1, "error: a writer failed");
	return 0;
}

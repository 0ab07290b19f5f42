// SPDX-License-Identifier: GPL-2.0-only
/*
 * offer RATE MS FILE: calls fchmod() RATE times a second for MS milliseconds,
 * or as fast as it can if RATE is 0. It then waits for the backlog to empty,
 * and prints the calls a second that it made, the calls a second up to the end
 * of that wait, and the records that the kernel lost.
 */

#include <err.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Reading the clock is a syscall in User-Mode Linux, so do it seldom. */
#define CALLS_A_LOOK	32

static double seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static struct audit_status ask_kernel(void)
{
	struct {
		struct nlmsghdr header;
		struct audit_status status;
	} message = { { NLMSG_HDRLEN, AUDIT_GET, NLM_F_REQUEST } };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);

	if (send(fd, &message, NLMSG_HDRLEN, 0) < 0 || recv(fd, &message, sizeof(message), 0) < 0)
		err(1, "asking for the audit status");
	if (message.header.nlmsg_type != AUDIT_GET)
		errx(1, "error: the kernel did not give its audit status");
	if (message.status.enabled && !message.status.pid)
		errx(1, "error: auditd has gone");
	close(fd);
	return message.status;
}

int main(int argc, char **argv)
{
	double rate, length, start, now, offered;
	unsigned int lost;
	long calls = 0;
	int fd, i;

	if (argc != 4)
		errx(2, "usage: offer RATE MS FILE");
	rate = atof(argv[1]);
	length = atof(argv[2]) / 1000;
	fd = open(argv[3], O_RDONLY | O_CREAT, 0600);
	if (fd < 0)
		err(1, "%s", argv[3]);

	lost = ask_kernel().lost;
	start = seconds();
	while ((now = seconds() - start) < length) {
		if (rate && calls > rate * now) {
			usleep(1);
			continue;
		}
		for (i = 0; i < CALLS_A_LOOK; i++, calls++)
			if (fchmod(fd, 0600))
				err(1, "fchmod");
	}
	offered = calls / now;
	while (ask_kernel().backlog)
		usleep(1000);
	printf("%.0f %.0f %u\n", offered, calls / (seconds() - start), ask_kernel().lost - lost);
	return 0;
}

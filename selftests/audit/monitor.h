/* SPDX-License-Identifier: GPL-2.0 */
#ifndef MONITOR_H
#define MONITOR_H

#include <stdbool.h>
#include <sys/types.h>

/* Looks in the log for the records of some syscalls by one task and its children. */
struct monitor {
	int fd;
	pid_t pid;
	const int *nrs;
	unsigned int nr_count;
	unsigned int records;
	bool overflowed;
	char keys[512];
};

void monitor_open(struct monitor *monitor, pid_t pid);
void monitor_expect(struct monitor *monitor, const int *nrs, unsigned int nr_count);
void monitor_read(struct monitor *monitor);
void monitor_settle(struct monitor *monitor);

#endif

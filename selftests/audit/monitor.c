// SPDX-License-Identifier: GPL-2.0
/* Tells which rules fired for the measured task, from the multicast copy of the log. */
#define _GNU_SOURCE
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "host.h"
#include "monitor.h"
#include "report.h"

#define SETTLE_TRIES	10000
#define SETTLE_PAUSE_US	1000
#define KEY_SEPARATOR	1

static long number_field(const char *record, const char *name)
{
	const char *field = strstr(record, name);

	return field ? strtol(field + strlen(name), NULL, 10) : -1;
}

/* A key is logged in quotes, or in hex if it has odd characters, or as (null). */
static void describe_key(const char *record, char *out, size_t size)
{
	const char *field = strstr(record, " key=");
	char key[AUDIT_MAX_KEY_LEN + 1] = "";
	size_t length = 0;
	unsigned char c;

	field = field ? field + strlen(" key=") : "";
	if (*field == '"') {
		snprintf(key, sizeof(key), "%.*s", (int)strcspn(field + 1, "\""), field + 1);
	} else {
		while (length < AUDIT_MAX_KEY_LEN && isxdigit(field[2 * length]) &&
		       sscanf(field + 2 * length, "%2hhx", &c) == 1)
			key[length++] = c == KEY_SEPARATOR ? ',' : iscntrl(c) ? '?' : c;
	}
	snprintf(out, size, *key ? "key=\"%s\"" : "key=(none)", key);
}

static void note_record(struct monitor *monitor, const char *record)
{
	long nr = number_field(record, " syscall=");
	size_t used = strlen(monitor->keys);
	char key[AUDIT_MAX_KEY_LEN + 16];
	bool expected = false;
	unsigned int i;

	for (i = 0; i < monitor->nr_count; i++)
		expected |= monitor->nrs[i] == nr;
	if (!expected || (number_field(record, " pid=") != monitor->pid &&
			  number_field(record, " ppid=") != monitor->pid))
		return;

	monitor->records++;
	describe_key(record, key, sizeof(key));
	if (!strstr(monitor->keys, key))
		snprintf(monitor->keys + used, sizeof(monitor->keys) - used, "%s%s",
			 used ? " " : "", key);
}

void monitor_open(struct monitor *monitor, pid_t pid)
{
	*monitor = (struct monitor){ .pid = pid };
	monitor->fd = must(audit_open_log(), "listen to the audit log");
}

/* Forget all that was logged so far, and look for these syscalls from now on. */
void monitor_expect(struct monitor *monitor, const int *nrs, unsigned int nr_count)
{
	monitor_settle(monitor);
	*monitor = (struct monitor){
		.fd = monitor->fd, .pid = monitor->pid, .nrs = nrs, .nr_count = nr_count,
	};
}

void monitor_read(struct monitor *monitor)
{
	const char *record;
	int type;

	while ((type = audit_read_log(monitor->fd, &record)) != -EAGAIN) {
		if (type == -ENOBUFS)
			monitor->overflowed = true;
		else if (must(type, "read the audit log") == AUDIT_SYSCALL)
			note_record(monitor, record);
	}
}

/*
 * Read the records of every syscall that has returned. The kernel's queue is
 * first in, first out, and a SYSCALL record is never the last of its event, so
 * it has been sent by the time the queue is empty.
 */
void monitor_settle(struct monitor *monitor)
{
	struct audit_status status;
	unsigned int try;

	for (try = 0; try < SETTLE_TRIES; try++) {
		must(audit_get_status(audit_fd, &status), "read the audit status");
		monitor_read(monitor);
		if (!status.backlog)
			return;
		host_check_signals();
		usleep(SETTLE_PAUSE_US);
	}
	die("the audit backlog never empties: check that auditd runs and the host is quiet");
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Prints every datagram that the audit daemon and a multicast listener get, as
 * it came, while the queue between them and the kernel is put under strain.
 *
 *	audit_delivery KAUDITD_PID [faults | calls]
 *
 * With "calls" it only makes calls, under a login uid, for a real auditd.
 *
 * It needs one CPU. A worker outranks this process, so priorities alone decide
 * who runs.
 */
#include "delivery.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MARKER		"audit_delivery: end"
#define ROOMY		0x10000000
#define LONG_RUN	12
#define PATIENCE	(60 * 1000)
#define CASE_SECONDS	120

enum priority { NORMAL, DAEMON, WORKER_PRIORITY, ABOVE_WORKER };

static int control, records, listener = -1;
static pid_t kauditd;
static unsigned int lost_before;

/* Repeats of a character are written as c<count>, and odd ones as \xNN. */
static void print_bytes(const char *text, size_t size)
{
	for (size_t i = 0, run; i < size; i += run) {
		unsigned char c = text[i];

		for (run = 1; i + run < size && text[i + run] == text[i]; run++)
			;
		if (c < ' ' || c > '~' || c == '\\' || c == '<')
			printf("\\x%02x", c);
		else
			putchar_unlocked(c);
		if (run < LONG_RUN)
			run = 1;
		else
			printf("<%zu>", run);
	}
	putchar('\n');
}

/* Returns 0 if nothing came, and -1 for the marker. */
static int print_next(int fd, int flags)
{
	static struct message message;
	struct nlmsghdr *header = &message.header;
	long size = recv(fd, &message, sizeof(message), flags);

	if (size < 0 && errno == EAGAIN && flags)
		return 0;
	if (size < 0 && errno == ENOBUFS) {
		puts("overrun");
		return 1;
	}
	check(size, "receiving a record");
	if (memmem(&message, size, MARKER, strlen(MARKER)))
		return -1;
	/* The kernel asks in this way whether a daemon is alive. */
	if (header->nlmsg_type == AUDIT_REPLACE)
		return 1;
	printf("%s %u short=%ld flags=%u seq=%u port=%u ", fd == records ? "unicast" : "multicast",
	       header->nlmsg_type, size - header->nlmsg_len, header->nlmsg_flags,
	       header->nlmsg_seq, header->nlmsg_pid);
	print_bytes(message.text, size - NLMSG_HDRLEN);
	return 1;
}

static struct audit_status status(void)
{
	struct audit_status now;

	if (audit_get(control, &now))
		die("AUDIT_GET failed");
	return now;
}

static void must(int err)
{
	if (err < 0)
		die("the kernel refused a request: %s", strerror(-err));
}

#define SET(what, member, value) \
	must(audit_set(control, (struct audit_status){ AUDIT_STATUS_##what, .member = value }))

static void rule(const char *line)
{
	struct message message;

	rule_parse(strdup(line), &message);
	must(audit_send(control, &message));
}

static void prioritize(pid_t pid, enum priority priority)
{
	check(sched_setscheduler(pid, priority ? SCHED_FIFO : SCHED_OTHER,
				 &(struct sched_param){ priority }), "scheduling");
}

static void make_room(int bytes)
{
	check(setsockopt(records, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes)), "SO_RCVBUF");
}

/* Take what comes without being asked for. Reading the status does not wake kauditd. */
static void take_all(void)
{
	while (poll(&(struct pollfd){ records, POLLIN }, 1, 50))
		while (print_next(records, MSG_DONTWAIT))
			;
	printf("backlog %u\n", status().backlog);
}

static void begin(const char *title)
{
	printf("case %s\n", title);
	fflush(stdout);
	/* A record that never comes must not hang the guest. */
	alarm(CASE_SECONDS);
	lost_before = status().lost;
}

/* Put everything back, and take what is still on its way. */
static void end(void)
{
	SET(RATE_LIMIT, rate_limit, 0);
	SET(BACKLOG_LIMIT, backlog_limit, 0);
	make_room(ROOMY);
	prioritize(kauditd, NORMAL);
	must(audit_request(control, AUDIT_USER, MARKER, sizeof(MARKER)));
	while (print_next(records, 0) > 0)
		;
	while (listener >= 0 && print_next(listener, 0) > 0)
		;
	printf("lost %u\n", status().lost - lost_before);
}

static pid_t start(void (*calls)(void))
{
	pid_t pid;

	fflush(stdout);
	pid = check(fork(), "fork");
	if (!pid) {
		prioritize(0, WORKER_PRIORITY);
		calls();
		_exit(0);
	}
	return pid;
}

static void finish(pid_t pid)
{
	int result;

	check(waitpid(pid, &result, 0), "waiting for the worker");
	if (result)
		die("the worker failed");
}

static void work(void (*calls)(void))
{
	finish(start(calls));
	take_all();
}

static void plain(const char *title, void (*calls)(void))
{
	begin(title);
	work(calls);
	end();
}

static void with_listener(void)
{
	struct sockaddr_nl group = { AF_NETLINK, .nl_groups = 1 << (AUDIT_NLGRP_READLOG - 1) };

	listener = audit_open();
	check(bind(listener, (struct sockaddr *)&group, sizeof(group)), "joining the group");
	plain("multicast", call_each_kind);
	plain("multicast, long records", call_in_directories);
	close(listener);
	listener = -1;
}

/* Without EOE, the last record of an event is one that the kernel has dropped. */
static void without_each_type(void)
{
	static const int types[] = {
		AUDIT_SYSCALL, AUDIT_EXECVE, AUDIT_SOCKADDR, AUDIT_CWD, AUDIT_PATH, AUDIT_PROCTITLE,
		AUDIT_EOE,
	};
	char line[64];

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		sprintf(line, "-a always,exclude -F msgtype=%d", types[i]);
		begin(line);
		rule(line);
		work(call_each_kind);
		line[1] = 'd';
		rule(line);
		end();
	}
}

static void rate_limit(void)
{
	begin("rate limit");
	sleep(2);
	SET(RATE_LIMIT, rate_limit, 12);
	work(call_burst);
	sleep(2);
	work(call_burst);
	end();
}

static void limit_backlog(const char *title, int limit, int wait)
{
	begin(title);
	SET(BACKLOG_WAIT_TIME, backlog_wait_time, wait);
	SET(BACKLOG_LIMIT, backlog_limit, limit);
	take_all();
}

static void full_backlog(void)
{
	pid_t pid;

	limit_backlog("kauditd cannot run, and nobody waits", 16, 0);
	work(call_burst);
	end();

	limit_backlog("kauditd keeps up, and nobody waits", 2, 0);
	prioritize(kauditd, ABOVE_WORKER);
	work(call_burst);
	end();

	limit_backlog("a slow daemon", 16, PATIENCE);
	make_room(2048);
	pid = start(call_burst);
	while (poll(&(struct pollfd){ records, POLLIN }, 1, 50)) {
		usleep(1000);
		print_next(records, 0);
	}
	finish(pid);
	end();

	/* How many the socket takes depends on the memory that each record holds. */
	limit_backlog("a daemon that does not read", 16, PATIENCE);
	make_room(16384);
	finish(start(call_burst));
	sleep(1);
	take_all();
	end();
}

/* With no daemon, records go to the kernel's log, and some are held for the next. */
static void absent_daemon(void)
{
	int log = check(open("/dev/kmsg", O_RDONLY | O_NONBLOCK), "/dev/kmsg");
	char line[2048], *at;
	long size;

	limit_backlog("no daemon", 16, PATIENCE);
	must(audit_set(records, (struct audit_status){ AUDIT_STATUS_PID }));
	close(records);
	usleep(50000);
	lseek(log, 0, SEEK_END);
	finish(start(call_each_kind));
	usleep(50000);
	while ((size = read(log, line, sizeof(line))) > 0) {
		at = memmem(line, size, "audit: type=", strlen("audit: type="));
		if (at) {
			printf("printk ");
			print_bytes(at, line + size - at);
		}
	}
	records = audit_become_daemon();
	take_all();
	end();
}

int main(int argc, char **argv)
{
	if (argc < 2)
		die("usage: audit_delivery KAUDITD_PID [faults | calls]");
	kauditd = atoi(argv[1]);
	umask(0);
	mkdir(ROOT, 0755);
	fixture_setup();
	fixture_create(true);
	if (argc > 2 && !strcmp(argv[2], "calls")) {
		write_file("/proc/self/loginuid", "1000", 4);
		finish(start(call_each_kind));
		finish(start(call_with_values));
		return 0;
	}
	control = audit_open();
	records = audit_become_daemon();
	prioritize(0, DAEMON);
	rule("-a always,exit -F arch=b64 -S faccessat,connect,execve,fchmod,lseek -F key=delivery");
	end();
	if (argc > 2) {
		plain("failed allocations", call_without_memory);
		return 0;
	}
	plain("names", call_with_names);
	plain("arguments", call_with_arguments);
	plain("values", call_with_values);
	with_listener();
	without_each_type();
	rate_limit();
	full_backlog();
	absent_daemon();
	plain("clock", call_at_set_times);
	return 0;
}

/* fixture.c needs these of the kselftest. */
void log_note(const char *tag, long a, long b)
{
}

void fuse_stop(void)
{
}

// SPDX-License-Identifier: GPL-2.0-only
/*
 * Preloaded into auditd, this stands in for the kernel's audit socket. It
 * plays the items of /feed, and notes in /trace how long the log was whenever
 * auditd idled, synced or told syslog something. It also fixes the time and
 * the pid, so that the daemon's own records are the same in every run.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/netlink.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define LOG	"/log/audit.log"
#define NOW	1700000000

/* A positive kind is the type of a record. feeding.py describes these. */
enum {
	OUTAGE = -12, PACE, OVER_QUOTA, FAIL_ONCE, SHORT, PEEK, LIMIT, CONFIGURED, REPLY,
	SIGNAL, SHELL, IDLE
};

struct item {
	int kind;
	unsigned int size;
	char text[];		/* then 1 to 4 NULs, which align the next */
};

static const char *next, *end;
static int audit_fd = -1, trace_fd, naps, most_naps;
static int outage, failed_lookups, most_failed_lookups;
static atomic_int pace = -1, plugin_may_take;
static bool ack_due, idled, signalled, asked, configured, over_quota;
static unsigned int sequence;
static size_t cut;
static pid_t self;

static bool in_main_thread(void)
{
	return gettid() == self;
}

static void trace(const char *what)
{
	struct stat log = { };
	int saved = errno;

	stat(LOG, &log);
	if (in_main_thread())
		dprintf(trace_fd, "%lld %s\n", (long long)log.st_size, what);
	errno = saved;
}

static void __attribute__((constructor)) start(void)
{
	int fd = open("/feed", O_RDONLY);
	off_t size = lseek(fd, 0, SEEK_END);

	next = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	trace_fd = open("/trace", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (next == MAP_FAILED || trace_fd < 0)
		abort();
	end = next + size;
	self = gettid();
	close(fd);
	unsetenv("LD_PRELOAD");
}

static void __attribute__((destructor)) finish(void)
{
	if (in_main_thread())
		dprintf(trace_fd, "%d naps\n%d lookups\n", most_naps, most_failed_lookups);
}

int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_AUDIT)
		return syscall(SYS_socket, domain, type, protocol);
	/* Always readable, so that auditd asks again whenever it has idled. */
	audit_fd = eventfd(1, EFD_CLOEXEC);
	return audit_fd;
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	return fd == audit_fd ? 0 : syscall(SYS_setsockopt, fd, level, name, value, size);
}

ssize_t sendto(int fd, const void *data, size_t size, int flags,
	       __CONST_SOCKADDR_ARG to, socklen_t to_size)
{
	const struct nlmsghdr *request = data;

	if (fd != audit_fd)
		return syscall(SYS_sendto, fd, data, size, flags, to.__sockaddr__, to_size);
	ack_due = true;
	asked = request->nlmsg_type == AUDIT_SIGNAL_INFO;
	sequence = request->nlmsg_seq;
	return size;
}

static ssize_t deliver(void *buffer, size_t room, int type, const void *data, size_t size)
{
	/* The kernel leaves the header out of a record's length, but not of a reply's. */
	bool is_reply = type == NLMSG_ERROR || type == AUDIT_SIGNAL_INFO;
	struct nlmsghdr header = {
		.nlmsg_len = is_reply ? NLMSG_LENGTH(size) : size,
		.nlmsg_type = type,
		.nlmsg_seq = is_reply ? sequence : 0,
	};

	if (NLMSG_LENGTH(size) > room)
		size = room - NLMSG_HDRLEN;
	memcpy(buffer, &header, sizeof(header));
	memcpy(NLMSG_DATA(buffer), data, size);
	return NLMSG_LENGTH(size);
}

static ssize_t nothing(void)
{
	errno = EAGAIN;
	return -1;
}

static void limit_files(const char *more)
{
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
	struct stat log = { };

	stat(LOG, &log);
	if (*more)
		limit.rlim_cur = log.st_size + atol(more);
	setrlimit(RLIMIT_FSIZE, &limit);
}

static void lift_limit(int signal)
{
	limit_files("");
}

static ssize_t play(void *buffer, size_t room)
{
	static const struct { uid_t uid; pid_t pid; char label[8]; } sender = { 0, 1, "sender" };

	while (next < end) {
		const struct item *item = (const void *)next;

		if (item->kind == SIGNAL && !signalled) {
			signalled = true;
			asked = false;
			kill(self, atoi(item->text));
		}
		if ((item->kind == SIGNAL && !asked) || (item->kind == CONFIGURED && !configured)) {
			usleep(1000);
			return nothing();
		}
		next = item->text + item->size / 4 * 4 + 4;

		switch (item->kind) {
		case IDLE:
			idled = true;
			return nothing();
		case SHELL:
			if (system(item->text))
				trace("a command of the feed failed");
			break;
		case SIGNAL:
			signalled = false;
			break;
		case REPLY:
			configured = false;
			return deliver(buffer, room, AUDIT_SIGNAL_INFO, &sender, sizeof(sender));
		case CONFIGURED:
			break;
		case LIMIT:
			limit_files(item->text);
			break;
		case FAIL_ONCE:
			signal(SIGXFSZ, lift_limit);
			limit_files("0");
			break;
		case SHORT:
		case OVER_QUOTA:
			cut = atol(item->text);
			over_quota = item->kind == OVER_QUOTA;
			break;
		case PACE:
			pace = atoi(item->text);
			break;
		case OUTAGE:
			outage = atoi(item->text);
			break;
		case PEEK:
			trace("peek");
			break;
		default:
			return deliver(buffer, room, item->kind, item->text, item->size);
		}
	}
	return nothing();
}

ssize_t recvfrom(int fd, void *buffer, size_t room, int flags,
		 __SOCKADDR_ARG from, socklen_t *from_size)
{
	static const struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
	static const struct nlmsgerr success;

	if (fd != audit_fd)
		return syscall(SYS_recvfrom, fd, buffer, room, flags, from.__sockaddr__, from_size);
	memcpy(from.__sockaddr__, &kernel, sizeof(kernel));
	*from_size = sizeof(kernel);
	if (ack_due) {
		ack_due = flags & MSG_PEEK;
		return deliver(buffer, room, NLMSG_ERROR, &success, sizeof(success));
	}
	if (idled)
		trace("idle");
	idled = false;
	naps = 0;
	failed_lookups = 0;
	return play(buffer, room);
}

/* How many times in a row auditd waits for its plugins without reading the socket. */
int nanosleep(const struct timespec *time, struct timespec *left)
{
	if (in_main_thread() && next < end && ++naps > most_naps)
		most_naps = naps;
	if (in_main_thread() && pace > 0) {
		plugin_may_take = pace;
		while (plugin_may_take)
			usleep(100);
	}
	return syscall(SYS_nanosleep, time, left);
}

ssize_t write(int fd, const void *data, size_t size)
{
	struct stat file;

	if (in_main_thread() && cut && size > cut && !fstat(fd, &file) && S_ISREG(file.st_mode)) {
		size = cut;
		cut = 0;
		if (over_quota) {
			errno = EDQUOT;
			return -1;
		}
	}
	/* Another thread writes only to the plugin, a record at a time. */
	while (!in_main_thread() && pace >= 0) {
		if (plugin_may_take) {
			plugin_may_take--;
			break;
		}
		usleep(1000);
	}
	return syscall(SYS_write, fd, data, size);
}

/* In an outage, how many times auditd asks for a user without reading the socket. */
struct passwd *getpwuid(uid_t uid)
{
	static struct passwd *(*real)(uid_t uid);

	if (!real)
		real = dlsym(RTLD_NEXT, "getpwuid");
	if (!outage)
		return real(uid);
	outage--;
	if (++failed_lookups > most_failed_lookups)
		most_failed_lookups = failed_lookups;
	errno = EIO;
	return NULL;
}

int fsync(int fd)
{
	trace("fsync");
	return syscall(SYS_fsync, fd);
}

void vsyslog(int priority, const char *format, va_list arguments)
{
	char text[512];

	vsnprintf(text, sizeof(text), format, arguments);
	trace(text);
}

void __vsyslog_chk(int priority, int flag, const char *format, va_list arguments)
{
	vsyslog(priority, format, arguments);
}

/* auditd draws a serial number when it has taken on a new configuration. */
int rand(void)
{
	configured = true;
	return 1;
}

pid_t getpid(void)
{
	return 4242;
}

time_t time(time_t *result)
{
	if (result)
		*result = NOW;
	return NOW;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone)
{
	*now = (struct timeval){ .tv_sec = NOW };
	return 0;
}

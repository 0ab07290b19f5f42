// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes calls of the kselftest again and again, each time between the plugin's
 * marks. For guests only.
 *
 * Usage: probe [-2] [-d KAUDITD_PID] TIMES {CALL FILE MISSING_FILE}...
 *
 * -2  A second process then does the same on a second CPU.
 * -d  Be the audit daemon too. After each call come two more windows: one in
 *     which its records are delivered, and the same with nothing to deliver.
 *
 * Two more calls use up their files, so the kselftest cannot loop over them:
 *
 * first       A stat of a new file beside FILE, each time another.
 * rmdirCOUNT  An rmdir that clears so many whiteouts. Two levels above FILE are
 *             an overlay's directories: merged, lower and upper.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/netlink.h>
#include <linux/random.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"
#include "marks.h"

/* Real-time priorities, so that records are delivered only when we step aside. */
enum { ASIDE = 1, DELIVERING, CALLING };

#define SETTLE_US	100000

static pid_t kauditd;

static void prioritize(pid_t pid, int priority)
{
	if (sched_setscheduler(pid, SCHED_FIFO, &(struct sched_param){ priority }))
		err(1, "error: sched_setscheduler");
}

static void pin(pid_t pid, int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(pid, sizeof(set), &set))
		err(1, "error: cannot run on CPU %d", cpu);
}

/* Until it is seeded, the kernel hashes its pool for each random number, as for a port. */
static void seed_the_kernel(void)
{
	int fd = open("/dev/urandom", O_WRONLY), bits = 512;

	if (fd < 0 || ioctl(fd, RNDADDTOENTCNT, &bits))
		err(1, "error: cannot seed the kernel's random numbers");
	close(fd);
}

static void deliver(void)
{
	prioritize(0, ASIDE);
	prioritize(0, CALLING);
}

static pid_t start_daemon(void)
{
	static char record[16 << 10];
	struct {
		struct nlmsghdr header;
		struct audit_status status;
	} request = { { sizeof(request), AUDIT_SET, NLM_F_REQUEST }, { AUDIT_STATUS_PID } };
	pid_t pid = fork();
	int fd;

	if (pid < 0)
		err(1, "error: fork");
	if (pid)
		return pid;
	prioritize(0, DELIVERING);
	fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);
	request.status.pid = getpid();
	if (send(fd, &request, sizeof(request), 0) < 0)
		err(1, "error: cannot become the audit daemon");
	while (recv(fd, record, sizeof(record), 0) >= 0)
		if (((struct nlmsghdr *)record)->nlmsg_type == NLMSG_ERROR)
			break;
	errx(1, "error: the kernel refused or dropped the audit daemon");
}

static void repeat(const struct call *call, int times)
{
	bool ok;
	int i;

	call_select(call);
	while (times--) {
		MARK(MARK_BEGIN);
		ok = call->loop(1);
		MARK(MARK_END);
		if (!ok)
			err(1, "error: unexpected result from %s", call->name);
		for (i = 0; kauditd && i < 2; i++) {
			MARK(MARK_BEGIN);
			deliver();
			MARK(MARK_END);
		}
		/* Let RCU free the child, or each call would find the slabs in another state. */
		if (call->spawns)
			usleep(SETTLE_US);
	}
}

/* A run with audit disabled comes first, and makes the files without looking at them. */
static void stat_new_files(const char *file, int times)
{
	static const char label[] = "system_u:object_r:file_t:s0";
	char name[PATH_MAX];
	struct stat st;
	long result;

	while (times--) {
		snprintf(name, sizeof(name), "%s%02d", file, times);
		if (mknod(name, S_IFREG | 0600, 0) ? errno != EEXIST :
		    setxattr(name, "security.selinux", label, sizeof(label), 0))
			err(1, "error: %s", name);
		MARK(MARK_BEGIN);
		result = syscall(SYS_newfstatat, AT_FDCWD, name, &st, 0);
		MARK(MARK_END);
		if (result)
			err(1, "error: %s", name);
	}
}

/* Deleting the files of a lower directory would leave the same whiteouts, more slowly. */
static void remove_whiteouts(char *file, int count)
{
	char lower[32], upper[32], merged[32], name[64];
	int result;

	sprintf(lower, "lower/%d", getpid());
	sprintf(upper, "upper/%d", getpid());
	sprintf(merged, "merged/%d", getpid());
	if (chdir(dirname(dirname(file))) || mkdir(lower, 0700) || mkdir(upper, 0700))
		err(1, "error: %s", file);
	while (count--) {
		sprintf(name, "%s/w%d", upper, count);
		if (mknod(name, S_IFCHR, 0))
			err(1, "error: %s", name);
	}
	MARK(MARK_BEGIN);
	result = rmdir(merged);
	MARK(MARK_END);
	if (result)
		err(1, "error: %s", merged);
	/* Let RCU free them all, or the next call that enables softirqs would. */
	usleep(20 * SETTLE_US);
}

static void run(int cpu, int times, char **words)
{
	/* What it takes to format a timestamp depends on its digits. */
	const struct timespec date = { 1700000000, 200000000 };
	pid_t daemon = 0;

	pin(0, cpu);
	prioritize(0, CALLING);
	if (kauditd) {
		pin(kauditd, cpu);
		prioritize(kauditd, DELIVERING);
		daemon = start_daemon();
		deliver();
	}
	for (; *words; words += 3) {
		const struct call *call = find_call(words[0]);
		int count;

		call_select(find_call("getpid"));
		if (!calls_prepare(words[1], words[2]))
			err(1, "error: %s", words[1]);
		clock_settime(CLOCK_REALTIME, &date);
		if (call)
			repeat(call, times);
		else if (!strcmp(words[0], "first"))
			stat_new_files(words[1], times);
		else if (sscanf(words[0], "rmdir%d", &count) == 1)
			remove_whiteouts(words[1], count);
		else
			errx(2, "error: no such call: %s", words[0]);
	}
	if (daemon && (kill(daemon, SIGKILL) || waitpid(daemon, NULL, 0) < 0))
		err(1, "error: cannot stop the audit daemon");
}

int main(int argc, char **argv)
{
	int option, go[2], status = 0;
	bool twice = false;
	pid_t second = -1;
	char byte;

	while ((option = getopt(argc, argv, "+2d:")) > 0) {
		twice |= option == '2';
		kauditd = option == 'd' ? atoi(optarg) : kauditd;
	}
	if (argc - optind < 4 || (argc - optind) % 3 != 1)
		errx(2, "usage: probe [-2] [-d PID] TIMES {CALL FILE MISSING_FILE}...");

	seed_the_kernel();
	/* Both exist throughout, so that the second is given none of the first's memory. */
	if (twice) {
		second = pipe(go) ?: fork();
		if (second < 0)
			err(1, "error: cannot start a second process");
		close(second ? go[0] : go[1]);
	}
	if (!second) {
		if (read(go[0], &byte, 1) == 1)
			run(1, atoi(argv[optind]), argv + optind + 1);
		return 0;
	}
	MARK(MARK_ARM);
	run(0, atoi(argv[optind]), argv + optind + 1);
	if (twice && (write(go[1], "", 1) != 1 || waitpid(second, &status, 0) < 0))
		err(1, "error: the second process is gone");
	return !!status;
}

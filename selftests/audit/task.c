// SPDX-License-Identifier: GPL-2.0
/*
 * The measured task. A task gets its audit context at fork, so this is a child
 * that is forked once audit is set up. It does one thing at a time, on order,
 * while the parent reads the log and stands by to clean up.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "host.h"
#include "options.h"
#include "report.h"
#include "rules.h"
#include "task.h"

#define LOGINUID_FILE	"/proc/self/loginuid"
/* How long the command of --exec has between SIGTERM and SIGKILL. */
#define STOP_TRIES	200
#define STOP_PAUSE_US	10000

struct request {
	enum order order;
	unsigned int call;
};

static struct task *task;
static pid_t child;
/* A socket, so that orders are not among the syscalls that are measured. */
static int channel;

static int pin(void)
{
	int cpu = options.cpu;
	cpu_set_t set;

	if (cpu < 0) {
		must_sys(sched_getaffinity(0, sizeof(set), &set), "read the CPU affinity");
		for (cpu = CPU_SETSIZE - 1; !CPU_ISSET(cpu, &set); cpu--)
			;
	}
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		die("cannot run on CPU %d: %s", cpu, strerror(errno));
	return cpu;
}

static unsigned int settle_loginuid(void)
{
	char text[16] = "";
	int fd;

	if (options.loginuid >= 0) {
		fd = must_sys(open(LOGINUID_FILE, O_WRONLY), "open " LOGINUID_FILE);
		must_sys(dprintf(fd, "%lld", options.loginuid), "set the login uid");
		close(fd);
	}
	fd = must_sys(open(LOGINUID_FILE, O_RDONLY), "open " LOGINUID_FILE);
	must_sys(read(fd, text, sizeof(text) - 1), "read the login uid");
	close(fd);
	return strtoul(text, NULL, 10);
}

static void obey(const struct request *request)
{
	switch (request->order) {
	case ORDER_PROBE:
		syscall(PROBE_SYSCALL, PROBE_ARGUMENT);
		break;
	case ORDER_ONCE:
		measure_once(options.calls[request->call]);
		break;
	case ORDER_MEASURE:
		measure(options.calls[request->call], &task->samples[request->call]);
		break;
	case ORDER_EXEC:
		setenv(NESTED_ENV, "1", 1);
		execvp(options.command[0], options.command);
		complain("cannot run %s: %s", options.command[0], strerror(errno));
		_exit(127);
	}
}

static __noreturn void serve(pid_t parent)
{
	struct request request;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(KSFT_FAIL);
	sigprocmask(SIG_SETMASK, &original_signals, NULL);
	task->loginuid = settle_loginuid();
	if (options.mode == MEASURE || options.cpu >= 0)
		task->cpu = pin();
	if (options.mode == MEASURE)
		measure_prepare();

	while (send(channel, "", 1, MSG_NOSIGNAL) > 0 &&
	       recv(channel, &request, sizeof(request), 0) > 0)
		obey(&request);
	_exit(KSFT_PASS);
}

static void stop(void)
{
	unsigned int try;

	if (child > 0 && options.mode == EXEC) {
		kill(child, SIGTERM);
		for (try = 0; try < STOP_TRIES && child; try++) {
			usleep(STOP_PAUSE_US);
			if (waitpid(child, NULL, WNOHANG))
				child = 0;
		}
	}
	if (child > 0) {
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	child = 0;
}

static __noreturn void child_gone(void)
{
	int status = 0;

	waitpid(child, &status, 0);
	child = 0;
	host_check_signals();
	if (WIFSIGNALED(status))
		die("the measured task was killed: %s", strsignal(WTERMSIG(status)));
	/* It has said why. */
	exit(KSFT_FAIL);
}

/* A rule that fires during a timed loop would flood the log, so that ends everything. */
static void wait_until_done(struct monitor *monitor)
{
	struct pollfd fds[] = {
		{ .fd = channel, .events = POLLIN },
		{ .fd = signal_fd, .events = POLLIN },
		{ .fd = monitor ? monitor->fd : -1, .events = POLLIN },
	};
	char done;

	do {
		must_sys(poll(fds, ARRAY_SIZE(fds), -1), "wait for the measured task");
		if (fds[1].revents)
			die("interrupted");
		if (monitor && fds[2].revents)
			monitor_read(monitor);
		if (monitor && monitor->records) {
			stop();
			die("a rule fired during the runs: %s", monitor->keys);
		}
	} while (!fds[0].revents);

	if (recv(channel, &done, 1, 0) <= 0)
		child_gone();
}

struct task *task_start(void)
{
	pid_t parent = getpid();
	int ends[2];

	task = mmap(NULL, sizeof(*task), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	must_sys(task == MAP_FAILED ? -1 : 0, "allocate the samples");
	must_sys(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "create a socket");
	signal(SIGCHLD, SIG_DFL);

	if (options.no_context)
		must(audit_add_rule(audit_fd, rules_no_context(parent, AUDIT_FILTER_PREPEND)),
		     "add the task rule");
	child = must_sys(fork(), "fork");
	channel = ends[!child];
	close(ends[!!child]);
	if (!child)
		serve(parent);
	atexit(stop);
	if (options.no_context)
		must(audit_delete_rule(audit_fd, rules_no_context(parent, 0)),
		     "delete the task rule");

	task->pid = child;
	wait_until_done(NULL);
	return task;
}

static void send_order(enum order order, unsigned int call)
{
	struct request request = { order, call };

	if (send(channel, &request, sizeof(request), MSG_NOSIGNAL) < 0)
		child_gone();
}

/* Returns once @monitor has seen all that the order caused. */
void task_run(enum order order, unsigned int call, struct monitor *monitor)
{
	send_order(order, call);
	wait_until_done(order == ORDER_MEASURE ? monitor : NULL);
	monitor_settle(monitor);
}

/* Returns the command's status as a shell would. */
int task_exec(void)
{
	struct pollfd fds[] = { { .events = POLLIN }, { .fd = signal_fd, .events = POLLIN } };
	struct signalfd_siginfo info;
	sigset_t set;
	int status;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	fds[0].fd = must_sys(signalfd(-1, &set, SFD_CLOEXEC), "watch for signals");

	send_order(ORDER_EXEC, 0);
	while (!must_sys(waitpid(child, &status, WNOHANG), "wait for the command")) {
		must_sys(poll(fds, ARRAY_SIZE(fds), -1), "wait for the command");
		host_check_signals();
		must_sys(read(fds[0].fd, &info, sizeof(info)), "wait for the command");
	}
	child = 0;
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

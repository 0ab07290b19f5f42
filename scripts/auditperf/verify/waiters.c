// SPDX-License-Identifier: GPL-2.0
/*
 * In a guest: let tasks queue up for a full backlog, let kauditd empty it, and
 * count those that are left asleep.
 *
 *	audit_waiters KAUDITD_PID ROUNDS LINEUP...
 *
 * A line-up has a letter for each task, in the order in which they block behind
 * the one that fills the backlog: e makes one event, and s sends a user message.
 * kauditd cannot run before they all wait, as this process outranks it on CPU 0.
 * The tasks run on the last CPU.
 */
#include "records.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MAX_TASKS	32
#define BACKLOG		64
#define WAIT_JIFFIES	(60 * 1000)
/* Tasks are left asleep if none runs or wakes in this many looks, each over a tick apart. */
#define LOOKS		5

enum priority { KAUDITD_HELD = 1, DIRECTOR, TASK, KAUDITD_FREE };

static int control, records;
static pid_t kauditd;
static bool *released;

static void place(pid_t pid, int cpu, enum priority priority)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	check(sched_setaffinity(pid, sizeof(cpus), &cpus), "moving to a CPU");
	check(sched_setscheduler(pid, SCHED_FIFO, &(struct sched_param){ priority }), "scheduling");
}

static char task_state(pid_t pid)
{
	char text[128];
	int fd;

	sprintf(text, "/proc/%d/stat", pid);
	fd = check(open(text, O_RDONLY), text);
	text[check(read(fd, text, sizeof(text) - 1), "reading a task's state")] = '\0';
	close(fd);
	return strrchr(text, ')')[2];
}

static void set_status(struct audit_status status)
{
	if (audit_set(control, status) < 0)
		die("the kernel refused a setting");
}

/* Returns once the new task waits for the backlog, or has ended. */
static pid_t start(char kind, int last_cpu)
{
	pid_t pid = check(fork(), "fork");

	if (pid) {
		while (!strchr("DZ", task_state(pid)))
			sched_yield();
		return pid;
	}
	place(0, last_cpu, TASK);
	if (kind == 's')
		_exit(audit_request(audit_open(), AUDIT_USER, "waiter", sizeof("waiter")) < 0);
	do
		fchmod(STDERR_FILENO, 0644);
	while (kind == 'f' && !__atomic_load_n(released, __ATOMIC_RELAXED));
	_exit(0);
}

static int count_asleep(const pid_t *tasks, int count)
{
	int asleep = 0, before;

	for (int looks = 0; looks < LOOKS; looks++) {
		usleep(20000);
		before = asleep;
		asleep = 0;
		for (int i = 0; i < count; i++) {
			char now = task_state(tasks[i]);

			asleep += now == 'D';
			if (now == 'R' || task_state(kauditd) != 'S')
				looks = 0;
		}
		if (asleep != before)
			looks = 0;
	}
	return asleep;
}

static int run_round(const char *lineup, int last_cpu)
{
	struct message message;
	pid_t tasks[MAX_TASKS];
	int count = 0, asleep;

	if (strlen(lineup) >= MAX_TASKS)
		die("too many tasks in '%s'", lineup);
	*released = false;
	place(kauditd, 0, KAUDITD_HELD);
	tasks[count++] = start('f', last_cpu);
	while (*lineup)
		tasks[count++] = start(*lineup++, last_cpu);
	*released = true;
	place(kauditd, 0, KAUDITD_FREE);
	asleep = count_asleep(tasks, count);

	/* Each request leaves a record, and each pass of kauditd wakes a task. */
	while (waitpid(-1, NULL, WNOHANG) >= 0) {
		set_status((struct audit_status){ AUDIT_STATUS_RATE_LIMIT });
		usleep(1000);
	}
	while (recv(records, &message, sizeof(message), MSG_DONTWAIT) > 0)
		;
	return asleep;
}

int main(int argc, char **argv)
{
	char rule[] = "-a always,exit -F arch=b64 -S fchmod";
	int last_cpu = sysconf(_SC_NPROCESSORS_ONLN) - 1;
	struct message message;

	if (argc < 4)
		die("usage: audit_waiters KAUDITD_PID ROUNDS LINEUP...");
	kauditd = atoi(argv[1]);
	released = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	control = audit_open();
	records = audit_become_daemon();
	rule_parse(rule, &message);
	if (released == MAP_FAILED || audit_send(control, &message))
		die("cannot set up");
	set_status((struct audit_status){
		AUDIT_STATUS_BACKLOG_LIMIT | AUDIT_STATUS_BACKLOG_WAIT_TIME | AUDIT_STATUS_FAILURE,
		.backlog_limit = BACKLOG,
		.backlog_wait_time = WAIT_JIFFIES,
		.failure = AUDIT_FAIL_SILENT,
	});
	place(0, 0, DIRECTOR);
	for (int i = 3; i < argc; i++) {
		int stalls = 0;

		for (int round = atoi(argv[2]); round; round--)
			stalls += run_round(argv[i], last_cpu) > 0;
		printf("%s %d\n", argv[i], stalls);
		fflush(stdout);
	}
	return 0;
}

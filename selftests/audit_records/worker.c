// SPDX-License-Identifier: GPL-2.0
/*
 * The worker makes a script's calls, since the daemon's own are not audited.
 * It can start peers, which take calls in the same way.
 *
 * They share the daemon's memory and CPU, at a higher real-time priority. So
 * the daemon runs only while they are all blocked, and the order of records
 * never depends on timing. They must not use libc: they have no errno of their
 * own, and libc leaves unused registers unset.
 */
#include "records.h"

#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/fanotify.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <linux/capability.h>
#include <linux/elf.h>
#include <linux/securebits.h>

#define STACK_BYTES	65536
/* Nothing tells the daemon that a thread has ended, so it looks this often. */
#define PATIENCE_MS	5

pid_t worker_pid;

static struct task {
	pid_t pid;		/* 0 unless it is alive */
	int go[2], done[2];
	struct call *calls;
	int count;
	bool blocking, stopping, stalled;
	struct call stalled_call;
	char stack[STACK_BYTES];
} tasks[TASKS];

static struct task * const worker = &tasks[WORKER];
static struct task *new_peer;
static struct call *child_call;
static int guard = -1;

static char byte;
static struct iovec vector = { &byte, 1 };

static void peer_main(void);

/* A peer that is a process is the daemon's child, so that the daemon sees it end. */
static long start_peer(enum task_id id)
{
	static const __u64 flags[] = {
		[THREAD] = CLONE_FS | CLONE_SIGHAND | CLONE_THREAD,
		[SHARER] = CLONE_FS | CLONE_PARENT,
		[OTHER] = CLONE_PARENT,
	};
	pid_t pid;

	new_peer = &tasks[id];
	if (new_peer->pid)
		return -EEXIST;
	new_peer->stopping = false;
	pid = spawn(CHILD_PID + id, CLONE_VM | CLONE_FILES | flags[id], new_peer->stack,
		    STACK_BYTES, peer_main);
	if (pid > 0)
		new_peer->pid = pid;
	return pid;
}

static long make_call(const struct call *call)
{
	if (call->route == NEW_PEER)
		return start_peer(call->nr);
	if (call->route != DIRECT)
		return uring_call(call);
	return (call->b32 ? b32_call : raw_syscall)(call->nr, call->args);
}

static void child_main(void)
{
	if (child_call->traced) {
		RAW(ptrace, PTRACE_TRACEME);
		RAW(kill, RAW(gettid, 0), SIGSTOP);
		/* The tracer turns this into the script's call. */
		child_call->result = raw_syscall(__NR_getpid, child_call->args);
	} else {
		child_call->result = make_call(child_call);
	}
	RAW(exit_group, 0);
}

static void replace_call(pid_t pid, long nr)
{
#ifdef __x86_64__
	RAW(ptrace, PTRACE_POKEUSER, pid, offsetof(struct user_regs_struct, orig_rax), nr);
#else
	static int number;
	static struct iovec regset = { &number, sizeof(number) };

	number = nr;
	RAW(ptrace, PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, (long)&regset);
#endif
}

static void call_in_child(struct call *call)
{
	static char stack[STACK_BYTES];
	static int status;
	pid_t pid;

	child_call = call;
	call->result = 0;
	pid = spawn(CHILD_PID, CLONE_VM, stack, sizeof(stack), child_main);
	if (pid < 0) {
		call->result = pid;
		return;
	}
	if (call->traced) {
		RAW(wait4, pid);
		RAW(ptrace, PTRACE_SYSCALL, pid);
		RAW(wait4, pid);
		replace_call(pid, call->nr);
		RAW(ptrace, PTRACE_DETACH, pid);
	}
	RAW(wait4, pid, (long)&status);
	if (call->b32 && B32_NEEDS_CHILD)
		call->result = (signed char)WEXITSTATUS(status);
}

/* File modes apply even to uid 0, and no change of uid takes the other capabilities. */
static void set_capabilities(void)
{
	static struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	static struct __user_cap_data_struct data[2];

	RAW(prctl, PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP);
	RAW(capget, (long)&header, (long)data);
	data[0].effective &= ~(1 << CAP_DAC_OVERRIDE | 1 << CAP_DAC_READ_SEARCH);
	RAW(capset, (long)&header, (long)data);
}

static void take_calls(struct task *task)
{
	for (;;) {
		if (task->blocking)
			RAW(read, task->go[0], (long)&byte, 1);
		else
			RAW(readv, task->go[0], (long)&vector, 1);
		if (task->stopping && task == &tasks[THREAD])
			RAW(exit, 0);
		if (task->stopping)
			RAW(exit_group, 0);
		for (struct call *call = task->calls; call < task->calls + task->count; call++) {
			if (call->forked)
				call_in_child(call);
			else
				call->result = make_call(call);
		}
		RAW(writev, task->done[1], (long)&vector, 1);
	}
}

static void worker_main(void)
{
	set_capabilities();
	RAW(writev, worker->done[1], (long)&vector, 1);
	take_calls(worker);
}

static void peer_main(void)
{
	take_calls(new_peer);
}

/* The handoff uses readv and writev, which leaves read and write to scripts. */
bool is_handoff(const char *record)
{
	const char *fields = strstr(record, " arch=");
	unsigned int arch, nr;

	return fields && sscanf(fields, " arch=%x syscall=%u ", &arch, &nr) == 2 &&
	       arch == ARCH_B64 && (nr == __NR_readv || nr == __NR_writev);
}

static void open_pipe(int ends[2])
{
	check(pipe(ends), "pipe");
	ends[0] = private_fd(ends[0], "pipe");
	ends[1] = private_fd(ends[1], "pipe");
}

void worker_setup(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	check(sched_setaffinity(0, sizeof(cpus), &cpus), "pinning to a CPU");
	set_priority(0, 1);
	b32_setup();
	for (struct task *task = tasks; task < tasks + TASKS; task++) {
		open_pipe(task->go);
		open_pipe(task->done);
		check(fcntl(task->done[0], F_SETFL, O_NONBLOCK), "pipe");
	}
}

/* Allow each open of path through fanotify, and ask for a record of it. */
void worker_guard(const char *path)
{
	if (guard < 0)
		guard = private_fd(fanotify_init(FAN_CLASS_CONTENT | FAN_ENABLE_AUDIT, O_RDONLY),
				   "fanotify");
	check(fanotify_mark(guard, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, path), path);
}

static void answer_guard(void)
{
	struct fanotify_response response = { .response = FAN_ALLOW | FAN_AUDIT };
	struct fanotify_event_metadata event;

	check(read(guard, &event, sizeof(event)), "fanotify event");
	response.fd = event.fd;
	check(write(guard, &response, sizeof(response)), "fanotify response");
	close(event.fd);
}

static bool has_ended(const struct task *task)
{
	if (task == &tasks[THREAD])
		return sched_getscheduler(task->pid) < 0;
	return check(waitpid(task->pid, NULL, WNOHANG), "waiting for a task");
}

/* Answer fanotify and FUSE until the task has made its calls, or ended. */
static void await(struct task *task)
{
	struct pollfd fds[] = { { guard, POLLIN }, { fuse_fd, POLLIN }, { task->done[0], POLLIN } };
	char done;

	while (read(task->done[0], &done, 1) != 1) {
		if (has_ended(task)) {
			if (task == worker && !task->stopping)
				die("the worker died");
			task->pid = 0;
			return;
		}
		/* An unmount closes it. */
		fds[1].fd = fuse_fd;
		poll(fds, ARRAY_SIZE(fds), PATIENCE_MS);
		if (fds[0].revents)
			answer_guard();
		if (fds[1].revents)
			fuse_serve(false);
	}
}

/* A task has stalled by the time that the daemon runs, but io_uring's threads may lag. */
static void await_stall(struct task *task)
{
	struct pollfd fds[] = { { fuse_fd, POLLIN }, { task->done[0], POLLIN } };
	enum route route = task->stalled_call.route;
	bool lags = route == URING_ASYNC || route == URING_SQPOLL;

	while (!fuse_serve(true) && lags && fuse_fd >= 0 && !fds[1].revents)
		poll(fds, ARRAY_SIZE(fds), -1);
}

static void hand_over(struct task *task)
{
	check(write(task->go[1], "", 1), "waking a task");
}

void worker_start(void)
{
	worker->stopping = false;
	worker->blocking = false;
	worker_pid = spawn(WORKER_PID, CLONE_VM, worker->stack, STACK_BYTES, worker_main);
	if (worker_pid < 0)
		die("clone3: %s", strerror(-worker_pid));
	worker->pid = worker_pid;
	set_priority(worker_pid, 2);
	await(worker);
}

static void run_batch(struct task *task, struct call *batch, int count, bool block)
{
	/* This remains the result of a call that is not made, or does not return. */
	for (int i = 0; i < count; i++)
		batch[i].result = task->stalled ? -EBUSY : -ESRCH;
	if (!task->pid || task->stalled)
		return;
	task->calls = batch;
	task->count = count;
	task->blocking = block;
	if (count && batch->stalls) {
		task->stalled = true;
		task->stalled_call = *batch;
		task->calls = &task->stalled_call;
		batch->result = -EINPROGRESS;
		hand_over(task);
		await_stall(task);
	} else {
		hand_over(task);
		await(task);
	}
}

static bool is_plain(const struct call *call)
{
	return call->task == WORKER && !call->stalls && call->route != NEW_PEER;
}

/* With block, the worker then waits in a read() that expectations can see. */
void worker_run(struct call *calls, int count, bool block)
{
	for (int first = 0, end; first < count; first = end) {
		end = first + 1;
		while (end < count && is_plain(&calls[first]) && is_plain(&calls[end]))
			end++;
		run_batch(&tasks[calls[first].task], calls + first, end - first, false);
	}
	if (block)
		run_batch(worker, NULL, 0, true);
}

bool worker_any_stalled(void)
{
	for (struct task *task = tasks; task < tasks + TASKS; task++)
		if (task->stalled)
			return true;
	return false;
}

/* Let every stalled call finish. */
void worker_wake(void)
{
	if (!worker_any_stalled())
		return;
	close(check(open(GATE, O_RDWR), GATE));
	fuse_release();
	for (struct task *task = tasks; task < tasks + TASKS; task++) {
		if (!task->stalled)
			continue;
		await(task);
		task->stalled = false;
		log_note("result", task->stalled_call.line, task->stalled_call.result);
	}
}

void worker_stop(void)
{
	worker_wake();
	for (int id = TASKS - 1; id >= WORKER; id--) {
		if (!tasks[id].pid)
			continue;
		tasks[id].stopping = true;
		hand_over(&tasks[id]);
		await(&tasks[id]);
	}
	uring_forget();
	if (guard >= 0)
		close(guard);
	guard = -1;
}

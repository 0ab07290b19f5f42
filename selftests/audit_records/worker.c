// SPDX-License-Identifier: GPL-2.0
/*
 * The worker makes a script's calls, since the daemon's own are not audited.
 *
 * It shares the daemon's memory and CPU, at a higher real-time priority. So
 * the daemon changes rules only while the worker is blocked in its handoff,
 * and the order of records never depends on timing. The worker must not use
 * libc: it has no errno of its own, and libc leaves unused registers unset.
 */
#include "records.h"

#include <poll.h>
#include <signal.h>
#include <sys/fanotify.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/reg.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <linux/securebits.h>

#define STACK_BYTES	65536
/* A test kernel may have this, which does the work of clone3()'s set_tid. */
#define NEXT_PID	"/sys/kernel/debug/audit_next_pid"

pid_t worker_pid;

static int go[2], done[2], guard = -1, next_pid = -1;
static struct call *calls, *child_call;
static int call_count;
static bool blocking;
static sig_atomic_t stopping;

long raw_syscall(long nr, const long args[6])
{
	register long r10 asm("r10") = args[3];
	register long r8 asm("r8") = args[4];
	register long r9 asm("r9") = args[5];

	asm volatile("syscall"
		     : "+a"(nr)
		     : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
	return nr;
}

static long raw_syscall32(long nr, const long args[6])
{
	asm volatile("int $0x80"
		     : "+a"(nr)
		     : "b"(args[0]), "c"(args[1]), "d"(args[2]), "S"(args[3]), "D"(args[4])
		     : "r8", "r9", "r10", "r11", "memory");
	return (int)nr;
}

static pid_t clone_into(pid_t pid, __u64 flags, void *stack, size_t size, void (*run)(void))
{
	static struct clone_args args;
	static pid_t wanted;
	long result;

	wanted = pid;
	args = (struct clone_args){
		.flags = flags,
		.exit_signal = SIGCHLD,
		.stack = (uintptr_t)stack,
		.stack_size = size,
		.set_tid = pid ? (uintptr_t)&wanted : 0,
		.set_tid_size = !!pid,
	};
	asm volatile("xor %%r10d, %%r10d\n\t"
		     "syscall\n\t"
		     "test %%eax, %%eax\n\t"
		     "jnz 1f\n\t"
		     "and $-16, %%rsp\n\t"
		     "call *%%rbx\n"
		     "1:"
		     : "=a"(result)
		     : "0"(__NR_clone3), "D"(&args), "S"(CLONE_ARGS_SIZE_VER1), "d"(0), "b"(run)
		     : "rcx", "r10", "r11", "memory");
	return result;
}

/* Start a process in run(), with the given pid if that can be had. */
pid_t spawn(pid_t pid, __u64 flags, void *stack, size_t size, void (*run)(void))
{
	static pid_t next;
	pid_t result;

	if (next_pid < 0) {
		result = clone_into(pid, flags, stack, size, run);
		return result < 0 ? clone_into(0, flags, stack, size, run) : result;
	}
	next = pid;
	RAW(write, next_pid, (long)&next, sizeof(next));
	result = clone_into(0, flags, stack, size, run);
	/* Keep the kernel's threads off the fixed pids that follow. */
	next = 1;
	RAW(write, next_pid, (long)&next, sizeof(next));
	return result;
}

static long make_call(const struct call *call)
{
	if (call->route != DIRECT)
		return uring_call(call);
	return (call->b32 ? raw_syscall32 : raw_syscall)(call->nr, call->args);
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

static void call_in_child(struct call *call)
{
	static char stack[STACK_BYTES];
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
		RAW(ptrace, PTRACE_POKEUSER, pid, ORIG_RAX * sizeof(long), call->nr);
		RAW(ptrace, PTRACE_DETACH, pid);
	}
	RAW(wait4, pid);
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

static void worker_main(void)
{
	static char byte;
	static struct iovec vector = { &byte, 1 };

	set_capabilities();
	for (;;) {
		byte = 0;
		RAW(writev, done[1], (long)&vector, 1);
		if (blocking)
			RAW(read, go[0], (long)&byte, 1);
		else
			RAW(readv, go[0], (long)&vector, 1);
		if (stopping)
			RAW(exit_group, 0);
		for (int i = 0; i < call_count; i++) {
			if (calls[i].forked)
				call_in_child(&calls[i]);
			else
				calls[i].result = make_call(&calls[i]);
		}
	}
}

/* The handoff uses readv and writev, which leaves read and write to scripts. */
bool is_handoff(const char *record)
{
	return strstr(record, " arch=c000003e syscall=19 ") ||
	       strstr(record, " arch=c000003e syscall=20 ");
}

static void worker_died(int signal)
{
	if (!stopping)
		RAW(write, done[1], (long)"x", 1);
}

static void set_priority(pid_t pid, int priority)
{
	check(sched_setscheduler(pid, SCHED_FIFO, &(struct sched_param){ priority }),
	      "real-time priority");
}

/* Before Linux 5.5, clone3() finds the arguments too long rather than the pid invalid. */
void spawn_setup(void)
{
	pid_t invalid = -1;
	struct clone_args args = { .set_tid = (uintptr_t)&invalid, .set_tid_size = 1 };

	if (RAW(clone3, (long)&args, CLONE_ARGS_SIZE_VER1) != -E2BIG || access(NEXT_PID, W_OK))
		return;
	next_pid = private_fd(open(NEXT_PID, O_WRONLY), NEXT_PID);
	/* Nothing else may fork in the middle of spawn(). */
	set_priority(0, 1);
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
	open_pipe(go);
	open_pipe(done);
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

static void await_worker(void)
{
	struct pollfd fds[] = { { done[0], POLLIN }, { guard, POLLIN } };
	char byte;

	while (guard >= 0 && poll(fds, 2, -1) > 0 && !fds[0].revents)
		answer_guard();
	check(read(done[0], &byte, 1), "waiting for the worker");
	if (byte)
		die("the worker died");
}

void worker_start(void)
{
	static char stack[STACK_BYTES];

	stopping = false;
	blocking = false;
	/* The worker must not inherit the handler. */
	signal(SIGCHLD, SIG_DFL);
	worker_pid = spawn(WORKER_PID, CLONE_VM, stack, sizeof(stack), worker_main);
	signal(SIGCHLD, worker_died);
	if (worker_pid < 0)
		die("clone3: %s", strerror(-worker_pid));
	set_priority(worker_pid, 2);
	await_worker();
}

/* With block, the worker then waits in a read() that expectations can see. */
void worker_run(struct call *batch, int count, bool block)
{
	calls = batch;
	call_count = count;
	blocking = block;
	check(write(go[1], "", 1), "waking the worker");
	await_worker();
}

void worker_stop(void)
{
	stopping = true;
	check(write(go[1], "", 1), "waking the worker");
	check(waitpid(worker_pid, NULL, 0), "waiting for the worker");
	uring_forget();
	if (guard >= 0)
		close(guard);
	guard = -1;
}

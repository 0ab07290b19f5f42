// SPDX-License-Identifier: GPL-2.0
/* Starts tasks with fixed pids. The worker calls this too, so it avoids libc. */
#include "records.h"

#include <signal.h>
#include <linux/sched.h>

/* A test kernel may have this, which does the work of clone3()'s set_tid. */
#define NEXT_PID	"/sys/kernel/debug/audit_next_pid"

static int next_pid = -1;

static pid_t clone_into(pid_t pid, __u64 flags, void *stack, size_t size, void (*run)(void))
{
	static struct clone_args args;
	static pid_t wanted;

	wanted = pid;
	args = (struct clone_args){
		.flags = flags,
		.exit_signal = flags & (CLONE_THREAD | CLONE_PARENT) ? 0 : SIGCHLD,
		.stack = (uintptr_t)stack,
		.stack_size = size,
		.set_tid = pid ? (uintptr_t)&wanted : 0,
		.set_tid_size = !!pid,
	};
	return raw_clone3(&args, CLONE_ARGS_SIZE_VER1, run);
}

/* Start a task in run(), with the given pid if that can be had. */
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

void set_priority(pid_t pid, int priority)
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

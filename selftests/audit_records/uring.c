// SPDX-License-Identifier: GPL-2.0
/* Makes one call through io_uring and waits for it. This runs in the worker. */
#include "records.h"

#include <poll.h>
#include <sys/mman.h>
#include <linux/io_uring.h>

#define MAP_BYTES	4096
#define ENTRIES		2
#define FIRST_RING_FD	200
#define OP_UNLINKAT	36
#define OP_FSETXATTR	41

static struct ring {
	struct io_uring_params params;
	char *queues;
	struct io_uring_sqe *sqes;
	int fd;
} rings[2];

static long trigger;

static long map(struct ring *ring, long offset)
{
	return RAW(mmap, 0, MAP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, offset);
}

static long move_away(long fd)
{
	long moved = RAW(fcntl, fd, F_DUPFD_CLOEXEC, FIRST_RING_FD);

	RAW(close, fd);
	return moved;
}

/* This came in Linux 5.6, as did the first of the operations that scripts use. */
static bool has_operations(const struct io_uring_params *params)
{
	return params->features & IORING_FEAT_RW_CUR_POS;
}

bool uring_works(void)
{
	struct io_uring_params params = { };

	RAW(close, RAW(io_uring_setup, ENTRIES, (long)&params));
	return has_operations(&params);
}

static long set_up(struct ring *ring, bool sqpoll)
{
	long fd, queues, sqes;

	ring->params.flags = sqpoll ? IORING_SETUP_SQPOLL : 0;
	ring->params.sq_thread_idle = sqpoll;
	fd = RAW(io_uring_setup, ENTRIES, (long)&ring->params);
	if (fd < 0)
		return fd;
	if (!has_operations(&ring->params)) {
		RAW(close, fd);
		return -EOPNOTSUPP;
	}
	ring->fd = move_away(fd);
	queues = map(ring, IORING_OFF_SQ_RING);
	sqes = map(ring, IORING_OFF_SQES);
	if (queues < 0 || sqes < 0)
		return -ENOMEM;
	ring->queues = (char *)queues;
	ring->sqes = (struct io_uring_sqe *)sqes;
	return 0;
}

static unsigned int *word(struct ring *ring, unsigned int offset)
{
	return (unsigned int *)(ring->queues + offset);
}

static void push(struct ring *ring, const struct io_uring_sqe *sqe)
{
	unsigned int *tail = word(ring, ring->params.sq_off.tail);
	unsigned int slot = *tail % ENTRIES;

	ring->sqes[slot] = *sqe;
	word(ring, ring->params.sq_off.array)[slot] = slot;
	__atomic_fetch_add(tail, 1, __ATOMIC_RELEASE);
}

static long pop(struct ring *ring)
{
	struct io_uring_cqe *cqes = (void *)word(ring, ring->params.cq_off.cqes);
	unsigned int *head = word(ring, ring->params.cq_off.head);
	long result = cqes[*head % ring->params.cq_entries].res;

	__atomic_fetch_add(head, 1, __ATOMIC_RELEASE);
	return result;
}

/* The arguments are those of the syscall with the same name. */
static void prepare(struct io_uring_sqe *sqe, const struct call *call)
{
	const long *args = call->args;

	*sqe = (struct io_uring_sqe){
		.opcode = call->nr,
		.flags = call->route == URING_ASYNC ? IOSQE_ASYNC : 0,
		.fd = args[0],
		.addr = args[1],
	};
	switch (call->nr) {
	case IORING_OP_OPENAT:
	case OP_UNLINKAT:
		sqe->open_flags = args[2];
		sqe->len = args[3];
		break;
	case IORING_OP_OPENAT2:
	case OP_FSETXATTR:
		sqe->off = args[2];
		sqe->len = args[3];
		break;
	case IORING_OP_CONNECT:
		sqe->off = args[2];
		break;
	default:
		sqe->len = args[2];
		sqe->off = args[3];
	}
}

static void pull_trigger(void)
{
	static const __u64 one = 1;

	RAW(write, trigger, (long)&one, sizeof(one));
	RAW(exit_group, 0);
}

/*
 * Submit the operation behind a poll, and let a child end the poll during a
 * second io_uring_enter(). The operation then runs in a call that did not
 * collect its name.
 */
static long call_linked(struct ring *ring, const struct io_uring_sqe *sqe)
{
	struct io_uring_sqe wait = {
		.opcode = IORING_OP_POLL_ADD,
		.flags = IOSQE_IO_LINK,
		.poll_events = POLLIN,
	};
	static char stack[4096];
	pid_t child;

	trigger = move_away(RAW(eventfd2, 0));
	wait.fd = trigger;
	push(ring, &wait);
	push(ring, sqe);
	RAW(io_uring_enter, ring->fd, 2);
	child = spawn(CHILD_PID, CLONE_VM, stack, sizeof(stack), pull_trigger);
	if (child < 0)
		return child;
	RAW(io_uring_enter, ring->fd, 0, 2, IORING_ENTER_GETEVENTS);
	RAW(wait4, child);
	RAW(close, trigger);
	pop(ring);
	return pop(ring);
}

long uring_call(const struct call *call)
{
	bool sqpoll = call->route == URING_SQPOLL;
	struct ring *ring = &rings[sqpoll];
	long result = ring->queues ? 0 : set_up(ring, sqpoll);
	struct io_uring_sqe sqe;

	if (result)
		return result;
	prepare(&sqe, call);
	if (call->route == URING_LINKED)
		return call_linked(ring, &sqe);
	push(ring, &sqe);
	result = RAW(io_uring_enter, ring->fd, 1, 1,
		     IORING_ENTER_GETEVENTS | (sqpoll ? IORING_ENTER_SQ_WAKEUP : 0));
	return result < 0 ? result : pop(ring);
}

/* The mappings outlive the worker, because the daemon shares its memory. */
void uring_forget(void)
{
	for (struct ring *ring = rings; ring < rings + ARRAY_SIZE(rings); ring++) {
		if (ring->queues) {
			munmap(ring->queues, MAP_BYTES);
			munmap(ring->sqes, MAP_BYTES);
		}
	}
	memset(rings, 0, sizeof(rings));
}

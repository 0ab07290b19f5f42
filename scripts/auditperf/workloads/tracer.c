// SPDX-License-Identifier: GPL-2.0-only
/*
 * tracer OBJECT: attaches tracer.bpf.c, and goes on in the background, printing
 * a line for each event until it is killed.
 */

#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include "tracer.h"

static int print(void *unused, void *data, size_t size)
{
	const struct event *event = data;

	printf("time=%llu pid=%llu uid=%u comm=%.16s a0=%llx a1=%llx\n", event->time,
	       event->pid_tgid >> 32, (__u32)event->uid_gid, event->comm, event->args[0],
	       event->args[1]);
	return 0;
}

int main(int argc, char **argv)
{
	struct bpf_object *object;
	struct ring_buffer *ring;

	if (argc != 2)
		errx(2, "usage: tracer OBJECT");
	object = bpf_object__open(argv[1]);
	if (!object || bpf_object__load(object) ||
	    !bpf_program__attach(bpf_object__next_program(object, NULL)))
		err(1, "cannot attach %s", argv[1]);
	ring = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "events"), print, NULL,
				NULL);
	if (!ring || daemon(1, 1))
		err(1, "cannot start");
	while (ring_buffer__poll(ring, -1) >= 0)
		fflush(stdout);
	err(1, "cannot read events");
}

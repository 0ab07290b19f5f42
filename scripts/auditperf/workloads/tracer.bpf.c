// SPDX-License-Identifier: GPL-2.0-only
/* Sends the arguments of each fchmod(), and who made it, to tracer.c. */

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "tracer.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} events SEC(".maps");

/* The tracepoint's record: a header, the syscall's number, and its arguments. */
struct entry {
	__u64 header, nr, args[2];
};

SEC("tracepoint/syscalls/sys_enter_fchmod")
int on_fchmod(struct entry *entry)
{
	struct event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

	if (!event)
		return 0;
	event->time = bpf_ktime_get_ns();
	event->pid_tgid = bpf_get_current_pid_tgid();
	event->uid_gid = bpf_get_current_uid_gid();
	event->args[0] = entry->args[0];
	event->args[1] = entry->args[1];
	bpf_get_current_comm(event->comm, sizeof(event->comm));
	bpf_ringbuf_submit(event, 0);
	return 0;
}

char _license[] SEC("license") = "GPL";

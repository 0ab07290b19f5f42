/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef TRACER_H
#define TRACER_H

#include <linux/types.h>

struct event {
	__u64 time, pid_tgid, uid_gid, args[2];
	char comm[16];
};

#endif

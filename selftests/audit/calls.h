/* SPDX-License-Identifier: GPL-2.0 */
#ifndef CALLS_H
#define CALLS_H

#include <stdbool.h>

#define MAX_CALLS	16
#define MAX_NRS		5

struct call {
	const char *name;
	/* Makes the call @count times, and tells whether the last one went as it should. */
	bool (*loop)(unsigned int count);
	/* The syscalls that this takes. The first is the one that matters. */
	unsigned int nr_count;
	int nrs[MAX_NRS];
	bool spawns;
	bool unprivileged;
};

const struct call *find_call(const char *name);
const char *call_names(void);

bool calls_prepare(const char *file, const char *missing);
void call_select(const struct call *call);

#endif

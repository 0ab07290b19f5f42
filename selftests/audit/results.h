/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RESULTS_H
#define RESULTS_H

#include <stdbool.h>

#include "task.h"

/* The rules as the kernel lists them. */
struct census {
	unsigned int total;
	unsigned int exit;
	unsigned int covering[MAX_CALLS];
};

struct load_cost {
	unsigned long long load_ns;
	unsigned long long delete_ns;
	long slab_kb;
	long vmalloc_kb;
	bool enabled;
};

bool cpu_is_emulated(void);
void results_open(void);
void results_note(unsigned int call, const struct task *task);
void results_save(const struct task *task, const struct census *census, bool proven);
void results_save_load(const struct load_cost *cost, const struct census *census);

#endif

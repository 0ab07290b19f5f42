/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TASK_H
#define TASK_H

#include <stdbool.h>
#include <sys/types.h>

#include "measure.h"
#include "monitor.h"

enum order { ORDER_PROBE, ORDER_ONCE, ORDER_MEASURE, ORDER_EXEC };

/* Memory that the measured task shares with its parent. */
struct task {
	pid_t pid;
	int cpu;
	unsigned int loginuid;
	struct samples samples[MAX_CALLS];
};

struct task *task_start(void);
void task_run(enum order order, unsigned int call, struct monitor *monitor);
int task_exec(void);

#endif

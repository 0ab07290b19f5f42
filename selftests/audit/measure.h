/* SPDX-License-Identifier: GPL-2.0 */
#ifndef MEASURE_H
#define MEASURE_H

#include "calls.h"

#define MAX_RUNS	1000
#define MODULE_RUN	"/sys/kernel/debug/audit_benchmark/run"

/* For each run, its whole time and the part of that which is the clock's own. */
struct samples {
	unsigned long long ns[MAX_RUNS];
	unsigned long long clock_ns[MAX_RUNS];
};

unsigned long long now_ns(void);

void measure_prepare(void);
void measure_once(const struct call *call);
void measure(const struct call *call, struct samples *samples);

#endif

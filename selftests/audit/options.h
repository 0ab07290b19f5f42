/* SPDX-License-Identifier: GPL-2.0 */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <stdbool.h>

#include "measure.h"

enum mode { MEASURE, EXEC, TIME_LOAD, PRINT_RULES, CLEANUP };

struct options {
	enum mode mode;
	const struct call *calls[MAX_CALLS];
	unsigned int call_count;
	unsigned int iterations;
	unsigned int runs;
	unsigned int rules;
	bool live;
	bool no_context;
	bool module;
	unsigned int working_set_kb;
	long long loginuid;	/* -1: inherit */
	int cpu;		/* -1: the last one allowed */
	int turns;		/* -1: do not wait */
	const char *directory;
	const char *file;	/* NULL: make one under the directory */
	const char *json;
	const char *perf_control;
	const char *perf_ack;
	char **command;
};

extern struct options options;

void options_parse(int argc, char **argv);

#endif

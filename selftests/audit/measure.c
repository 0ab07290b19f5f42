// SPDX-License-Identifier: GPL-2.0
/* The timed loops. All of this runs in the measured task. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host.h"
#include "measure.h"
#include "options.h"
#include "report.h"

#define CLOCK_TRIES		8
#define RUNS_IN_A_TURN		3
#define PERF_TIMEOUT_MS		30000
#define MODULE_PARAMETERS	"/sys/module/audit_benchmark/parameters/"

static int perf_control_fd, perf_ack_fd;

unsigned long long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void tell_perf(const char *command)
{
	struct pollfd ack = { .fd = perf_ack_fd, .events = POLLIN };
	char reply[sizeof("ack\n")];

	if (!options.perf_control)
		return;
	must_sys(write(perf_control_fd, command, strlen(command)), "write to perf");
	if (poll(&ack, 1, PERF_TIMEOUT_MS) <= 0 || read(ack.fd, reply, sizeof(reply)) <= 0)
		die("perf does not answer on %s", options.perf_ack);
}

static void run_loop(const struct call *call, unsigned int count)
{
	if (!call->loop(count))
		die("%s did not give the expected result: %s", call->name, strerror(errno));
}

/* The shortest of several empty intervals, as an interrupt can fall into any one. */
static unsigned long long clock_cost(void)
{
	unsigned long long best = -1ULL, start, ns;
	unsigned int try;

	for (try = 0; try < CLOCK_TRIES; try++) {
		start = now_ns();
		ns = now_ns() - start;
		best = ns < best ? ns : best;
	}
	return best;
}

static void time_syscall(const struct call *call, struct samples *samples, unsigned int first,
			 unsigned int end)
{
	unsigned long long clock_ns = clock_cost(), start;
	unsigned int run;

	run_loop(call, options.iterations);

	tell_perf("enable\n");
	for (run = first; run < end; run++) {
		start = now_ns();
		run_loop(call, options.iterations);
		samples->ns[run] = now_ns() - start;
		samples->clock_ns[run] = clock_ns;
	}
	tell_perf("disable\n");
}

static void set_parameter(const char *path, unsigned int value)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0 || dprintf(fd, "%u\n", value) < 0)
		die("cannot write %s: %s", path, strerror(errno));
	close(fd);
}

static void time_module(const struct call *call, struct samples *samples, unsigned int first,
			unsigned int end)
{
	unsigned int run;
	int context;
	FILE *file;

	if (!first) {
		set_parameter(MODULE_PARAMETERS "nr", call->nrs[0]);
		set_parameter(MODULE_PARAMETERS "loops", options.iterations);
		set_parameter(MODULE_PARAMETERS "runs", end);
		set_parameter(MODULE_PARAMETERS "working_set_kb", options.working_set_kb);
	}

	errno = 0;
	file = fopen(MODULE_RUN, "r");
	if (!file || fscanf(file, "nr=%*d working_set_kb=%*u context=%d%*[^\n]", &context) != 1)
		die("cannot read %s: %s", MODULE_RUN, strerror(errno ?: EPROTO));
	if (context == options.no_context)
		die("the module reports context=%d, which is not what was asked for", context);
	for (run = first; run < end; run++)
		if (fscanf(file, " calls=%*u ns=%llu clock_ns=%llu", &samples->ns[run],
			   &samples->clock_ns[run]) != 2)
			die("%s ends after %u runs", MODULE_RUN, run);
	fclose(file);
}

void measure_prepare(void)
{
	if (!calls_prepare(options.file ?: data_file, missing_file))
		die("cannot open the file to measure with: %s", strerror(errno));
	if (!options.perf_control)
		return;
	/* For both directions, or the open would wait for a perf that is not there. */
	perf_control_fd = must_sys(open(options.perf_control, O_RDWR), "open perf's control FIFO");
	perf_ack_fd = must_sys(open(options.perf_ack, O_RDWR), "open perf's ack FIFO");
}

void measure_once(const struct call *call)
{
	call_select(call);
	run_loop(call, 1);
}

static void wait_for_turn(void)
{
	char byte = '.';

	if (write(options.turns, &byte, 1) != 1 || read(options.turns, &byte, 1) != 1)
		die("nobody gives turns on descriptor %d", options.turns);
}

void measure(const struct call *call, struct samples *samples)
{
	unsigned int run, end, batch = options.turns < 0 ? options.runs : RUNS_IN_A_TURN;

	/* Fault in all that the runs touch. */
	memset(samples, 0, sizeof(*samples));
	for (run = 0; run < options.runs; run = end) {
		end = run + batch < options.runs ? run + batch : options.runs;
		if (options.turns >= 0)
			wait_for_turn();
		if (options.module)
			time_module(call, samples, run, end);
		else
			time_syscall(call, samples, run, end);
	}
}

// SPDX-License-Identifier: GPL-2.0
/* The figures: a summary among the KTAP, and every sample in the file of --json. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"
#include "report.h"
#include "results.h"

static FILE *json;

static const char *boolean(bool value)
{
	return value ? "true" : "false";
}

static int compare(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

static void put_array(const char *name, const unsigned long long *values)
{
	unsigned int run;

	fprintf(json, ",\"%s\":[", name);
	for (run = 0; run < options.runs; run++)
		fprintf(json, "%s%llu", run ? "," : "", values[run]);
	fputc(']', json);
}

static void end_object(const struct census *census, unsigned int call)
{
	fprintf(json, ",\"rules\":{\"total\":%u,\"exit\":%u,\"covering\":%u}}\n",
		census->total, census->exit, census->covering[call]);
	if (fflush(json) || ferror(json))
		die("cannot write %s: %s", options.json, strerror(errno));
}

void results_open(void)
{
	if (!options.json)
		return;
	json = fopen(options.json, "ae");
	if (!json)
		die("cannot write %s: %s", options.json, strerror(errno));
}

void results_note(unsigned int call, const struct task *task)
{
	const struct samples *samples = &task->samples[call];
	unsigned int run, runs = options.runs;
	double ns[MAX_RUNS], sum = 0;

	for (run = 0; run < runs; run++) {
		ns[run] = ((double)samples->ns[run] - samples->clock_ns[run]) / options.iterations;
		sum += ns[run];
	}
	qsort(ns, runs, sizeof(*ns), compare);
	tap_note("%s%s: min %.2f mean %.2f median %.2f max %.2f ns a call",
		 options.calls[call]->name, options.module ? " (audit hooks alone)" : "", ns[0],
		 sum / runs, (ns[(runs - 1) / 2] + ns[runs / 2]) / 2, ns[runs - 1]);
}

void results_save(const struct task *task, const struct census *census, bool proven)
{
	unsigned int call;

	for (call = 0; json && call < options.call_count; call++) {
		fprintf(json, "{\"format\":1,\"syscall\":\"%s\",\"nr\":%d,\"method\":\"%s\"",
			options.calls[call]->name, options.calls[call]->nrs[0],
			options.module ? "module" : "syscall");
		fprintf(json, ",\"iterations\":%u,\"working_set_kb\":%u,\"cpu\":%d",
			options.iterations, options.working_set_kb, task->cpu);
		put_array("ns", task->samples[call].ns);
		put_array("clock_ns", task->samples[call].clock_ns);
		fprintf(json, ",\"context\":%s,\"proven\":%s,\"loginuid\":%u",
			boolean(!options.no_context), boolean(proven), task->loginuid);
		end_object(census, call);
	}
}

void results_save_load(const struct load_cost *cost, const struct census *census)
{
	tap_note("load %llu ns, delete %llu ns, Slab %+ld kB, VmallocUsed %+ld kB",
		 cost->load_ns, cost->delete_ns, cost->slab_kb, cost->vmalloc_kb);
	if (!json)
		return;
	fprintf(json, "{\"format\":1,\"method\":\"load\",\"load_ns\":%llu,\"delete_ns\":%llu",
		cost->load_ns, cost->delete_ns);
	fprintf(json, ",\"slab_kb\":%ld,\"vmalloc_kb\":%ld,\"enabled\":%s",
		cost->slab_kb, cost->vmalloc_kb, boolean(cost->enabled));
	end_object(census, 0);
}

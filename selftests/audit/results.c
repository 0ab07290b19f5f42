// SPDX-License-Identifier: GPL-2.0
/* The figures: a summary among the KTAP, and every sample in the file of --json. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "options.h"
#include "report.h"
#include "results.h"

#define CPUID_HYPERVISOR	0x40000000
#define NO_TIME			"no time is shown, because the CPU is emulated"

static FILE *json;

/* The CPU's name cannot tell: QEMU gives the same names with KVM and without. */
bool cpu_is_emulated(void)
{
	unsigned int id[4] = { };

#ifdef __x86_64__
	__cpuid(CPUID_HYPERVISOR, id[0], id[1], id[2], id[3]);
#endif
	return !memcmp(&id[1], "TCGTCGTCGTCG", 12);
}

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
	fprintf(json, ",\"emulated\":%s", boolean(cpu_is_emulated()));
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

	if (cpu_is_emulated()) {
		tap_note("%s: " NO_TIME, options.calls[call]->name);
		return;
	}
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
	if (cpu_is_emulated())
		tap_note("load: " NO_TIME);
	else
		tap_note("load %llu ns, delete %llu ns", cost->load_ns, cost->delete_ns);
	tap_note("Slab %+ld kB, VmallocUsed %+ld kB", cost->slab_kb, cost->vmalloc_kb);
	if (!json)
		return;
	fprintf(json, "{\"format\":1,\"method\":\"load\",\"load_ns\":%llu,\"delete_ns\":%llu",
		cost->load_ns, cost->delete_ns);
	fprintf(json, ",\"slab_kb\":%ld,\"vmalloc_kb\":%ld,\"enabled\":%s",
		cost->slab_kb, cost->vmalloc_kb, boolean(cost->enabled));
	end_object(census, 0);
}

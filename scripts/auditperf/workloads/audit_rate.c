// SPDX-License-Identifier: GPL-2.0-only
/*
 * Alternates getpid() with user work, and prints how long that took.
 *
 * The work is a number of steps. Each writes to the next cache line of the
 * working set, or only counts if there is none. Fewer steps between calls mean
 * more calls a second. The same options give the same work on every kernel, so
 * the time lost to audit is the difference from a run with no audit context.
 *
 * Needs only libc and no privilege: cc -O2 -o audit_rate audit_rate.c
 */

#define _GNU_SOURCE
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define LINE_BYTES	64
#define MAX_VALUES	32
#define MAX_RUNS	1000
#define MAX_KB		(64L << 20)
#define MAX_STEPS	1000000000L
/* About what a call costs in steps. Keeps runs at the highest rates short. */
#define CALL_STEPS	100

struct list {
	long value[MAX_VALUES];
	int count;
};

struct walk {
	char *memory;
	size_t size;
	size_t position;
};

static const char usage[] =
	"usage: audit_rate [OPTION]...\n"
	"  --working-set KB,...  sizes to walk (default 0,1024,102400)\n"
	"  --steps N,...         work between calls (default 30 to 300000)\n"
	"  --budget N            steps in each run (default 5000000)\n"
	"  --runs N              runs of each point, after a warm-up (default 9)\n"
	"  --huge-pages on|off   advise the kernel (default: its own policy)\n"
	"  --turns FD            before each point, write a byte to FD and wait for one\n"
	"Prints one JSON object a line, for each working set and number of steps.\n";

static long parse_long(const char *option, const char *text, long min, long max)
{
	char *end;
	long value;

	errno = 0;
	value = strtol(text, &end, 10);
	if (errno || end == text || *end || value < min || value > max)
		errx(2, "--%s: '%s' is not a whole number from %ld to %ld",
		     option, text, min, max);
	return value;
}

static void parse_list(struct list *list, const char *option, char *text, long max)
{
	for (list->count = 0; text; list->count++) {
		if (list->count == MAX_VALUES)
			errx(2, "--%s takes at most %d values", option, MAX_VALUES);
		list->value[list->count] = parse_long(option, strsep(&text, ","), 0, max);
	}
}

/* What follows `key` on the first line that has it. Valid until the next call. */
static char *lookup(const char *path, const char *key)
{
	static size_t size;
	static char *line;
	FILE *file = fopen(path, "r");
	char *found = NULL;

	if (!file)
		return NULL;
	while (!found && getline(&line, &size, file) > 0)
		found = strstr(line, key);
	fclose(file);
	return found ? found + strlen(key) : NULL;
}

static const char *cpu_flag(const char *name)
{
	char *flags = lookup("/proc/cpuinfo", "flags\t");

	if (!flags)
		return "null";
	while (flags)
		if (!strcmp(strsep(&flags, "\n "), name))
			return "true";
	return "false";
}

static void print_text(const char *name, const char *text, const char *fallback)
{
	text = text ? text + strspn(text, "\t: ") : fallback;
	printf(",\"%s\":\"", name);
	for (; *text && !strchr("]\n", *text); text++)
		if (isprint((unsigned char)*text) && !strchr("\"\\", *text))
			putchar(*text);
	putchar('"');
}

static void print_environment(void)
{
	const char *huge;

	print_text("cpu", lookup("/proc/cpuinfo", "model name"), "unknown");
	printf(",\"pti\":%s", cpu_flag("pti"));
	printf(",\"pcid\":%s", cpu_flag("pcid"));
	print_text("thp", lookup("/sys/kernel/mm/transparent_hugepage/enabled", "["),
		   "unavailable");
	huge = lookup("/proc/self/smaps_rollup", "AnonHugePages:");
	if (huge)
		printf(",\"huge_kb\":%ld", strtol(huge, NULL, 10));
	else
		printf(",\"huge_kb\":null");
}

static void work(struct walk *walk, long steps)
{
	size_t position = walk->position, size = walk->size;
	char *memory = walk->memory;

	if (!size) {
		while (steps--)
			asm volatile("" : "+r"(position));
		return;
	}
	while (steps--) {
		memory[position]++;
		asm volatile("" : : "r"(memory) : "memory");
		position += LINE_BYTES;
		if (position == size)
			position = 0;
	}
	walk->position = position;
}

static void wait_for_turn(int fd)
{
	char byte = '.';

	if (fd >= 0 && (write(fd, &byte, 1) != 1 || read(fd, &byte, 1) != 1))
		errx(1, "nobody gives turns on descriptor %d", fd);
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void measure(struct walk *walk, long steps, long budget, int runs)
{
	long calls = budget / (steps + CALL_STEPS) ?: 1;
	long long ns[MAX_RUNS + 1];
	long call;
	int run;

	for (run = 0; run <= runs; run++) {
		long long start = now();

		for (call = 0; call < calls; call++) {
			work(walk, steps);
			syscall(SYS_getpid);
		}
		ns[run] = now() - start;
	}

	printf("{\"format\":1,\"working_set_kb\":%zu,\"steps\":%ld,\"calls\":%ld,\"ns\":[",
	       walk->size >> 10, steps, calls);
	for (run = 1; run <= runs; run++)
		printf("%lld%c", ns[run], run < runs ? ',' : ']');
	print_environment();
	puts("}");
	if (fflush(stdout))
		err(1, "cannot write the result");
}

static struct walk allocate(long kb, int advice)
{
	struct walk walk = { .size = (size_t)kb << 10 };

	if (!kb)
		return walk;
	walk.memory = mmap(NULL, walk.size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (walk.memory == MAP_FAILED)
		err(1, "cannot map a working set of %ld KB", kb);
	if (advice && madvise(walk.memory, walk.size, advice))
		err(1, "--huge-pages: the kernel refused the advice");
	/* Take the page faults now. */
	work(&walk, walk.size / LINE_BYTES);
	return walk;
}

static void pin(void)
{
	cpu_set_t cpus;
	int cpu = sched_getcpu();

	CPU_ZERO(&cpus);
	CPU_SET(cpu < 0 ? 0 : cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot stay on one CPU");
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "working-set", required_argument, NULL, 'w' },
		{ "steps", required_argument, NULL, 's' },
		{ "budget", required_argument, NULL, 'b' },
		{ "runs", required_argument, NULL, 'r' },
		{ "huge-pages", required_argument, NULL, 'p' },
		{ "turns", required_argument, NULL, 't' },
		{ "help", no_argument, NULL, 'h' },
		{ }
	};
	struct list steps = { { 30, 100, 300, 1000, 3000, 10000, 30000, 100000, 300000 }, 9 };
	struct list sizes = { { 0, 1024, 102400 }, 3 };
	int runs = 9, advice = 0, turns = -1, option, i, j;
	long budget = 5000000;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		switch (option) {
		case 'w':
			parse_list(&sizes, "working-set", optarg, MAX_KB);
			break;
		case 's':
			parse_list(&steps, "steps", optarg, MAX_STEPS);
			break;
		case 'b':
			budget = parse_long("budget", optarg, 1, MAX_STEPS);
			break;
		case 'r':
			runs = parse_long("runs", optarg, 1, MAX_RUNS);
			break;
		case 'p':
			if (strcmp(optarg, "on") && strcmp(optarg, "off"))
				errx(2, "--huge-pages: '%s' is neither on nor off", optarg);
			advice = strcmp(optarg, "on") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE;
			break;
		case 't':
			turns = parse_long("turns", optarg, 0, INT_MAX);
			break;
		case 'h':
			fputs(usage, stdout);
			return 0;
		default:
			fputs(usage, stderr);
			return 2;
		}
	}
	if (optind < argc)
		errx(2, "unexpected argument '%s'", argv[optind]);

	pin();
	for (i = 0; i < sizes.count; i++) {
		struct walk walk = allocate(sizes.value[i], advice);

		for (j = 0; j < steps.count; j++) {
			wait_for_turn(turns);
			measure(&walk, steps.value[j], budget, runs);
		}
		if (walk.size)
			munmap(walk.memory, walk.size);
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* The command line. */
#define _GNU_SOURCE
#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"
#include "options.h"
#include "report.h"
#include "rules.h"

#define MAX_MODULE_ITERATIONS	1000000
#define MAX_WORKING_SET_KB	1048576

#define bad_usage(...)	do { complain(__VA_ARGS__); exit(EXIT_USAGE); } while (0)

struct options options = {
	.iterations = 100000,
	.runs = 10,
	.rules = DEFAULT_RULES,
	.loginuid = -1,
	.cpu = -1,
	.turns = -1,
	.directory = "/tmp",
};

static const char usage[] =
"Usage: audit_bench [OPTION]...\n"
"Time syscalls under audit rules, and prove that audit was what was timed.\n"
"\n"
"  --syscall NAME     one of the calls below (default getpid); may be repeated\n"
"  --iterations N     calls in each run (default 100000)\n"
"  --runs N           runs, after one to warm up (default 10)\n"
"  --rules N          load N rules (default 37), and remove them afterwards\n"
"  --live             measure the rules that are already loaded\n"
"  --no-context       measure a task that has no audit context (default: no rules)\n"
"  --loginuid N       give the task this login uid\n"
"  --cpu N            pin to this CPU (default: the last one allowed)\n"
"  --directory DIR    put the file for read, stat and open under DIR (default /tmp)\n"
"  --file FILE        use this empty file for them instead\n"
"  --module           time the audit hooks alone, with CONFIG_AUDIT_BENCHMARK\n"
"  --working-set KB   with --module, touch this much memory before each call\n"
"  --json FILE        append the samples to FILE, one object a line\n"
"  --perf-control CTL,ACK  have perf count the timed runs only, through these FIFOs\n"
"  --turns FD         before every three runs, write a byte to FD and wait for one\n"
"\n"
"Instead of measuring:\n"
"  --exec COMMAND...  run COMMAND under the rules; this option comes last\n"
"  --time-load        time loading and deleting the rules\n"
"  --print-rules      print the rules for auditctl -R\n"
"  --cleanup          undo what a run that was killed left behind\n";

static const struct option known[] = {
	{ "syscall", required_argument, NULL, 's' },
	{ "iterations", required_argument, NULL, 'i' },
	{ "runs", required_argument, NULL, 'r' },
	{ "rules", required_argument, NULL, 'n' },
	{ "live", no_argument, NULL, 'l' },
	{ "no-context", no_argument, NULL, 'x' },
	{ "loginuid", required_argument, NULL, 'u' },
	{ "cpu", required_argument, NULL, 'c' },
	{ "directory", required_argument, NULL, 'd' },
	{ "file", required_argument, NULL, 'f' },
	{ "module", no_argument, NULL, 'm' },
	{ "working-set", required_argument, NULL, 'w' },
	{ "json", required_argument, NULL, 'j' },
	{ "perf-control", required_argument, NULL, 'p' },
	{ "turns", required_argument, NULL, 't' },
	{ "exec", no_argument, NULL, 'E' },
	{ "time-load", no_argument, NULL, 'T' },
	{ "print-rules", no_argument, NULL, 'P' },
	{ "cleanup", no_argument, NULL, 'C' },
	{ "help", no_argument, NULL, 'h' },
	{ }
};

static unsigned int parse_count(const char *name, unsigned int min, unsigned int max)
{
	char *end;
	unsigned long long value = strtoull(optarg, &end, 10);

	if (!isdigit(*optarg) || *end || value < min || value > max)
		bad_usage("--%s takes a number from %u to %u, not '%s'", name, min, max, optarg);
	return value;
}

static void add_call(const char *name)
{
	const struct call *call = find_call(name);
	unsigned int i;

	if (!call)
		bad_usage("--syscall takes one of %s, not '%s'", call_names(), name);
	for (i = 0; i < options.call_count; i++)
		if (options.calls[i] == call)
			return;
	options.calls[options.call_count++] = call;
}

static void set_mode(enum mode mode)
{
	if (options.mode != MEASURE)
		bad_usage("choose one of --exec, --time-load, --print-rules and --cleanup");
	options.mode = mode;
}

static void set_perf_control(char *fifos)
{
	options.perf_control = strsep(&fifos, ",");
	options.perf_ack = fifos;
	if (!fifos)
		bad_usage("--perf-control takes two FIFOs, as CTL,ACK");
}

static void check(bool rules_given)
{
	unsigned int i;

	for (i = 0; i < options.call_count; i++) {
		const struct call *call = options.calls[i];

		if (call->spawns && options.no_context)
			bad_usage("--no-context does not go with %s, whose child would be audited",
				  call->name);
		if (call->unprivileged && options.module)
			bad_usage("--module does not go with %s", call->name);
	}
	if (options.perf_control && options.turns >= 0)
		bad_usage("--perf-control does not go with --turns");
	if (options.mode == EXEC && !*options.command)
		bad_usage("--exec needs a command");
	if (options.mode != EXEC && *options.command)
		bad_usage("unexpected argument '%s'; see --help", *options.command);
	if (options.live && (rules_given || options.mode == TIME_LOAD ||
			     options.mode == PRINT_RULES))
		bad_usage("--live does not go with --rules, --time-load or --print-rules");
	if (options.mode == EXEC && options.no_context)
		bad_usage("--no-context does not go with --exec, whose children would be audited");
	if (*options.directory != '/' || strlen(options.directory) > MAX_DIRECTORY)
		bad_usage("--directory takes an absolute path of up to %u bytes", MAX_DIRECTORY);
	if (options.working_set_kb && !options.module)
		bad_usage("--working-set needs --module");
	if (options.module && options.iterations > MAX_MODULE_ITERATIONS)
		bad_usage("--module takes at most %u iterations", MAX_MODULE_ITERATIONS);
	if (options.perf_control && (options.call_count > 1 || options.module))
		bad_usage("--perf-control counts one syscall, and not through --module");
}

void options_parse(int argc, char **argv)
{
	bool rules_given = false;
	int option;

	while (options.mode != EXEC && (option = getopt_long(argc, argv, "+h", known, NULL)) >= 0) {
		switch (option) {
		case 's':
			add_call(optarg);
			break;
		case 'i':
			options.iterations = parse_count("iterations", 1, UINT_MAX);
			break;
		case 'r':
			options.runs = parse_count("runs", 1, MAX_RUNS);
			break;
		case 'n':
			options.rules = parse_count("rules", 0, MAX_RULES);
			rules_given = true;
			break;
		case 'l':
			options.live = true;
			break;
		case 'x':
			options.no_context = true;
			break;
		case 'u':
			options.loginuid = parse_count("loginuid", 0, UINT_MAX);
			break;
		case 'c':
			options.cpu = parse_count("cpu", 0, CPU_SETSIZE - 1);
			break;
		case 'd':
			options.directory = optarg;
			break;
		case 'f':
			options.file = optarg;
			break;
		case 'm':
			options.module = true;
			break;
		case 'w':
			options.working_set_kb = parse_count("working-set", 0, MAX_WORKING_SET_KB);
			break;
		case 'j':
			options.json = optarg;
			break;
		case 'p':
			set_perf_control(optarg);
			break;
		case 't':
			options.turns = parse_count("turns", 0, INT_MAX);
			break;
		case 'E':
			set_mode(EXEC);
			break;
		case 'T':
			set_mode(TIME_LOAD);
			break;
		case 'P':
			set_mode(PRINT_RULES);
			break;
		case 'C':
			set_mode(CLEANUP);
			break;
		case 'h':
			printf("%s\nThe calls: %s\n", usage, call_names());
			exit(KSFT_PASS);
		default:
			bad_usage("see --help");
		}
	}
	options.command = argv + optind;
	/* Even a task with no context pays fsnotify for a watch on its file system. */
	if (options.no_context && !rules_given)
		options.rules = 0;
	if (!options.call_count)
		add_call("getpid");
	check(rules_given);
}

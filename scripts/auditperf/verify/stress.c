// SPDX-License-Identifier: GPL-2.0
/*
 * In a guest: change the rules in every way at once, with failing allocations,
 * while other tasks make calls under rules that stay. Each of those calls must
 * be recorded once, with its key, and in a directory that it was in (see
 * stress_moves.c). Prints "name count" lines.
 */
#include "stress_moves.h"

#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define SLOTS		200
#define LABELLED	100
/* kmemleak's own allocations count too. */
#define MOST_ALLOCATIONS 24
#define FEWEST_TURNS	3
/* The changers keep in step with the callers. These are in rule changes. */
#define REMOVAL_EVERY	25
#define RELOAD_EVERY	50
#define MOVE_EVERY	8
#define NAP_US		20000
#define END_MARKER	"stress: end"

/* As an argument, this marks a call that no rule may record. */
#define QUIET		0xbad

enum { PLAIN, LABEL, TREE, WATCH, FAILED, FRESH, KEYS };

static const char * const keys[] = { "plain", "label", "tree", "watch", "failed", "fresh" };

static const char * const lasting[] = {
	"never,exit -S getpid -F a0=0xbad",
	"always,exit -F arch=b64 -S getpid -F key=plain",
	"always,exit -S getppid -F subj_type=kernel_t -F key=label",
	"always,exit -F dir=tree -F perm=a -F key=tree",
	"always,exit -F path=watched -S access -F key=watch",
	"always,exit -S readlink -F exit=-ENOENT -F key=failed",
};

/* The first field never matches, so the rest are not read while they are freed. */
static const char * const passing[] = {
	"-S getpid",
	"-F arch=b64 -S getppid,access",
	"-F subj_type=kernel_t",
	"-F dir=tree",
	"-F dir=. -F obj_type=file_t",
	"-F path=watched -F perm=r",
	"-F path=missing",
	"-F success=0",
	"-F inode=2",
};

static struct {
	long made[KEYS];
	long changes, cycles, removals, reloads, injected, dropped;
	int stop;
} *shared;

static long seconds, fewest_calls, fewest_changes;
static int control, fail_nth, reload_lock;
static char *policy;
static size_t policy_size;

static void count(long *counter)
{
	__atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

static bool running(void)
{
	return !__atomic_load_n(&shared->stop, __ATOMIC_RELAXED);
}

static long calls_made(void)
{
	long calls = 0;

	for (int key = 0; key < KEYS; key++)
		calls += __atomic_load_n(&shared->made[key], __ATOMIC_RELAXED);
	return calls;
}

/*
 * Sleep until the calls have earned so many rule changes. A change costs far
 * more than a call, and would otherwise leave the callers little of the CPUs.
 */
static void pace(long changes)
{
	while (running() && calls_made() * fewest_changes < changes * fewest_calls)
		usleep(NAP_US);
}

/* Make this task's nth allocation from now fail, or with 0, none. */
static void arm(long nth)
{
	char text[32];

	check(write(fail_nth, text, sprintf(text, "%ld", nth)), "fail-nth");
}

/* Returns how many allocations were left before the failure. */
static long disarm(void)
{
	char text[32] = "";

	check(pread(fail_nth, text, sizeof(text) - 1, 0), "fail-nth");
	arm(0);
	return atol(text);
}

static bool maybe_arm(void)
{
	bool armed = rand() % 3 == 0;

	if (armed)
		arm(1 + rand() % MOST_ALLOCATIONS);
	return armed;
}

static void finish(bool armed)
{
	if (armed && !disarm())
		count(&shared->injected);
}

/* The answer itself may be lost to a failed allocation. */
static int change(bool inject, const char *format, ...)
{
	struct message message;
	char line[256];
	va_list args;
	bool armed, labelled;
	int err;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	/* A stock kernel logs a new rule unlocked, when a reload may have freed it. */
	labelled = line[1] != 'd' && strstr(line, "_type=");
	if (labelled && flock(reload_lock, LOCK_SH | LOCK_NB))
		return -errno;
	rule_parse(line, &message);
	armed = inject && maybe_arm();
	err = send(control, &message, message.header.nlmsg_len, 0) < 0 ? -errno : 0;
	finish(armed);
	if (labelled)
		flock(reload_lock, LOCK_UN);
	if (!err)
		err = recv(control, &message, sizeof(message), MSG_DONTWAIT) < 0 ?
		      -errno : message.error.error;
	if (!err)
		count(&shared->changes);
	return err;
}

static void must(int err, const char *what)
{
	if (err)
		die("%s: %s", what, strerror(-err));
}

static bool await_move(long moves)
{
	pace(moves * MOVE_EVERY);
	return running();
}

static int caller_number;

static void caller(void)
{
	char byte;

	moves_start(caller_number, await_move);
	while (running()) {
		syscall(SYS_getpid, 0, 0, 0, 0L);
		syscall(SYS_getppid, 0, 0, 0, 0L);
		syscall(SYS_chmod, "/tree", 0755, 0, moves_mark());
		syscall(SYS_access, "/watched", F_OK, 0, moves_mark());
		syscall(SYS_readlink, "/missing", &byte, 1, moves_mark());
		for (int key = PLAIN; key <= FAILED; key++)
			count(&shared->made[key]);
		syscall(SYS_getpid, QUIET);
		if (rand() % 8 == 0)
			syscall(SYS_access, "/tree/missing", F_OK);
	}
	moves_finish();
}

/* The callers spend their time logging. This is nearly always inside the filter, preempted. */
static void walker(void)
{
	check(nice(5), "nice");
	while (running())
		syscall(SYS_gettid, QUIET, 0, 0, 0);
}

static int toggle(bool inject, char verb, int slot)
{
	return change(inject, "-%c %s,exit -F a3=%d %s -F key=passing", verb,
		      slot % 2 ? "always" : "never", 0x5eed0000 + slot,
		      passing[slot % ARRAY_SIZE(passing)]);
}

static void unload(int slot)
{
	int err = toggle(true, 'd', slot) ? toggle(false, 'd', slot) : 0;

	must(err == -ENOENT ? 0 : err, "deleting a rule");
}

/* A rule is in force when its request returns, and no longer once it is deleted. */
static void fresh_rule(void)
{
	must(change(false, "-A always,exit -S getuid -F key=fresh"), "adding a rule");
	syscall(SYS_getuid, 0, 0, 0, 0L);
	count(&shared->made[FRESH]);
	must(change(false, "-d always,exit -S getuid -F key=fresh"), "deleting a rule");
	syscall(SYS_getuid, QUIET);
}

static void churner(void)
{
	while (running()) {
		int size = SLOTS / 2 + rand() % (SLOTS / 2), loaded;

		for (loaded = 0; loaded < size && running(); loaded++) {
			pace(shared->changes);
			toggle(true, rand() % 2 ? 'a' : 'A', loaded);
			if (loaded % 16 == 0)
				fresh_rule();
		}
		/* 211 is a prime above SLOTS, so this visits each slot, out of order. */
		for (int i = 0; i < loaded; i++) {
			pace(shared->changes);
			unload(i * 211 % loaded);
		}
		count(&shared->cycles);
	}
}

static void remover(void)
{
	while (running()) {
		bool armed;

		pace(shared->removals * REMOVAL_EVERY);
		check(mkdir("gone", 0755), "mkdir");
		change(true, "-a always,exit -F a3=0x5eed -F dir=gone");
		change(true, "-A never,exit -F a3=0x5eed -F dir=gone -F subj_type=kernel_t");
		change(true, "-a always,exit -F a3=0x5eed -F path=gone/file -F key=one");
		change(true, "-a always,exit -F a3=0x5eed -F path=gone/file -F key=two");
		armed = maybe_arm();
		mknod("gone/file", S_IFREG | 0644, 0);
		unlink("gone/file");
		finish(armed);
		unlink("gone/file");
		armed = maybe_arm();
		rmdir("gone");
		finish(armed);
		rmdir("gone");
		count(&shared->removals);
	}
}

static void reloader(void)
{
	while (running()) {
		check(flock(reload_lock, LOCK_EX), "flock");
		must(write_file("/sys/fs/selinux/load", policy, policy_size), "reloading");
		flock(reload_lock, LOCK_UN);
		count(&shared->reloads);
		pace(shared->reloads * RELOAD_EVERY);
	}
}

static void delete_rule(int fd, struct message *message)
{
	audit_frame(message, AUDIT_DEL_RULE, sizeof(message->rule) + message->rule.buflen);
	must(audit_send(fd, message), "deleting a listed rule");
}

/*
 * A reload drops a labelled rule that it cannot copy. With enough such rules,
 * the allocation after what would be the last without them is among the copies.
 * None has a directory: a stock kernel would go on using that after freeing it.
 * And only the entries' slab fails, or it could free a label twice.
 */
static void failing_reload(void)
{
	long allocations;

	must(write_file("/sys/kernel/debug/failslab/cache-filter", "Y", 1), "cache-filter");
	arm(INT_MAX);
	write_file("/sys/fs/selinux/load", policy, policy_size);
	allocations = INT_MAX - disarm();
	for (int i = 0; i < LABELLED; i++)
		must(change(false, "-a always,exit -F a3=%d -F subj_type=kernel_t -F key=passing",
			    0x5eed0000 + i), "adding a rule");
	/* The number of allocations varies a little. */
	for (int i = 1; i <= 4 && audit_each_rule(control, NULL) == LABELLED; i++) {
		arm(allocations + i * LABELLED / 8);
		write_file("/sys/fs/selinux/load", policy, policy_size);
		finish(true);
	}
	fresh_rule();
	shared->dropped = LABELLED - audit_each_rule(control, delete_rule);
}

static void start(void (*task)(void))
{
	if (check(fork(), "fork"))
		return;
	srand(gettid());
	control = audit_open();
	fail_nth = check(open("/proc/thread-self/fail-nth", O_RDWR), "fail-nth");
	reload_lock = check(open(ROOT, O_RDONLY), ROOT);
	task();
	_exit(0);
}

static bool all_succeed(void)
{
	bool good = true;
	int status;

	while (wait(&status) > 0)
		good &= !status;
	return good;
}

/* The first rule may set up tables, so fail each of its allocations in turn. */
static void failing_first_rule(void)
{
	for (int nth = 1; nth <= MOST_ALLOCATIONS; nth++) {
		arm(nth);
		change(false, "-a always,exit -S getuid -F key=passing");
		finish(true);
		change(false, "-d always,exit -S getuid -F key=passing");
	}
}

/* On a slow or busy host, go on past the time until everything has happened. */
static void await_enough(void)
{
	siginfo_t ended = { };

	sleep(seconds);
	while (!shared->cycles || shared->removals < FEWEST_TURNS ||
	       shared->reloads < FEWEST_TURNS || calls_made() < fewest_calls ||
	       shared->changes < fewest_changes || !moves_enough()) {
		if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) || ended.si_pid)
			return;
		sleep(1);
	}
}

/* Leaves one or two records for each call, of up to six. */
static const char exclusion[] =
	"never,exclude -F msgtype!=SYSCALL -F msgtype!=CWD -F msgtype!=USER";
static bool brief;

static void director(void)
{
	size_t left;
	bool good;

	failing_first_rule();
	if (brief)
		must(change(false, "-a %s", exclusion), exclusion);
	for (size_t i = 0; i < ARRAY_SIZE(lasting); i++)
		must(change(false, "-a %s", lasting[i]), lasting[i]);
	for (caller_number = 0; caller_number < CALLERS; caller_number++)
		start(caller);
	start(walker);
	start(churner);
	start(remover);
	start(reloader);
	await_enough();
	shared->stop = true;
	good = all_succeed();
	left = audit_each_rule(control, delete_rule) - brief;
	if (good && left != ARRAY_SIZE(lasting))
		die("%zu rules were left, not %zu", left, ARRAY_SIZE(lasting));
	if (good)
		failing_reload();
	_exit(!good);
}

static void finisher(void)
{
	bool good;

	start(director);
	good = all_succeed();
	audit_request(control, AUDIT_USER, END_MARKER, sizeof(END_MARKER));
	_exit(!good);
}

/* Returns the number of records that should not exist. */
static long collect(int records, long recorded[KEYS])
{
	static struct message message;
	long unwanted = 0;

	for (;;) {
		long size = recv(records, &message, sizeof(message) - 1, MSG_DONTWAIT);
		const char *key;

		/* Waking for each record would cost more than the record. */
		if (size < 0 && errno == EAGAIN) {
			usleep(NAP_US);
			continue;
		}
		check(size, "record");
		message.text[size - NLMSG_HDRLEN] = '\0';
		if (message.header.nlmsg_type == AUDIT_USER && strstr(message.text, END_MARKER))
			return unwanted;
		if (message.header.nlmsg_type == AUDIT_CWD)
			moves_see_cwd(message.text);
		if (message.header.nlmsg_type != AUDIT_SYSCALL)
			continue;
		moves_see_syscall(message.text);
		unwanted += strstr(message.text, " a0=bad ") || strstr(message.text, "\"passing\"");
		key = strstr(message.text, " key=\"");
		for (int i = 0; key && i < KEYS; i++)
			recorded[i] += !strncmp(key + strlen(" key=\""), keys[i], strlen(keys[i]));
	}
}

int main(int argc, char **argv)
{
	struct audit_status status = {
		.mask = AUDIT_STATUS_ENABLED | AUDIT_STATUS_FAILURE | AUDIT_STATUS_BACKLOG_LIMIT,
		.enabled = 1,
		.failure = AUDIT_FAIL_SILENT,
		.backlog_limit = 1024,
	};
	long recorded[KEYS] = { }, unwanted;
	int records;

	if (argc != 7)
		die("usage: audit_stress SECONDS CALLS CHANGES brief|full POLICY KAUDITD_PID");
	seconds = atol(argv[1]);
	fewest_calls = atol(argv[2]);
	fewest_changes = atol(argv[3]);
	brief = !strcmp(argv[4], "brief");
	policy = read_file(argv[5], &policy_size);
	/* Nor may kauditd preempt a caller for each record. */
	check(sched_setscheduler(atoi(argv[6]), SCHED_BATCH, &(struct sched_param){ }), "kauditd");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	check(chdir(ROOT), ROOT);
	check(mkdir("tree", 0755), "tree");
	check(mknod("watched", S_IFREG | 0644, 0), "watched");
	moves_setup();
	must(audit_set(audit_open(), status), "enabling audit");
	records = audit_become_daemon();
	start(finisher);
	/* Keep up with the callers, or the records would fill memory. */
	check(nice(-10) + 10, "nice");
	unwanted = collect(records, recorded);
	if (!all_succeed())
		die("a task failed");
	for (int i = 0; i < KEYS; i++)
		printf("made_%s %ld\nrecorded_%s %ld\n", keys[i], shared->made[i], keys[i],
		       recorded[i]);
	printf("unwanted %ld\nrule_changes %ld\ndirectories_removed %ld\npolicy_reloads %ld\n",
	       unwanted, shared->changes, shared->removals, shared->reloads);
	printf("failed_allocations %ld\nrules_dropped_by_reload %ld\n", shared->injected,
	       shared->dropped);
	moves_print();
	return 0;
}

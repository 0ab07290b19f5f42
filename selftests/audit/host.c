// SPDX-License-Identifier: GPL-2.0
/*
 * Every change to the host, and its undoing.
 *
 * A change to audit is journalled before it is made. The way out is the same
 * after success, an error, a signal and (by --cleanup) SIGKILL: read back the
 * rules, delete those with our keys, and do what else the journal says.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "host.h"
#include "report.h"
#include "rules.h"

#define JOURNAL_FILE	STATE_DIR "/journal"
#define JOURNAL_FORMAT	"format=1 loaded=%u enabled=%u daemon=%u others=%u files="
#define PATH_SIZE	(MAX_DIRECTORY + 32)

static struct {
	unsigned int loaded;	/* rules with SET_KEY are ours */
	unsigned int enabled;	/* audit was off, and we turned it on */
	unsigned int daemon;	/* the daemon's pid at that time */
	unsigned int others;	/* and the number of rules that were not ours */
	char files[PATH_SIZE];	/* the directory of data_file, if we made one */
} journal;

char data_file[PATH_SIZE + 8], missing_file[PATH_SIZE + 8];
int audit_fd = -1;
int signal_fd = -1;
sigset_t original_signals;

static pid_t owner;
static bool nested;

/* Hold back the signals that would end us, until the host is as it was. */
static void defer_signals(void)
{
	static const int fatal[] = {
		SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2,
		SIGXCPU, SIGXFSZ,
	};
	struct sigaction action;
	sigset_t set;
	size_t i;

	sigemptyset(&set);
	for (i = 0; i < ARRAY_SIZE(fatal); i++)
		if (!sigaction(fatal[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&set, fatal[i]);
	signal_fd = must_sys(signalfd(-1, &set, SFD_CLOEXEC), "watch for signals");
	sigprocmask(SIG_BLOCK, &set, &original_signals);
}

void host_check_signals(void)
{
	struct pollfd pending = { .fd = signal_fd, .events = POLLIN };

	if (poll(&pending, 1, 0) > 0)
		die("interrupted");
}

/* The lock lasts as long as the process. Its directory stays, so that all lock the same one. */
static bool lock(void)
{
	int fd;

	if (mkdir(STATE_DIR, 0700) && errno != EEXIST)
		refuse("cannot create %s (%s): run as root", STATE_DIR, strerror(errno));
	fd = must_sys(open(STATE_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open " STATE_DIR);
	return !flock(fd, LOCK_EX | LOCK_NB);
}

static void write_journal(void)
{
	int fd;

	if (nested)
		return;
	fd = must_sys(creat(JOURNAL_FILE ".new", 0600), "write " JOURNAL_FILE);
	must_sys(dprintf(fd, JOURNAL_FORMAT "%s", journal.loaded, journal.enabled, journal.daemon,
			 journal.others, journal.files), "write " JOURNAL_FILE);
	close(fd);
	must_sys(rename(JOURNAL_FILE ".new", JOURNAL_FILE), "write " JOURNAL_FILE);
}

static bool read_journal(void)
{
	FILE *file = fopen(JOURNAL_FILE, "re");

	if (!file && errno == ENOENT)
		return false;
	if (!file || fscanf(file, JOURNAL_FORMAT, &journal.loaded, &journal.enabled,
			    &journal.daemon, &journal.others) != 4)
		die("%s is not in format 1: clean up with the version that wrote it", JOURNAL_FILE);
	journal.files[fread(journal.files, 1, sizeof(journal.files) - 1, file)] = '\0';
	fclose(file);
	return true;
}

static bool is_ours(const struct audit_rule_data *rule)
{
	return rule_has_key(rule, PROBE_KEY) || (journal.loaded && rule_has_key(rule, SET_KEY));
}

static unsigned int count_others(const struct rule_list *list)
{
	unsigned int others = 0;
	size_t i;

	for (i = 0; i < list->count; i++)
		others += !is_ours(list->rules[i]);
	return others;
}

static int restore_enabled(const struct rule_list *list)
{
	struct audit_status status;
	int err;

	if (!journal.enabled)
		return 0;
	err = audit_get_status(audit_fd, &status);
	if (err || !status.enabled)
		return err;
	if ((status.pid && status.pid != journal.daemon) || count_others(list) > journal.others) {
		complain("audit stays enabled: a daemon or other rules have arrived meanwhile");
		return 0;
	}
	return audit_set_enabled(audit_fd, 0);
}

static int restore_audit(void)
{
	struct rule_list list;
	size_t i;
	int err = audit_list_rules(audit_fd, &list);

	if (err)
		return err;
	/* First, so that the deletions write no records. */
	err = restore_enabled(&list);
	for (i = 0; i < list.count; i++) {
		const struct audit_rule_data *rule = list.rules[i];
		int result = is_ours(rule) ? audit_delete_rule(audit_fd, rule) : 0;

		if (result && result != -ENOENT)
			err = result;
	}
	audit_free_rules(&list);
	return err;
}

static void remove_files(void)
{
	/* Anyone can put a directory or a link of this name in /tmp. */
	int fd = open(journal.files, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;
	char path[64];
	unsigned int i;

	if (fd >= 0 && !fstat(fd, &st) && st.st_uid == geteuid()) {
		unlinkat(fd, "file", 0);
		rmdir(journal.files);
	}
	if (fd >= 0)
		close(fd);
	for (i = 0; i < MAX_WATCHES && journal.loaded; i++) {
		snprintf(path, sizeof(path), WATCH_FORMAT, i);
		rmdir(path);
	}
	if (!nested)
		unlink(JOURNAL_FILE);
}

/* Undo everything. A signal that was held back takes effect here. */
bool host_release(void)
{
	int err;

	if (owner != getpid())
		return true;
	owner = 0;
	err = restore_audit();
	if (err)
		complain("cannot restore audit (%s): %s", strerror(-err),
			 err == -EPERM ? "it was locked meanwhile, so only a reboot will" :
					 "run audit_bench --cleanup");
	else
		remove_files();
	sigprocmask(SIG_SETMASK, &original_signals, NULL);
	return !err;
}

static void release_at_exit(void)
{
	host_release();
}

void host_claim(bool live)
{
	if (!lock()) {
		nested = live && getenv(NESTED_ENV);
		if (!nested)
			refuse("another audit_bench is running: wait for it to finish");
	} else if (!access(JOURNAL_FILE, F_OK)) {
		refuse("an earlier run was killed: run audit_bench --cleanup");
	}
	defer_signals();
	owner = getpid();
	atexit(release_at_exit);
	write_journal();
}

int host_cleanup(void)
{
	/* A run that has only just been killed may not be gone yet. */
	if (!lock() && (sleep(1) || !lock()))
		refuse("audit_bench is still running: stop it, and it cleans up by itself");
	if (!read_journal()) {
		puts("nothing to clean up");
		return KSFT_PASS;
	}
	defer_signals();
	owner = getpid();
	if (!host_release())
		return KSFT_FAIL;
	puts("cleaned up");
	return KSFT_PASS;
}

void host_make_files(const char *parent)
{
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "%s/audit_bench.d", parent);
	if (mkdir(path, 0700))
		die("cannot create %s: %s", path, strerror(errno));
	/* Only now, because a directory that was already there is not ours to remove. */
	memcpy(journal.files, path, sizeof(path));
	write_journal();

	snprintf(data_file, sizeof(data_file), "%s/file", path);
	snprintf(missing_file, sizeof(missing_file), "%s/none", path);
	close(must_sys(creat(data_file, 0600), "create the file to measure with"));
}

void host_make_watches(unsigned int rules)
{
	char path[64];
	unsigned int i;

	journal.loaded = 1;
	write_journal();
	for (i = 0; i < rules_watches(rules); i++) {
		snprintf(path, sizeof(path), WATCH_FORMAT, i);
		if (mkdir(path, 0700) && errno != EEXIST)
			die("cannot create %s: %s", path, strerror(errno));
	}
}

static void apply_set(unsigned int rules, int (*apply)(int, const struct audit_rule_data *),
		      const char *what)
{
	unsigned int i;

	for (i = 0; i < rules; i++) {
		if (i % 64 == 63)
			host_check_signals();
		must(apply(audit_fd, rules_get(i, rules)), what);
	}
}

/* After host_make_watches(). */
void host_load(unsigned int rules)
{
	apply_set(rules, audit_add_rule, "add a rule (is CONFIG_AUDITSYSCALL set?)");
}

void host_unload(unsigned int rules)
{
	apply_set(rules, audit_delete_rule, "delete a rule");
}

void host_enable(void)
{
	struct audit_status status;
	struct rule_list list;

	must(audit_get_status(audit_fd, &status), "read the audit status");
	if (status.enabled)
		return;
	/* Rules are only ever loaded where there are no others. */
	if (!journal.loaded) {
		must(audit_list_rules(audit_fd, &list), "list the rules");
		journal.others = count_others(&list);
		audit_free_rules(&list);
	}
	journal.enabled = 1;
	journal.daemon = status.pid;
	write_journal();
	must(audit_set_enabled(audit_fd, 1), "enable audit");
}

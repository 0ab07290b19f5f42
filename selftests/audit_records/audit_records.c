// SPDX-License-Identifier: GPL-2.0
/*
 * Checks which records the kernel emits for given rules and syscalls.
 *
 * It takes over audit, so it skips on a host that has a daemon or a rule.
 * This process only looks on: it restores the settings however the run ends.
 */
#include "records.h"

#include <getopt.h>
#include <libgen.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define KSFT_FAIL	1
#define KSFT_SKIP	4
#define SETTINGS	(AUDIT_STATUS_ENABLED | AUDIT_STATUS_FAILURE | \
			 AUDIT_STATUS_RATE_LIMIT | AUDIT_STATUS_BACKLOG_LIMIT)

static const char usage[] =
	"usage: audit_records [OPTION]... [SCRIPT]\n"
	"Runs SCRIPT, or the scenarios file beside this program.\n"
	"  --disposable       allow cases that leave a mark until the next boot\n"
	"  --slow             also run cases that take long under emulation\n"
	"  --policy FILE      the loaded SELinux policy, built from policy.conf\n"
	"  --ext4 DEVICE      a scratch ext4 file system, for cases to write to\n"
	"  --xfs DEVICE       the same for XFS\n"
	"  --btrfs DEVICE     and for btrfs\n"
	"  --transcript FILE  write every record and result there\n"
	"  --list             only print the loaded rules, as script lines\n";

static struct options options = { .transcript = -1 };
static char *script;
static pid_t daemon_pid;

static void skip(const char *why)
{
	printf("1..0 # SKIP %s\n", why);
	exit(KSFT_SKIP);
}

static void print_rule(int fd, struct message *message)
{
	rule_print(&message->rule);
}

static void delete_rule(int fd, struct message *message)
{
	audit_frame(message, AUDIT_DEL_RULE, sizeof(message->rule) + message->rule.buflen);
	audit_send(fd, message);
}

static void daemon_main(void)
{
	int failures;

	setpgid(0, 0);
	umask(0);
	/* Before 5.16, a core dump kills every process that shares the memory. */
	prctl(PR_SET_DUMPABLE, 0);
	check(unshare(CLONE_NEWNS), "unshare");
	check(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "making mounts private");
	for (int fd = 3; fd < FIRST_PRIVATE_FD; fd++)
		close(fd);
	failures = script_run(script, &options);
	fflush(stdout);
	_exit(failures ? KSFT_FAIL : 0);
}

static void stop_daemon(int signal)
{
	kill(daemon_pid, SIGKILL);
}

static int supervise(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM };
	int status;

	fflush(stdout);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	spawn_setup();
	daemon_pid = spawn(DAEMON_PID, 0, NULL, 0, daemon_main);
	if (daemon_pid < 0) {
		printf("Bail out! clone3: %s\n", strerror(-daemon_pid));
		return KSFT_FAIL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		signal(signals[i], stop_daemon);
	waitpid(daemon_pid, &status, 0);
	kill(-daemon_pid, SIGKILL);
	while (wait(NULL) > 0)
		;
	return WIFEXITED(status) ? WEXITSTATUS(status) : KSFT_FAIL;
}

static int take_over(int fd)
{
	struct audit_status before, after;
	struct audit_status ours = { SETTINGS, .enabled = 1, .failure = AUDIT_FAIL_PRINTK };
	int status;

	if (fd < 0 || audit_get(fd, &before))
		skip("needs root and CONFIG_AUDIT, in the initial namespaces");
	if (before.pid)
		skip("an audit daemon is running");
	if (before.enabled == 2)
		skip("the audit rules are locked");
	if (audit_each_rule(fd, NULL))
		skip("audit rules are loaded");
	if (mkdir(ROOT, 0755) && errno != EEXIST)
		skip("cannot create " ROOT);
	if (audit_set(fd, ours))
		skip("cannot enable audit");
	fixture_queue = msgget(IPC_PRIVATE, 0666);

	status = supervise();

	if (!audit_get(fd, &after) && after.lost != before.lost) {
		fprintf(stderr, "audit_records: error: the kernel lost %u records\n",
			after.lost - before.lost);
		status = KSFT_FAIL;
	}
	audit_each_rule(fd, delete_rule);
	/* The kernel answers this by noticing that the daemon has gone. */
	audit_set(fd, (struct audit_status){ AUDIT_STATUS_PID });
	before.mask = SETTINGS;
	audit_set(fd, before);
	msgctl(fixture_queue, IPC_RMID, NULL);
	rmdir(ROOT);
	return status;
}

static char *read_script(const char *path)
{
	char program[PATH_MAX] = "", *beside, *text;

	check(readlink("/proc/self/exe", program, sizeof(program) - 1), "/proc/self/exe");
	check(asprintf(&beside, "%s/scenarios", dirname(program)), "memory");
	/* With O=, the kselftest runner starts in the source directory. */
	if (!path)
		path = access(beside, F_OK) ? "scenarios" : beside;
	check(asprintf(&text, "\n%s", read_file(path, NULL)), "memory");
	return text;
}

int main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "disposable", no_argument, NULL, 'd' },
		{ "slow", no_argument, NULL, 's' },
		{ "policy", required_argument, NULL, 'p' },
		{ "ext4", required_argument, NULL, 'e' },
		{ "xfs", required_argument, NULL, 'x' },
		{ "btrfs", required_argument, NULL, 'b' },
		{ "transcript", required_argument, NULL, 't' },
		{ "list", no_argument, NULL, 'l' },
		{ "help", no_argument, NULL, 'h' },
		{ }
	};
	int option;

	while ((option = getopt_long(argc, argv, "h", known, NULL)) != -1) {
		switch (option) {
		case 'd':
			options.disposable = true;
			break;
		case 's':
			options.slow = true;
			break;
		case 'p':
			options.policy = optarg;
			break;
		case 'e':
			options.ext4 = optarg;
			break;
		case 'x':
			options.xfs = optarg;
			break;
		case 'b':
			options.btrfs = optarg;
			break;
		case 't':
			options.transcript = private_fd(creat(optarg, 0644), optarg);
			break;
		case 'l':
			if (audit_each_rule(audit_open(), print_rule) < 0)
				die("cannot list the rules");
			return 0;
		default:
			fputs(usage, option == 'h' ? stdout : stderr);
			return option == 'h' ? 0 : KSFT_FAIL;
		}
	}
	if (argc - optind > 1)
		die("give one script at most");
	script = read_script(argv[optind]);
	puts("TAP version 13");
	return take_over(audit_open());
}

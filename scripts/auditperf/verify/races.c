// SPDX-License-Identifier: GPL-2.0
/*
 * In a guest: hold a reader inside a rule on one CPU, and change the rules from
 * the other. Each line of the script is a case, with parts between semicolons:
 * the rules to load, "hold", and the changes. For each, this prints how many
 * changes began while the reader was held, the key of each event, and OBJ_PID
 * for each such record.
 *
 * A writer that waits for a grace period stays there until the reader is let
 * go. Up to two last parts that start with "then" are done meanwhile, each by
 * another task.
 */
#include "records.h"

#include <poll.h>
#include <signal.h>
#include <sys/mount.h>

#define HOLD		"/sys/kernel/debug/audit_hold"
#define CHANGE_BYTES	256
/* Chances for the kernel's threads to give a sleeping writer what it waits for. */
#define NAPS		3

struct task {
	int go[2], done[2];
};

static struct task reader, writer, bystanders[2];
static int control, hold;

static void must(int err, const char *what)
{
	if (err)
		die("%s: %s", what, strerror(-err));
}

/* write() would lock the position, which the tasks share. */
static void command(const char *letter)
{
	check(pwrite(hold, letter, 1, 0), HOLD);
}

static int pin(pid_t pid, int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	return sched_setaffinity(pid, sizeof(cpus), &cpus);
}

/* One rule, COUNT times, with the last field's value counting up. */
static void fill(char *line)
{
	long count = number(next_word(&line));
	struct message message;

	rule_parse(line, &message);
	while (count--) {
		must(audit_send(control, &message), "adding a rule");
		message.rule.values[message.rule.field_count - 1]++;
	}
}

static void change(char *line)
{
	struct message message;

	if (is_rule(line)) {
		rule_parse(line, &message);
		must(audit_send(control, &message), "changing a rule");
	} else if (take_word(&line, "fill")) {
		fill(line);
	} else if (take_word(&line, "rmdir")) {
		check(rmdir(line), line);
	} else if (take_word(&line, "move")) {
		const char *from = next_word(&line);

		check(rename(from, line), from);
	} else if (take_word(&line, "replace")) {
		command("u");
	} else if (take_word(&line, "write")) {
		close(check(open(line, O_WRONLY), line));
	} else if (take_word(&line, "signal")) {
		check(kill(getpid(), 0), "kill");
	} else {
		die("cannot do '%s'", line);
	}
}

static void make_call(char *unused)
{
	command("a");
	syscall(SYS_faccessat, AT_FDCWD, "holder/cover/file", F_OK, 0);
	command("d");
}

static void start(struct task *task, int cpu, void (*obey)(char *line))
{
	char line[CHANGE_BYTES];

	check(pipe(task->go), "pipe");
	check(pipe(task->done), "pipe");
	if (check(fork(), "fork")) {
		close(task->go[0]);
		close(task->done[1]);
		return;
	}
	close(task->go[1]);
	check(pin(0, cpu), "moving to a CPU");
	/* Above the director, which so runs only when the writer sleeps. */
	check(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 2 }), "scheduling");
	while (read(task->go[0], line, sizeof(line)) > 0) {
		check(chdir(ROOT), ROOT);
		obey(line);
		check(chdir("/"), "/");
		check(write(task->done[1], "", 1), "answering");
	}
	_exit(0);
}

static void order(struct task *task, const char *line)
{
	check(write(task->go[1], line, strlen(line) + 1), "waking a task");
}

static void await(struct task *task)
{
	char byte;

	if (read(task->done[0], &byte, 1) == 1)
		return;
	command("r");
	die("a task died");
}

/* False if the task is left waiting for a grace period, and so for the reader. */
static bool completes(struct task *task, const char *line)
{
	struct pollfd done = { task->done[0], POLLIN };

	order(task, line);
	for (int i = 0; i < NAPS; i++) {
		if (poll(&done, 1, 1)) {
			await(task);
			return true;
		}
	}
	return false;
}

/* One file under two trees, and with a name in each directory that can have a watch. */
static void make_files(void)
{
	static const char * const directories[] = {
		"holder", "holder/cover", "fill", "exe", "watch0", "watch1", "watch2",
	};
	static const char * const links[] = { "watch0/file", "watch1/file", "watch2/file" };

	check(mount("fixture", ROOT, "tmpfs", 0, NULL), "mounting " ROOT);
	check(chdir(ROOT), ROOT);
	for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
		check(mkdir(directories[i], 0755), directories[i]);
	check(mknod("holder/cover/file", S_IFREG | 0644, 0), "the file");
	check(mknod("new", S_IFREG | 0644, 0), "the new file");
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		check(link("holder/cover/file", links[i]), links[i]);
}

static void delete_rule(int fd, struct message *message)
{
	if (message->rule.flags != AUDIT_FILTER_EXIT)
		return;
	audit_frame(message, AUDIT_DEL_RULE, sizeof(message->rule) + message->rule.buflen);
	must(audit_send(fd, message), "deleting a listed rule");
}

/* Returns the number of changes that began while the reader was held. */
static int race(char *changes)
{
	struct task *stuck[1 + ARRAY_SIZE(bystanders)], *bystander = bystanders;
	int count = 0, waiting = 0;

	order(&reader, "");
	if (pwrite(hold, "w", 1, 0) < 0)
		die("the call did not reach the rule that holds it");
	/* The call has been through both trees. Empty them, so that either can go. */
	check(unlink("holder/cover/file"), "the file");
	check(rename("holder/cover", "cover"), "the inner tree");
	while (changes) {
		char *line = strsep(&changes, ";");
		struct task *task = take_word(&line, "then") ? bystander++ : &writer;

		if (task == &writer && waiting)
			continue;
		count += task == &writer;
		if (!completes(task, line))
			stuck[waiting++] = task;
	}
	command("r");
	await(&reader);
	while (waiting)
		await(stuck[--waiting]);
	return count;
}

static void run_case(char *parts)
{
	char *part, *records;

	make_files();
	while (strcmp(part = strsep(&parts, ";"), "hold"))
		change(part);
	printf("%d", race(parts));
	log_sync();
	for (records = log_take(); records;) {
		const char *record = strsep(&records, "\n");

		if (strstr(record, " SYSCALL "))
			printf(" %s", strstr(record, " key=") + strlen(" key="));
		else if (strstr(record, " OBJ_PID "))
			printf(" OBJ_PID");
	}
	putchar('\n');
	/* These take with them every rule that names a file. */
	rmdir("exe");
	check(chdir("/"), "/");
	check(umount(ROOT), "unmounting " ROOT);
	audit_each_rule(control, delete_rule);
}

int main(int argc, char **argv)
{
	struct audit_status status = {
		.mask = AUDIT_STATUS_ENABLED | AUDIT_STATUS_BACKLOG_LIMIT,
		.enabled = 1,
	};
	/* With every syscall in its mask, it would count as a rule for signals. */
	char quiet[] = "-a never,exclude -S faccessat -F msgtype=CONFIG_CHANGE";
	char *script, *line;

	if (argc != 2)
		die("usage: audit_races SCRIPT");
	script = read_file(argv[1], NULL);
	hold = check(open(HOLD, O_WRONLY), HOLD);
	check(mkdir(ROOT, 0755), ROOT);
	/* Nothing that can move may wait behind the held reader. */
	for (pid_t pid = 1; pid <= getpid(); pid++)
		pin(pid, 0);
	write_file("/sys/devices/virtual/workqueue/cpumask", "1", 1);
	control = audit_open();
	must(audit_set(control, status), "enabling audit");
	change(quiet);
	start(&reader, 1, make_call);
	start(&writer, 0, change);
	for (size_t i = 0; i < ARRAY_SIZE(bystanders); i++)
		start(&bystanders[i], 0, change);
	log_setup();
	log_begin("races", true);
	while (*(line = strsep(&script, "\n"))) {
		char *parts = strdup(line);

		current_line = line;
		run_case(parts);
		free(parts);
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* Runs the cases of a script as the audit daemon. README describes the language. */
#include "records.h"

#include <sys/sysinfo.h>
#include <sys/utsname.h>

#define MAX_CALLS	1024
#define MAX_LINE	8192
#define SYNC_EVERY	256
#define CONTEXT		"system_u:system_r:kernel_t:s0-s0:c0"
#define MODULE		"/audit_benchmark.ko"
#define ENFORCING	"/profiles.enforce"
#define COMPLAINING	"/profiles.complain"
#define REPLACE		"/sys/kernel/security/apparmor/.replace"

static const struct options *options;
static int control;
static struct call calls[MAX_CALLS];
static int call_count, line_number;
static char *policy;
static size_t policy_size;

/* A case with expectations is a test: whatever the daemon does in it must succeed. */
static bool is_test, failed, locked, probing, own_inodes;
static unsigned long list_digest, deleted;

/*
 * Distributions backport these, so a version says little. The kernel has each
 * whose case passes.
 */
static struct probe {
	const char *name, *body;
	bool passed;
} probes[] = {
	{ "bpf_audit",
	  "bpf 5 {0x200000001,{0xb7,0x95},\"GPL\"} 48\n"
	  "expect BPF SYSCALL?\n"
	  "close 3" },
	{ "btrfs", "attach btrfs" },
	{ "context_reset",
	  "-a always,exit -S getuid -F saddr_fam=AF_UNIX\n"
	  "socket AF_UNIX SOCK_STREAM\n"
	  "connect 3 <missing> 10\n"
	  "getuid\n"
	  "expect nothing" },
	{ "ext4", "attach ext4" },
	{ "fcaps",
	  "-a always,exit -S setxattr\n"
	  "setxattr \"d/f\" \"security.capability\" [0x2000001] 20\n"
	  "expect SYSCALL[success=yes] CWD PATH" },
	{ "fuse", "attach fuse" },
	{ "io_uring_audit",
	  "-a always,io_uring -S close\n"
	  "async close 99\n"
	  "expect URINGOP" },
	{ "label_rules",
	  "with selinux -a always,exit -S getuid -F subj_type=kernel_t\n"
	  "with apparmor -a always,exit -S getuid -F subj_role=unconfined\n"
	  "getuid\n"
	  "expect SYSCALL" },
	{ "openat2_audit",
	  "-a always,exit -S openat2\n"
	  "openat2 cwd \"d/f\" {O_RDONLY} 24\n"
	  "expect SYSCALL OPENAT2 CWD PATH" },
	{ "overlay", "attach overlay" },
	{ "raw_device", "attach ext4\ndevice open\ndevice close" },
	{ "userns",
	  "-a always,exit -S unshare\n"
	  "unshare CLONE_NEWUSER\n"
	  "expect SYSCALL[success=yes]" },
	{ "xfs", "attach xfs" },
};

static void fail(const char *why, const char *detail)
{
	failed = true;
	if (probing)
		return;
	printf("# line %d: %s\n# %s\n", line_number, current_line, why);
	for (const char *end; *detail; detail = end + !!*end) {
		end = strchrnul(detail, '\n');
		printf("#   %.*s\n", (int)(end - detail), detail);
	}
}

static void result(int err)
{
	if (!err)
		return;
	log_note("result", line_number, err);
	if (is_test)
		fail("failed:", strerror(-err));
}

/* Start afresh the records that the next expectation sees. */
static void open_window(void)
{
	if (is_test) {
		log_sync();
		log_take();
	}
}

static void run_calls(bool block)
{
	if (!call_count && !block)
		return;
	open_window();
	worker_run(calls, call_count, block);
	for (int i = 0; i < call_count; i++)
		log_note("result", calls[i].line, calls[i].result);
	call_count = 0;
	if (!worker_any_stalled())
		call_release_all();
}

static void delete_rule(int fd, struct message *message)
{
	const struct audit_rule_data *rule = &message->rule;
	int err;

	for (unsigned int i = 0; i < rule->field_count; i++)
		list_digest = list_digest * 33 + rule->fields[i] + rule->values[i];
	audit_frame(message, AUDIT_DEL_RULE, sizeof(*rule) + rule->buflen);
	err = audit_send(fd, message);
	if (!locked)
		result(err);
	if (is_test && ++deleted % SYNC_EVERY == 0)
		open_window();
}

static int delete_rules(void)
{
	int count;

	list_digest = 0;
	deleted = 0;
	count = audit_each_rule(control, delete_rule);
	if (count < 0)
		die("listing rules: %s", strerror(-count));
	log_note("listed", count, list_digest);
	return count;
}

static void do_clear(char *rest)
{
	delete_rules();
}

static void do_expect(char *pattern)
{
	char *records, *copy;

	log_sync();
	records = log_take();
	copy = strdup(records);
	if (!expect(pattern, copy))
		fail(*records ? "got:" : "got nothing", records);
	free(copy);
}

static void do_rules(char *count)
{
	if (audit_each_rule(control, NULL) != number(count))
		fail("another number of rules is loaded", "");
}

/* The worker sends the request, so that it is audited. */
static void do_self(char *rule)
{
	static struct message message;

	if (!is_rule(rule))
		die("self needs a rule");
	rule_parse(rule, &message);
	calls[call_count++] = (struct call){
		.nr = __NR_sendto,
		.args = { control, (long)&message, message.header.nlmsg_len },
		.line = line_number,
	};
	run_calls(false);
	result(calls[0].result < 0 ? calls[0].result : audit_ack(control));
}

static void do_message(char *type)
{
	result(audit_request(control, number(type), "text", sizeof("text")));
}

static void do_run(char *rest)
{
}

static void do_block(char *rest)
{
	run_calls(true);
}

static void do_wake(char *rest)
{
	open_window();
	worker_wake();
}

static void do_attach(char *type)
{
	result(attach(type, options));
}

static void do_device(char *line)
{
	static int device = -1;

	if (take_word(&line, "open")) {
		device = options->ext4 ? open(options->ext4, O_RDWR | O_CLOEXEC) : -1;
		result(device < 0 ? -EBUSY : 0);
		if (device >= 0)
			device = private_fd(device, "the device");
	} else if (take_word(&line, "close")) {
		close(device);
		device = -1;
	} else {
		const char *old = next_word(&line);

		overwrite(device, old, line);
	}
}

static void do_handle(char *rest)
{
	const char *path = next_word(&rest);

	result(set_capabilities_by_handle(path, number(rest)));
}

static void do_serve(char *permitted)
{
	fuse_set_capabilities(number(permitted));
}

static void do_respawn(char *rest)
{
	worker_stop();
	worker_start();
}

static void do_guard(char *path)
{
	worker_guard(path);
}

static void do_trim(char *rest)
{
	result(audit_request(control, AUDIT_TRIM, "", 0));
}

static void do_equiv(char *rest)
{
	struct {
		__u32 sizes[2];
		char text[MAX_LINE + 2 * sizeof(ROOT)];
	} request;
	size_t used = 0;

	for (int i = 0; i < 2; i++) {
		request.sizes[i] = sprintf(request.text + used, ROOT "/%s", next_word(&rest));
		used += request.sizes[i];
	}
	result(audit_request(control, AUDIT_MAKE_EQUIV, &request, sizeof(request.sizes) + used));
}

static bool has_apparmor(void)
{
	return options->disposable && !access(ENFORCING, R_OK) && !access(REPLACE, W_OK);
}

static void replace_profiles(const char *path)
{
	size_t size;
	char *profiles = read_file(path, &size);

	result(write_file(REPLACE, profiles, size));
	free(profiles);
}

static void do_profiles(char *mode)
{
	replace_profiles(take_word(&mode, "complain") ? COMPLAINING : ENFORCING);
}

static void do_reload(char *rest)
{
	if (policy) {
		result(write_file("/sys/fs/selinux/load", policy, policy_size));
	} else if (has_apparmor()) {
		/* AppArmor passes over a profile that has not changed. */
		replace_profiles(COMPLAINING);
		replace_profiles(ENFORCING);
	} else {
		die("reload needs --policy");
	}
}

static void do_set(char *rest)
{
	const char *path = next_word(&rest);

	result(write_file(path, rest, strlen(rest)));
}

static void do_lock(char *rest)
{
	result(audit_set(control, (struct audit_status){ AUDIT_STATUS_ENABLED, 2 }));
	locked = true;
}

/* With no argument, note the free memory. With one, allow that many KiB less. */
static void do_memory(char *limit)
{
	static long before;
	struct sysinfo info;
	long now;

	open_window();
	check(sysinfo(&info), "sysinfo");
	now = info.freeram * info.mem_unit / 1024;
	if (!*limit)
		before = now;
	else if (before - now > number(limit))
		fail("more memory is in use", "");
}

static void run_line(char *line);

/* Run the rest COUNT times, with a number from 1 up in place of #. */
static void do_repeat(char *rest)
{
	long count = number(next_word(&rest));
	const char *head = strsep(&rest, "#");
	char line[MAX_LINE + 32];

	for (long i = 1; i <= count; i++) {
		sprintf(line, rest ? "%s%ld%s" : "%s", head, i, rest);
		run_line(line);
		if (i % SYNC_EVERY == 0)
			open_window();
	}
}

static const struct command {
	const char *name;
	void (*run)(char *rest);
	bool lasting;
} commands[] = {
	{ "-D", do_clear },
	{ "attach", do_attach },
	{ "block", do_block },
	{ "device", do_device },
	{ "equiv", do_equiv },
	{ "expect", do_expect },
	{ "guard", do_guard },
	{ "handle", do_handle },
	{ "lock", do_lock, true },
	{ "make", fixture_make, true },
	{ "memory", do_memory },
	{ "message", do_message },
	{ "profiles", do_profiles, true },
	{ "reload", do_reload, true },
	{ "repeat", do_repeat },
	{ "respawn", do_respawn },
	{ "rules", do_rules },
	{ "run", do_run },
	{ "self", do_self },
	{ "serve", do_serve },
	{ "set", do_set, true },
	{ "trim", do_trim },
	{ "wake", do_wake },
};

static bool kernel_is_at_least(const char *version)
{
	struct utsname name;

	uname(&name);
	return strverscmp(name.release, version) >= 0;
}

static bool has_feature(const char *name);

static void run_line(char *line)
{
	struct message message;

	if (take_word(&line, "since") && !kernel_is_at_least(next_word(&line)))
		return;
	if (take_word(&line, "before") && kernel_is_at_least(next_word(&line)))
		return;
	if (take_word(&line, "with") && !has_feature(next_word(&line)))
		return;
	if (take_word(&line, "without") && has_feature(next_word(&line)))
		return;
	if (!*line || *line == '#' || take_word(&line, "needs"))
		return;
	if (is_rule(line)) {
		run_calls(false);
		rule_parse(line, &message);
		result(audit_send(control, &message));
		return;
	}
	for (const struct command *c = commands; c < commands + ARRAY_SIZE(commands); c++) {
		if (!take_word(&line, c->name))
			continue;
		if (c->lasting && !options->disposable)
			die("%s needs --disposable", c->name);
		run_calls(false);
		c->run(line);
		return;
	}
	calls[call_count].line = line_number;
	call_parse(line, &calls[call_count++]);
	if (call_count == MAX_CALLS)
		run_calls(false);
}

static bool b32_works;

static bool try_b32(void)
{
	struct call call = { syscall_number("close", true), { -1 }, .b32 = true, .forked = true };

	worker_start();
	worker_run(&call, 1, false);
	worker_stop();
	return call.result == -EBADF;
}

static bool has_feature(const char *name)
{
	if (!strcmp(name, "disposable"))
		return options->disposable;
	if (!strcmp(name, "selinux"))
		return policy;
	if (!strcmp(name, "apparmor"))
		return has_apparmor();
	if (!strcmp(name, "module"))
		return !access(MODULE, R_OK);
	if (!strcmp(name, "b32"))
		return b32_works;
	if (!strcmp(name, "slow"))
		return options->slow;
	if (!strcmp(name, "own_inodes"))
		return own_inodes;
	if (!strcmp(name, "io_uring"))
		return uring_works();
	for (const struct probe *p = probes; p < probes + ARRAY_SIZE(probes); p++)
		if (!strcmp(name, p->name))
			return p->passed;
	/* Each of these is invalid, and harmless, with such arguments. */
	if (!strcmp(name, "fanotify"))
		return RAW(fanotify_init, -1) == -EINVAL;
	if (!strcmp(name, "bpf"))
		return RAW(bpf, -1) == -EINVAL;
	if (!strcmp(name, "seccomp"))
		return RAW(seccomp, -1) == -EINVAL;
	die("unknown feature '%s'", name);
	return false;
}

/* The first feature on the case's "needs" line that is missing, if any. */
static const char *missing_feature(const char *body)
{
	static char line[MAX_LINE];
	char *rest = line;

	if (sscanf(body, "needs %255[^\n]", line) != 1)
		return NULL;
	while (*rest) {
		const char *name = next_word(&rest);

		if (!has_feature(name))
			return name;
	}
	return NULL;
}

static void run_body(char *body)
{
	char line[MAX_LINE];

	fixture_create(policy);
	worker_start();
	for (line_number = 1; body; line_number++) {
		current_line = strsep(&body, "\n");
		if (!memccpy(line, current_line, 0, sizeof(line)))
			die("the line is too long");
		run_line(line);
	}
	current_line = "the end of the case";
	run_calls(false);
	worker_stop();
	delete_rules();
	fixture_destroy();
	log_sync();
	log_take();
}

static void probe_kernel(void)
{
	own_inodes = fixture_setup();
	b32_works = try_b32();
	probing = true;
	is_test = true;
	for (struct probe *p = probes; p < probes + ARRAY_SIZE(probes); p++) {
		char body[MAX_LINE];

		failed = false;
		log_begin(p->name, true);
		memccpy(body, p->body, 0, sizeof(body));
		run_body(body);
		p->passed = !failed;
	}
	probing = false;
	current_line = NULL;
}

static bool run_case(int index, char *body)
{
	const char *title = strsep(&body, "\n"), *missing;

	body = body ?: "";
	if (locked)
		die("no case can follow one that locks the rules");
	missing = missing_feature(body);
	is_test = strstr(body, "\nexpect ") || strstr(body, " expect ");
	failed = false;
	log_begin(title, is_test);
	if (missing) {
		log_text("skipped", missing);
		printf("ok %d %s # SKIP needs %s\n", index, title, missing);
		return true;
	}
	run_body(*body ? body : NULL);
	if (failed)
		log_text("failed", title);
	printf("%s %d %s\n", failed ? "not ok" : "ok", index, title);
	return !failed;
}

static char *next_case(char *text)
{
	return strstr(text, "\ncase ");
}

/* Returns the number of cases that failed. The script begins with a comment or newline. */
int script_run(char *script, const struct options *chosen)
{
	int count = 0, failures = 0;
	char *at;

	options = chosen;
	if (options->policy) {
		policy = read_file(options->policy, &policy_size);
		/* The kernel's own context is exempt from checks on sockets. */
		if (write_file("/proc/self/attr/current", CONTEXT, sizeof(CONTEXT)))
			die("cannot enter " CONTEXT "; is the policy loaded?");
	}
	control = audit_open();
	worker_setup();
	log_setup();
	probe_kernel();
	log_write_to(options->transcript);
	for (at = next_case(script); at; at = next_case(at + 1))
		count++;
	if (!count)
		die("the script has no case");
	printf("1..%d\n", count);
	at = next_case(script);
	for (int index = 1; at; index++) {
		char *body = at + strlen("\ncase ");

		at = next_case(body);
		if (at)
			*at = '\0';
		failures += !run_case(index, body);
	}
	current_line = NULL;
	log_flush();
	return failures;
}

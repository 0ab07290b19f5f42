// SPDX-License-Identifier: GPL-2.0
/*
 * The rules that the test loads: rules for syscalls that it never measures,
 * in the manner of a STIG, and then directory watches, which cover every
 * syscall. None fires for any task, so they add nothing to a host's log.
 */
#include <stdio.h>
#include <string.h>

#include "report.h"
#include "rules.h"

#if defined(__x86_64__)
#define NATIVE_ARCH	AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH	AUDIT_ARCH_AARCH64
#endif

#define FIRST_USER	1000
#define UNSET_UID	4294967295U
/* Each rule asks for a uid of its own from here up, where no system has users. */
#define UNUSED_UID	4200000000U

#define CALL(name)	{ #name, SYS_##name }

static const struct {
	const char *name;
	int nr;
} unrelated[] = {
	CALL(adjtimex), CALL(settimeofday), CALL(clock_settime), CALL(sethostname),
	CALL(setdomainname), CALL(fchmod), CALL(fchmodat), CALL(fchown),
	CALL(fchownat), CALL(setxattr), CALL(lsetxattr), CALL(fsetxattr),
	CALL(removexattr), CALL(lremovexattr), CALL(fremovexattr), CALL(truncate),
	CALL(ftruncate), CALL(open_by_handle_at), CALL(unlinkat), CALL(renameat2),
	CALL(mknodat), CALL(mount), CALL(umount2), CALL(pivot_root),
	CALL(init_module), CALL(finit_module), CALL(delete_module), CALL(ptrace),
	CALL(swapon), CALL(swapoff), CALL(acct), CALL(reboot),
};

static union {
	struct audit_rule_data data;
	char bytes[sizeof(struct audit_rule_data) + 128];
} storage;

static struct audit_rule_data *const rule = &storage.data;

static void begin(unsigned int list, unsigned int action)
{
	memset(&storage, 0, sizeof(storage));
	rule->flags = list;
	rule->action = action;
}

static void add_syscall(int nr)
{
	rule->mask[AUDIT_WORD(nr)] |= 1U << nr % 32;
}

static void add_field(unsigned int field, unsigned int op, unsigned int value)
{
	rule->fields[rule->field_count] = field;
	rule->fieldflags[rule->field_count] = op;
	rule->values[rule->field_count++] = value;
}

static void add_string(unsigned int field, const char *string)
{
	size_t length = strlen(string);

	add_field(field, AUDIT_EQUAL, length);
	memcpy(storage.bytes + sizeof(*rule) + rule->buflen, string, length);
	rule->buflen += length;
}

static void make_watch(unsigned int index)
{
	char path[64];

	snprintf(path, sizeof(path), WATCH_FORMAT, index);
	memset(rule->mask, 0xff, sizeof(rule->mask));
	add_string(AUDIT_DIR, path);
	add_field(AUDIT_PERM, AUDIT_EQUAL, AUDIT_PERM_WRITE | AUDIT_PERM_ATTR);
}

static void make_unrelated(unsigned int index)
{
	add_syscall(unrelated[index % ARRAY_SIZE(unrelated)].nr);
#ifdef NATIVE_ARCH
	add_field(AUDIT_ARCH, AUDIT_EQUAL, NATIVE_ARCH);
#endif
	/* The kernel compares a new rule with all others, so large sets differ early. */
	if (index < ARRAY_SIZE(unrelated)) {
		add_field(AUDIT_LOGINUID, AUDIT_GREATER_THAN_OR_EQUAL, FIRST_USER);
		add_field(AUDIT_LOGINUID, AUDIT_NOT_EQUAL, UNSET_UID);
	}
	add_field(AUDIT_EUID, AUDIT_EQUAL, UNUSED_UID + index);
}

unsigned int rules_watches(unsigned int total)
{
	return total / 2 < MAX_WATCHES ? total / 2 : MAX_WATCHES;
}

const struct audit_rule_data *rules_get(unsigned int index, unsigned int total)
{
	unsigned int first_watch = total - rules_watches(total);

	begin(AUDIT_FILTER_EXIT, AUDIT_ALWAYS);
	if (index < first_watch)
		make_unrelated(index);
	else
		make_watch(index - first_watch);
	add_string(AUDIT_FILTERKEY, SET_KEY);
	return rule;
}

/* Fires for one call by one task. */
const struct audit_rule_data *rules_probe(pid_t pid, unsigned int flags)
{
	begin(AUDIT_FILTER_EXIT | flags, AUDIT_ALWAYS);
	add_syscall(PROBE_SYSCALL);
	add_field(AUDIT_PID, AUDIT_EQUAL, pid);
	add_field(AUDIT_ARG0, AUDIT_EQUAL, PROBE_ARGUMENT);
	add_string(AUDIT_FILTERKEY, PROBE_KEY);
	return rule;
}

/*
 * The task list is consulted while a new task still has its parent's pid, so
 * this takes the context from the children of @parent and from nobody else.
 */
const struct audit_rule_data *rules_no_context(pid_t parent, unsigned int flags)
{
	begin(AUDIT_FILTER_TASK | flags, AUDIT_NEVER);
	add_field(AUDIT_PID, AUDIT_EQUAL, parent);
	add_string(AUDIT_FILTERKEY, PROBE_KEY);
	return rule;
}

/* The same rules as rules_get(), for auditctl -R. */
void rules_print(unsigned int total)
{
	unsigned int i, watches = rules_watches(total);

	for (i = 0; i < total - watches; i++) {
		printf("-a always,exit");
#ifdef NATIVE_ARCH
		printf(" -F arch=b64");
#endif
		printf(" -S %s", unrelated[i % ARRAY_SIZE(unrelated)].name);
		if (i < ARRAY_SIZE(unrelated))
			printf(" -F auid>=%u -F auid!=%u", FIRST_USER, UNSET_UID);
		printf(" -F euid=%u -F key=" SET_KEY "\n", UNUSED_UID + i);
	}
	for (i = 0; i < watches; i++)
		printf("-a always,exit -S all -F dir=" WATCH_FORMAT " -F perm=wa -F key=%s\n",
		       i, SET_KEY);
}

// SPDX-License-Identifier: GPL-2.0
/* The reasons not to run on a host, each with what to do about it. Nothing here changes it. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "audit_netlink.h"
#include "preflight.h"
#include "report.h"

#define INITIAL_PID_NS	0xeffffffcU
#define INITIAL_USER_NS	0xeffffffdU

/* Zero where the kernel has no such namespaces, or does not let us see. */
static ino_t namespace(const char *path)
{
	struct stat st;

	return stat(path, &st) ? 0 : st.st_ino;
}

static bool differs(const char *path, ino_t initial)
{
	ino_t own = namespace(path);

	return own && initial && own != initial;
}

static bool in_container(void)
{
	return differs("/proc/self/ns/pid", INITIAL_PID_NS) ||
	       differs("/proc/self/ns/user", INITIAL_USER_NS) ||
	       differs("/proc/self/ns/net", namespace("/proc/1/ns/net"));
}

static void need_capability(int capability, const char *name)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3];

	must_sys(syscall(SYS_capget, &header, data), "read the capabilities");
	if (!(data[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)))
		refuse("%s is missing: run as root, with no capability dropped", name);
}

int preflight_connect(void)
{
	int fd;

	if (in_container())
		refuse("this is a container, and audit belongs to the host: run there or in a VM");
	need_capability(CAP_AUDIT_CONTROL, "CAP_AUDIT_CONTROL");
	need_capability(CAP_AUDIT_READ, "CAP_AUDIT_READ");

	fd = audit_open();
	if (fd == -EPROTONOSUPPORT || fd == -EAFNOSUPPORT)
		refuse("the kernel has no audit: boot without audit=0, and with CONFIG_AUDIT=y");
	return must(fd, "open the audit socket");
}

static bool disables_every_task(const struct audit_rule_data *rule)
{
	return rule->flags == AUDIT_FILTER_TASK && rule->action == AUDIT_NEVER &&
	       !rule->field_count;
}

void preflight_check(int fd, bool live, bool no_context)
{
	struct audit_status status;
	struct rule_list list;
	size_t i;

	must(audit_get_status(fd, &status), "read the audit status");
	if (status.failure == AUDIT_FAIL_PANIC)
		refuse("a lost record would panic this host (-f 2): %s",
		       status.enabled == AUDIT_LOCKED ?
		       "take -f 2 and -e 2 out of its rules and reboot" :
		       "run auditctl -f 1 first, and auditctl -f 2 afterwards");
	if (status.enabled == AUDIT_LOCKED && (!live || no_context))
		refuse("the rules are locked (-e 2): use --live alone, or reboot without -e 2");
	if (status.enabled != AUDIT_LOCKED && status.rate_limit)
		refuse("the rate limit (-r %u) could drop records of others: run auditctl -r 0",
		       status.rate_limit);

	must(audit_list_rules(fd, &list), "list the rules");
	for (i = 0; i < list.count && !no_context; i++)
		if (disables_every_task(list.rules[i]))
			refuse("never,task turns syscall audit off: %s",
			       "run auditctl -d never,task, or use --live --no-context");
	if (list.count && !live)
		refuse("other rules are loaded (%zu): measure them as they are with --live",
		       list.count);
	audit_free_rules(&list);
}

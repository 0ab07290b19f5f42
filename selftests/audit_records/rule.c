// SPDX-License-Identifier: GPL-2.0
/*
 * Rules as text. The syntax is auditctl's, but nothing is checked or added:
 * the kernel gets exactly what is written.
 */
#include "records.h"

static const struct name actions[] = {
	{ "never", AUDIT_NEVER },
	{ "always", AUDIT_ALWAYS },
	{ }
};

static const struct name lists[] = {
	{ "exit", AUDIT_FILTER_EXIT },
	{ "task", AUDIT_FILTER_TASK },
	{ "user", AUDIT_FILTER_USER },
	{ "exclude", AUDIT_FILTER_EXCLUDE },
	{ "filesystem", AUDIT_FILTER_FS },
	{ "io_uring", LIST_URING },
	{ }
};

static const struct name operators[] = {
	{ "=", AUDIT_EQUAL },
	{ "!=", AUDIT_NOT_EQUAL },
	{ "<", AUDIT_LESS_THAN },
	{ "<=", AUDIT_LESS_THAN_OR_EQUAL },
	{ ">", AUDIT_GREATER_THAN },
	{ ">=", AUDIT_GREATER_THAN_OR_EQUAL },
	{ "&", AUDIT_BIT_MASK },
	{ "&=", AUDIT_BIT_TEST },
	{ }
};

static const struct name fields[] = {
	{ "key", AUDIT_FILTERKEY },
	{ "arch", AUDIT_ARCH },
	{ "path", AUDIT_WATCH },
	{ "dir", AUDIT_DIR },
	{ "perm", AUDIT_PERM },
	{ "inode", AUDIT_INODE },
	{ "exe", AUDIT_EXE },
	{ "exit", AUDIT_EXIT },
	{ "success", AUDIT_SUCCESS },
	{ "filetype", AUDIT_FILETYPE },
	{ "pid", AUDIT_PID },
	{ "ppid", AUDIT_PPID },
	{ "uid", AUDIT_UID },
	{ "euid", AUDIT_EUID },
	{ "suid", AUDIT_SUID },
	{ "fsuid", AUDIT_FSUID },
	{ "gid", AUDIT_GID },
	{ "egid", AUDIT_EGID },
	{ "sgid", AUDIT_SGID },
	{ "fsgid", AUDIT_FSGID },
	{ "auid", AUDIT_LOGINUID },
	{ "loginuid_set", AUDIT_LOGINUID_SET },
	{ "sessionid", AUDIT_SESSIONID },
	{ "pers", AUDIT_PERS },
	{ "msgtype", AUDIT_MSGTYPE },
	{ "fstype", AUDIT_FSTYPE },
	{ "devmajor", AUDIT_DEVMAJOR },
	{ "devminor", AUDIT_DEVMINOR },
	{ "obj_uid", AUDIT_OBJ_UID },
	{ "obj_gid", AUDIT_OBJ_GID },
	{ "compare", AUDIT_FIELD_COMPARE },
	{ "saddr_fam", AUDIT_SADDR_FAM },
	{ "a0", AUDIT_ARG0 },
	{ "a1", AUDIT_ARG1 },
	{ "a2", AUDIT_ARG2 },
	{ "a3", AUDIT_ARG3 },
	{ "subj_user", AUDIT_SUBJ_USER },
	{ "subj_role", AUDIT_SUBJ_ROLE },
	{ "subj_type", AUDIT_SUBJ_TYPE },
	{ "subj_sen", AUDIT_SUBJ_SEN },
	{ "subj_clr", AUDIT_SUBJ_CLR },
	{ "obj_user", AUDIT_OBJ_USER },
	{ "obj_role", AUDIT_OBJ_ROLE },
	{ "obj_type", AUDIT_OBJ_TYPE },
	{ "obj_lev_low", AUDIT_OBJ_LEV_LOW },
	{ "obj_lev_high", AUDIT_OBJ_LEV_HIGH },
	{ }
};

/* In the order of the AUDIT_PERM_* bits. */
static const char permissions[] = "xwra";

static bool is_path(int field)
{
	return field == AUDIT_WATCH || field == AUDIT_DIR || field == AUDIT_EXE;
}

static bool is_string(int field)
{
	return is_path(field) || field == AUDIT_FILTERKEY ||
	       (field >= AUDIT_SUBJ_USER && field <= AUDIT_OBJ_LEV_HIGH && field != AUDIT_PPID);
}

static long lookup(const struct name *table, const char *name, const char *what)
{
	const struct name *found = find_name(table, name ?: "");

	if (!found)
		die("unknown %s '%s'", what, name ?: "");
	return found->value;
}

static size_t append_string(struct audit_rule_data *rule, int field, char *text)
{
	char *start = rule->buf + rule->buflen;
	size_t size;

	if (sizeof(*rule) + rule->buflen + strlen(text) + PATH_MAX > MAX_MESSAGE)
		die("the rule is too long");
	unescape(text);
	if (field == AUDIT_EXE && !strcmp(text, "self"))
		size = check(readlink("/proc/self/exe", start, PATH_MAX), "/proc/self/exe");
	else if (is_path(field) && !strcmp(text, "."))
		size = stpcpy(start, ROOT) - start;
	else if (is_path(field) && *text != '/')
		size = stpcpy(stpcpy(start, ROOT "/"), text) - start;
	else
		size = stpcpy(start, text) - start;
	rule->buflen += size;
	return size;
}

static __u32 parse_value(struct audit_rule_data *rule, int field, char *text)
{
	__u32 bits = 0;
	struct stat st;

	if (is_string(field))
		return append_string(rule, field, text);
	if (field == AUDIT_INODE && *text == '@')
		return lstat(text + 1, &st) ? UINT32_MAX : st.st_ino;
	if (field != AUDIT_PERM || *text <= '9')
		return number(text);
	for (; *text; text++) {
		const char *letter = strchr(permissions, *text);

		if (!letter)
			die("unknown permission '%c'", *text);
		bits |= 1 << (letter - permissions);
	}
	return bits;
}

static void parse_field(struct audit_rule_data *rule, char *text)
{
	char *sign = text + strcspn(text, "=!<>&");
	char op[3] = { sign[0], sign[0] && sign[1] == '=' ? '=' : '\0' };
	unsigned int i = rule->field_count++;

	if (i == AUDIT_MAX_FIELDS)
		die("too many fields");
	rule->fieldflags[i] = lookup(operators, op, "operator");
	*sign = '\0';
	rule->fields[i] = lookup(fields, text, "field");
	rule->values[i] = parse_value(rule, rule->fields[i], sign + strlen(op));
}

/* Names are 32-bit after arch=b32 or arch!=b64, or with b32: in front. */
static bool names_are_32(const struct audit_rule_data *rule)
{
	for (int i = rule->field_count - 1; i >= 0; i--)
		if (rule->fields[i] == AUDIT_ARCH)
			return (rule->values[i] == ARCH_B32) ==
			       (rule->fieldflags[i] == AUDIT_EQUAL);
	return false;
}

static void parse_syscalls(struct audit_rule_data *rule, char *text)
{
	while (text) {
		char *range = strsep(&text, ","), *name = strsep(&range, "-");
		long first, last;

		if (!strcmp(name, "none"))
			continue;
		if (!strcmp(name, "all")) {
			memset(rule->mask, 0xff, sizeof(rule->mask));
			continue;
		}
		if ((rule->flags & ~AUDIT_FILTER_PREPEND) == LIST_URING)
			first = uring_number(name);
		else if (!strncmp(name, "b32:", 4))
			first = syscall_number(name + 4, true);
		else
			first = syscall_number(name, names_are_32(rule));
		last = range ? number(range) : first;
		if (first < 0 || last >= AUDIT_BITMASK_SIZE * 32)
			die("a rule cannot hold syscall %ld", last);
		for (; first <= last; first++)
			rule->mask[AUDIT_WORD(first)] |= 1U << first % 32;
	}
}

bool is_rule(const char *line)
{
	return line[0] == '-' && line[1] && strchr("aAd", line[1]) && line[2] == ' ';
}

void rule_parse(char *line, struct message *message)
{
	struct audit_rule_data *rule = &message->rule;
	char verb = next_word(&line)[1];
	char *kind = next_word(&line);
	bool every_syscall = true;

	memset(rule, 0, sizeof(*rule));
	rule->action = lookup(actions, strsep(&kind, ","), "action");
	rule->flags = lookup(lists, kind, "list") | (verb == 'A' ? AUDIT_FILTER_PREPEND : 0);
	while (*line) {
		if (take_word(&line, "-F")) {
			parse_field(rule, next_word(&line));
		} else if (take_word(&line, "-S")) {
			parse_syscalls(rule, next_word(&line));
			every_syscall = false;
		} else {
			die("expected -F or -S, not '%s'", line);
		}
	}
	if (every_syscall)
		memset(rule->mask, 0xff, sizeof(rule->mask));
	audit_frame(message, verb == 'd' ? AUDIT_DEL_RULE : AUDIT_ADD_RULE,
		    sizeof(*rule) + rule->buflen);
}

static bool covers(const struct audit_rule_data *rule, int nr)
{
	return nr < AUDIT_BITMASK_SIZE * 32 && rule->mask[AUDIT_WORD(nr)] & 1U << nr % 32;
}

void rule_print(const struct audit_rule_data *rule)
{
	const char *string = rule->buf;
	int runs = 0;

	printf("-a %s,%s", name_of(actions, rule->action), name_of(lists, rule->flags));
	for (unsigned int i = 0; i < rule->field_count; i++) {
		printf(" -F %s%s", name_of(fields, rule->fields[i]),
		       name_of(operators, rule->fieldflags[i]));
		if (is_string(rule->fields[i])) {
			print_escaped(string, rule->values[i]);
			string += rule->values[i];
		} else if (rule->values[i] == ARCH_B64) {
			printf("b64");
		} else if (rule->values[i] == ARCH_B32) {
			printf("b32");
		} else {
			printf("%u", rule->values[i]);
		}
	}
	for (int nr = 0; nr < AUDIT_BITMASK_SIZE * 32; nr++) {
		if (!covers(rule, nr))
			continue;
		if (!nr || !covers(rule, nr - 1))
			printf("%s%d", runs++ ? "," : " -S ", nr);
		else if (!covers(rule, nr + 1))
			printf("-%d", nr);
	}
	puts(runs ? "" : " -S none");
}

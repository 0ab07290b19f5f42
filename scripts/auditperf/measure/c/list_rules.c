// SPDX-License-Identifier: GPL-2.0-only
/* list_rules: where the kernel keeps each rule, and its mask. For guests only. */

#include <err.h>
#include <stdio.h>
#include <string.h>

#include "audit_netlink.h"

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void print_rule(const struct audit_rule_data *rule)
{
	bool directory = false, foreign = false;

	for (unsigned int i = 0; i < rule->field_count; i++) {
		directory |= rule->fields[i] == AUDIT_DIR;
		if (rule->fields[i] == AUDIT_ARCH)
			foreign |= (rule->values[i] == AUDIT_ARCH_X86_64) !=
				   (rule->fieldflags[i] == AUDIT_EQUAL);
	}
	printf("{\"exit\":%s,\"walked\":%s,\"directory\":%s,\"foreign\":%s,\"mask\":\"",
	       truth(rule->flags == AUDIT_FILTER_EXIT), truth(rule_on_exit_list(rule)),
	       truth(directory), truth(foreign));
	for (int word = AUDIT_BITMASK_SIZE - 1; word >= 0; word--)
		printf("%08x", rule->mask[word]);
	puts("\"}");
}

int main(void)
{
	struct rule_list list;
	int result = audit_list_rules(audit_open(), &list);

	if (result)
		errx(1, "cannot list the rules: %s", strerror(-result));
	for (size_t i = 0; i < list.count; i++)
		print_rule(list.rules[i]);
	return 0;
}

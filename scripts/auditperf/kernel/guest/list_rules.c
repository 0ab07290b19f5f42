// SPDX-License-Identifier: GPL-2.0-only
/* list_rules: where the kernel keeps each rule, its fields and its mask. For guests only. */

#include <err.h>
#include <stdio.h>
#include <string.h>

#include "audit_netlink.h"
#include "fields.h"

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

/* A string comes out in hexadecimal, since it may hold any byte. */
static void print_fields(const struct audit_rule_data *rule)
{
	const unsigned char *string = (const unsigned char *)rule->buf;

	for (unsigned int i = 0; i < rule->field_count; i++) {
		printf("%s[%u,%u,", i ? "," : "", rule->fields[i], rule->fieldflags[i]);
		if (!field_is_string(rule->fields[i])) {
			printf("%u]", rule->values[i]);
			continue;
		}
		putchar('"');
		for (unsigned int n = 0; n < rule->values[i]; n++)
			printf("%02x", *string++);
		printf("\"]");
	}
}

static void print_rule(const struct audit_rule_data *rule)
{
	printf("{\"walked\":%s,\"never\":%s,\"fields\":[", truth(rule_on_exit_list(rule)),
	       truth(rule->action == AUDIT_NEVER));
	print_fields(rule);
	printf("],\"mask\":\"");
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

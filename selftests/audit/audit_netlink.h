/* SPDX-License-Identifier: GPL-2.0 */
#ifndef AUDIT_NETLINK_H
#define AUDIT_NETLINK_H

#include <linux/audit.h>
#include <stdbool.h>
#include <stddef.h>

/* Functions that return an int return a negative errno on failure. */

struct rule_list {
	struct audit_rule_data **rules;
	size_t count;
};

int audit_open(void);
int audit_open_log(void);
int audit_read_log(int fd, const char **text);

int audit_get_status(int fd, struct audit_status *status);
int audit_set_enabled(int fd, unsigned int enabled);

int audit_add_rule(int fd, const struct audit_rule_data *rule);
int audit_delete_rule(int fd, const struct audit_rule_data *rule);
int audit_list_rules(int fd, struct rule_list *list);
void audit_free_rules(struct rule_list *list);

bool rule_covers(const struct audit_rule_data *rule, int nr);
bool rule_on_exit_list(const struct audit_rule_data *rule);
bool rule_has_key(const struct audit_rule_data *rule, const char *key);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RULES_H
#define RULES_H

#include <linux/audit.h>
#include <sys/syscall.h>
#include <sys/types.h>

#define DEFAULT_RULES	37
#define MAX_RULES	100000
#define MAX_WATCHES	5

#define STATE_DIR	"/run/audit_bench"
#define WATCH_FORMAT	STATE_DIR "/watch%u"

/* The keys by which the test knows its own rules. */
#define SET_KEY		"audit_bench"
#define PROBE_KEY	"audit_bench_probe"

#define PROBE_SYSCALL	SYS_getppid
#define PROBE_ARGUMENT	0x61756474

unsigned int rules_watches(unsigned int total);
void rules_print(unsigned int total);

/* Each result lasts until the next call. */
const struct audit_rule_data *rules_get(unsigned int index, unsigned int total);

/* Add these with AUDIT_FILTER_PREPEND, ahead of the host's rules, and delete them with 0. */
const struct audit_rule_data *rules_probe(pid_t pid, unsigned int flags);
const struct audit_rule_data *rules_no_context(pid_t parent, unsigned int flags);

#endif

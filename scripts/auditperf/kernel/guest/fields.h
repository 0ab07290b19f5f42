/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef FIELDS_H
#define FIELDS_H

#include <linux/audit.h>
#include <stdbool.h>

/* The value of such a field is the length of its text in the rule's buffer. */
static inline bool field_is_string(unsigned int field)
{
	return field == AUDIT_WATCH || field == AUDIT_DIR || field == AUDIT_EXE ||
	       field == AUDIT_FILTERKEY ||
	       (field >= AUDIT_SUBJ_USER && field <= AUDIT_OBJ_LEV_HIGH && field != AUDIT_PPID);
}

#endif

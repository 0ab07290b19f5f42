/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PREFLIGHT_H
#define PREFLIGHT_H

#include <stdbool.h>

/* audit_status.enabled after auditctl -e 2 */
#define AUDIT_LOCKED	2

int preflight_connect(void);
void preflight_check(int fd, bool live, bool no_context);

#endif

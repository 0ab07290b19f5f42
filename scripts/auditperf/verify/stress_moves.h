/* SPDX-License-Identifier: GPL-2.0 */
#ifndef STRESS_MOVES_H
#define STRESS_MOVES_H

#include "records.h"

#define CALLERS 2

void moves_setup(void);

/* In a caller. */
void moves_start(int caller, bool (*wait_turn)(long moves));
long moves_mark(void);
void moves_finish(void);

/* In the daemon. */
void moves_see_syscall(const char *record);
void moves_see_cwd(const char *record);
void moves_print(void);

bool moves_enough(void);

#endif

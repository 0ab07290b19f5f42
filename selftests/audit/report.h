/* SPDX-License-Identifier: GPL-2.0 */
#ifndef REPORT_H
#define REPORT_H

#define KSFT_PASS	0
#define KSFT_FAIL	1
#define EXIT_USAGE	2
#define KSFT_SKIP	4

#define __with(attribute)	__attribute__((attribute))
#define __printf(a, b)		__with(format(printf, a, b))
#define __noreturn		__with(noreturn)
#define ARRAY_SIZE(a)		(sizeof(a) / sizeof((a)[0]))

void tap_start(void);
void tap_plan(unsigned int tests);
__printf(1, 2) void tap_note(const char *format, ...);
__printf(1, 2) void tap_pass(const char *format, ...);
__printf(2, 3) void tap_skip(const char *name, const char *format, ...);
__printf(2, 3) void tap_fail(const char *name, const char *format, ...);
int tap_finish(void);

__printf(1, 2) void complain(const char *format, ...);

/* These exit, which undoes every change to the host. */
__printf(1, 2) __noreturn void refuse(const char *format, ...);
__printf(1, 2) __noreturn void die(const char *format, ...);

int must(int result, const char *what);
int must_sys(int result, const char *what);

#endif

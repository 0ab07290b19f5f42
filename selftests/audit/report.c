// SPDX-License-Identifier: GPL-2.0
/*
 * KTAP on stdout, and the reason for each failure on stderr too. This does
 * without kselftest.h, so that a bench host can build the test with no tree.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

static char text[1024];
static unsigned int passed, failed, skipped;
static bool started, planned;

#define FORMAT_TEXT()						\
	do {							\
		va_list args;					\
								\
		va_start(args, format);				\
		vsnprintf(text, sizeof(text), format, args);	\
		va_end(args);					\
	} while (0)

static void text_to_stderr(void)
{
	fprintf(stderr, "audit_bench: %s\n", text);
}

static unsigned int tests_run(void)
{
	return passed + failed + skipped;
}

void tap_start(void)
{
	started = true;
	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("TAP version 13");
}

void tap_plan(unsigned int tests)
{
	planned = true;
	printf("1..%u\n", tests);
}

void tap_note(const char *format, ...)
{
	FORMAT_TEXT();
	printf("# %s\n", text);
}

void tap_pass(const char *format, ...)
{
	FORMAT_TEXT();
	passed++;
	printf("ok %u %s\n", tests_run(), text);
}

void tap_skip(const char *name, const char *format, ...)
{
	FORMAT_TEXT();
	skipped++;
	printf("ok %u %s # SKIP %s\n", tests_run(), name, text);
}

void tap_fail(const char *name, const char *format, ...)
{
	FORMAT_TEXT();
	failed++;
	if (started)
		printf("not ok %u %s # %s\n", tests_run(), name, text);
	fprintf(stderr, "audit_bench: %s: %s\n", name, text);
}

int tap_finish(void)
{
	printf("# Totals: pass:%u fail:%u xfail:0 xpass:0 skip:%u error:0\n",
	       passed, failed, skipped);
	return failed ? KSFT_FAIL : KSFT_PASS;
}

void complain(const char *format, ...)
{
	FORMAT_TEXT();
	text_to_stderr();
}

void refuse(const char *format, ...)
{
	FORMAT_TEXT();
	if (started)
		printf(planned ? "Bail out! %s\n" : "1..0 # SKIP %s\n", text);
	text_to_stderr();
	exit(KSFT_SKIP);
}

void die(const char *format, ...)
{
	FORMAT_TEXT();
	if (started)
		printf("Bail out! %s\n", text);
	text_to_stderr();
	exit(KSFT_FAIL);
}

/* For a @result that is a negative errno on failure. */
int must(int result, const char *what)
{
	if (result < 0)
		die("cannot %s: %s", what, strerror(-result));
	return result;
}

/* For a @result that is -1 on failure, with errno set. */
int must_sys(int result, const char *what)
{
	return must(result < 0 ? -errno : result, what);
}

// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes each kind of syscall again and again, each time between the plugin's marks.
 *
 * Usage: audit_probe CALLS FILE MISSING_FILE getpid|read|stat|open|enoent|openfail...
 *
 * The calls are those of the kselftest, and FILE is empty as it is there.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "marks.h"

struct call {
	const char *name;
	long nr, a0, a1, a2;
	int error;
};

/* The window holds the syscall instruction and nothing else of ours. */
static long marked(const struct call *call)
{
	register long flags asm("r10") = 0;
	long result;

	asm volatile(MARK_ASM(MARK_BEGIN)
		     "syscall\n"
		     MARK_ASM(MARK_END)
		     : "=a" (result)
		     : "a" (call->nr), "D" (call->a0), "S" (call->a1), "d" (call->a2), "r" (flags)
		     : "rcx", "r11", "memory");
	return result;
}

static long marked_open_close(const struct call *call)
{
	long result, fd = call->a0;

	asm volatile(MARK_ASM(MARK_BEGIN)
		     "syscall\n"
		     "mov %%rax, %%rdi\n"
		     "mov %[close], %%eax\n"
		     "syscall\n"
		     MARK_ASM(MARK_END)
		     : "=a" (result), "+D" (fd)
		     : "a" (call->nr), "S" (call->a1), "d" (call->a2), [close] "i" (SYS_close)
		     : "rcx", "r11", "memory");
	return fd < 0 ? fd : result;
}

static void repeat(const struct call *call, int times)
{
	while (times--) {
		long result = call->nr == SYS_openat ? marked_open_close(call) : marked(call);

		errno = result < 0 ? -result : 0;
		if (errno != call->error)
			err(1, "error: unexpected result from %s", call->name);
	}
}

static void run(const char *name, int times, long file, long missing)
{
	static struct stat buffer;
	const struct call calls[] = {
		{ "getpid", SYS_getpid },
		{ "read", SYS_read, open((char *)file, O_RDONLY), (long)&buffer, 1 },
		{ "stat", SYS_newfstatat, AT_FDCWD, file, (long)&buffer },
		{ "open", SYS_openat, AT_FDCWD, file, O_RDONLY },
		{ "enoent", SYS_newfstatat, AT_FDCWD, missing, (long)&buffer, ENOENT },
		{ "openfail", SYS_openat, AT_FDCWD, missing, O_RDONLY, ENOENT },
	};
	size_t i;

	for (i = 0; i < sizeof(calls) / sizeof(*calls); i++) {
		if (!strcmp(name, calls[i].name)) {
			repeat(&calls[i], times);
			return;
		}
	}
	errx(2, "error: no such call: %s", name);
}

int main(int argc, char **argv)
{
	int i;

	if (argc < 5)
		errx(2, "usage: audit_probe CALLS FILE MISSING_FILE SYSCALL...");
	MARK(MARK_ARM);
	for (i = 4; i < argc; i++)
		run(argv[i], atoi(argv[1]), (long)argv[2], (long)argv[3]);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Calls whose records are long, odd or many. The recorded ones give all four
 * arguments, and point only to static memory, so that a0 to a3 are the same in
 * every boot.
 */
#include "delivery.h"

#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <time.h>
#include <linux/capability.h>

#define CALL(nr, a, b, c, d) \
	syscall(__NR_##nr, (long)(a), (long)(b), (long)(c), (long)(d))
#define MOST_ARGUMENTS	1001

static char text[20000];
static char *arguments[MOST_ARGUMENTS + 1];

static char *run_of(char c, int length)
{
	text[length] = '\0';
	return memset(text, c, length);
}

static void look_up(const char *name)
{
	CALL(faccessat, AT_FDCWD, name, F_OK, 0);
}

void call_once(void)
{
	look_up(".");
}

void call_burst(void)
{
	for (int i = 0; i < 40; i++)
		CALL(faccessat, AT_FDCWD, ".", F_OK, i);
}

/* The rules do not cover the exit, so the child's only event is its execve. */
static void execute(const char *program, int count, char *each)
{
	for (int i = 0; i < count; i++)
		arguments[i] = each;
	arguments[count] = NULL;
	if (!check(fork(), "fork")) {
		CALL(execve, program, arguments, 0, 0);
		_exit(0);
	}
	wait(NULL);
}

void call_each_kind(void)
{
	static const struct sockaddr_un address = { AF_UNIX, "missing" };

	look_up(".");
	CALL(connect, socket(AF_UNIX, SOCK_STREAM, 0), &address, sizeof(address), 0);
	execute("bin/b64", 2, "x");
}

/* Every length at which a buffer can end. A quote makes a name take twice the room. */
void call_with_names(void)
{
	for (int length = 1; length <= 1800; length++)
		look_up(run_of('n', length));
	for (int length = 1; length <= 900; length++)
		look_up(run_of('"', length));
	look_up(run_of('n', PATH_MAX - 1));
	look_up(run_of('"', PATH_MAX - 1));
	for (int c = 1; c <= UCHAR_MAX; c++)
		look_up(run_of(c, 1));
}

static void enter(const char *name)
{
	mkdir(name, 0777);
	check(chdir(name), "chdir");
}

/* Directories and programs whose paths are around 256 bytes, removed, and too long. */
void call_in_directories(void)
{
	for (int length = 215; length <= 245; length++) {
		enter(run_of('d', length));
		check(link("../bin/b64", "p"), "link");
		execute("p", 1, "x");
		check(unlink("p"), "unlink");
		check(unlinkat(open("..", O_PATH), text, AT_REMOVEDIR), "rmdir");
		call_once();
		check(chdir(ROOT), ROOT);
	}
	for (int depth = 0; depth < 18; depth++) {
		enter(run_of(depth == 9 ? ' ' : 'd', NAME_MAX));
		call_once();
	}
}

/* From about 7,400 bytes an argument is split, and so is its record. */
void call_with_arguments(void)
{
	static const int counts[] = { 1, 2, 10, 11, 20, 101, MOST_ARGUMENTS };

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		execute("bin/b64", counts[i], "");
		execute("bin/b64", counts[i], "plain");
		execute("bin/b32", counts[i], "two words");
	}
	for (int length = 100; length <= 1800; length += 7)
		execute("bin/b64", 1, run_of('a', length));
	for (int length = 7380; length <= 7510; length += 5) {
		execute("bin/b64", 2, run_of('a', length));
		execute("bin/b64", 2, run_of('"', length / 2));
	}
	execute("bin/b64", 3, run_of('a', sizeof(text) - 1));
}

static void look_at_node(mode_t mode, dev_t device, uid_t owner)
{
	check(mknod("node", mode, device), "mknod");
	check(chown("node", owner, ~owner), "chown");
	check(chmod("node", mode & ~S_IFMT), "chmod");
	look_up("node");
	check(unlink("node"), "unlink");
}

void call_with_values(void)
{
	static const struct vfs_ns_cap_data caps = {
		VFS_CAP_REVISION_3 | VFS_CAP_FLAGS_EFFECTIVE, { { 1, 2 }, { 4, 8 } }, 4000000000
	};
	int fd = check(open("d/f", O_RDONLY), "d/f");

	for (int bit = 0; bit < 64; bit++) {
		unsigned long value = 1UL << bit;

		CALL(lseek, fd, value - 1, SEEK_SET, value);
		CALL(lseek, -value, ~value, value | 9, -1);
	}
	look_at_node(S_IFREG, 0, 1);
	look_at_node(S_IFIFO | 07777, 0, 0x7fffffff);
	look_at_node(S_IFCHR | 1, makedev(1, 15), 0x80000000);
	look_at_node(S_IFBLK | 0640, makedev(0xfff, 0xfffff), 0xfffffffe);
	/* A kernel may have no xattrs on tmpfs, or no such version. */
	setxattr("d/f", "security.capability", &caps, sizeof(caps), 0);
	look_up("d/f");
	look_up("d/g");
	look_up("d/secret");
	personality(PER_LINUX32 | ADDR_NO_RANDOMIZE);
	write_file("/proc/self/comm", "a \"b\"", 5);
	write_file("/proc/self/loginuid", "4294967294", 10);
	check(setresgid(0x80000000, 9, 10), "setresgid");
	check(setresuid(0xfffffffe, 999999999, 1000000000), "setresuid");
	call_once();
}

/* The stamp is the coarse clock, which stays as it was set until the next tick. */
void call_at_set_times(void)
{
	static const struct timespec times[] = {
		{ 999999999, 0 }, { 1000000000, 7000000 }, { 2147483648, 42999999 },
		{ 4294967296, 100000000 }, { 4294967297, 990000000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		struct timespec before, now;

		clock_gettime(CLOCK_REALTIME_COARSE, &before);
		do
			clock_gettime(CLOCK_REALTIME_COARSE, &now);
		while (now.tv_nsec == before.tv_nsec);
		check(clock_settime(CLOCK_REALTIME, &times[i]), "setting the clock");
		call_once();
	}
}

static void set_failslab(const char *name, long value)
{
	char path[100], digits[24];

	sprintf(path, "/sys/kernel/debug/failslab/%s", name);
	if (write_file(path, digits, sprintf(digits, "%ld", value)))
		die("cannot set %s", path);
}

/* Allocations succeed up to so many bytes, and then all fail. The first call is spared. */
void call_without_memory(void)
{
	int doomed = check(open("/proc/self/make-it-fail", O_WRONLY), "make-it-fail");
	int fd = check(open("d/f", O_RDONLY), "d/f");

	CALL(fchmod, fd, 0666, 0, 0);
	set_failslab("task-filter", 1);
	set_failslab("times", -1);
	set_failslab("probability", 100);
	for (int bytes = 0; bytes < 32768; bytes += 128) {
		set_failslab("space", bytes);
		check(write(doomed, "1", 1), "make-it-fail");
		CALL(fchmod, fd, 0666, 0, 0);
		check(write(doomed, "0", 1), "make-it-fail");
	}
	set_failslab("probability", 0);
}

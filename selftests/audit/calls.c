// SPDX-License-Identifier: GPL-2.0
/* The calls that can be measured. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/xattr.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"
#include "report.h"

#ifdef SYS_newfstatat
#define STAT_SYSCALL	SYS_newfstatat
#else
#define STAT_SYSCALL	SYS_fstatat64
#endif

#ifdef SYS_vfork
#define VFORK_SYSCALL	SYS_vfork
#else
#define VFORK_SYSCALL	SYS_clone
#endif

#define NOBODY	65534
#define PROGRAM	"/bin/true"

static const char *file_name, *missing_name;
static int data_fd = -1, socket_fd = -1;
static mode_t data_mode;

static bool loop_getpid(unsigned int count)
{
	long result = -1;

	while (count--)
		result = syscall(SYS_getpid);
	return result > 0;
}

/* The file is empty, so every call does the same work. */
static bool loop_read(unsigned int count)
{
	long result = -1;
	char byte;

	while (count--)
		result = syscall(SYS_read, data_fd, &byte, 1);
	return !result;
}

static long repeat_stat(const char *path, unsigned int count)
{
	struct stat64 st;
	long result = -1;

	while (count--)
		result = syscall(STAT_SYSCALL, AT_FDCWD, path, &st, 0);
	return result;
}

static bool loop_stat(unsigned int count)
{
	return !repeat_stat(file_name, count);
}

static bool loop_enoent(unsigned int count)
{
	return repeat_stat(missing_name, count) && errno == ENOENT;
}

static bool loop_open(unsigned int count)
{
	long result = -1;

	while (count--)
		result = syscall(SYS_close, syscall(SYS_openat, AT_FDCWD, file_name, O_RDONLY, 0));
	return !result;
}

static bool open_fails(const char *path, unsigned int count, int error)
{
	long result = 0;

	while (count--)
		result = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY, 0);
	return result < 0 && errno == error;
}

static bool loop_openfail(unsigned int count)
{
	return open_fails(missing_name, count, ENOENT);
}

static bool loop_denied(unsigned int count)
{
	return open_fails(file_name, count, EACCES);
}

static bool loop_futex(unsigned int count)
{
	static int word;
	long result = -1;

	while (count--)
		result = syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
	return !result;
}

static bool loop_fchmod(unsigned int count)
{
	long result = -1;

	while (count--)
		result = syscall(SYS_fchmod, data_fd, data_mode);
	return !result;
}

static bool loop_rename(unsigned int count)
{
	long result = -1;

	while (count--)
		result = syscall(SYS_renameat2, AT_FDCWD, file_name, AT_FDCWD, missing_name, 0) ?:
			 syscall(SYS_renameat2, AT_FDCWD, missing_name, AT_FDCWD, file_name, 0);
	return !result;
}

static bool loop_chdir(unsigned int count)
{
	long result = -1;

	while (count--)
		result = syscall(SYS_chdir, ".");
	return !result;
}

/* Capabilities are what a lookup reads, so this is the dearest xattr for audit. */
static bool loop_setxattr(unsigned int count)
{
	const struct vfs_cap_data none = { htole32(VFS_CAP_REVISION_2) };
	long result = -1;

	while (count--)
		result = syscall(SYS_setxattr, file_name, XATTR_NAME_CAPS, &none, sizeof(none), 0);
	return !result && !syscall(SYS_fremovexattr, data_fd, XATTR_NAME_CAPS);
}

/* A datagram socket only notes the address, so nothing is sent. */
static bool loop_connect(unsigned int count)
{
	const struct sockaddr_in discard = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	long result = -1;

	while (count--)
		result = syscall(SYS_connect, socket_fd, &discard, sizeof(discard));
	return !result;
}

static bool succeeds(pid_t child)
{
	int status;

	return child > 0 && wait4(child, &status, 0, NULL) == child && !status;
}

static bool loop_fork(unsigned int count)
{
	bool ok = true;

	while (ok && count--) {
		pid_t child = fork();

		if (!child)
			_exit(0);
		ok = succeeds(child);
	}
	return ok;
}

static pid_t spawn(char **argv)
{
	static char *envp[1];
	pid_t child = vfork();

	if (!child) {
		execve(PROGRAM, argv, envp);
		_exit(127);
	}
	return child;
}

static bool repeat_exec(char **argv, unsigned int count)
{
	bool ok = true;

	while (ok && count--)
		ok = succeeds(spawn(argv));
	return ok;
}

static bool loop_exec(unsigned int count)
{
	static char *argv[2] = { PROGRAM };

	return repeat_exec(argv, count);
}

/* Twenty arguments after the program's name, of a compiler's usual length. */
static bool loop_exec20(unsigned int count)
{
	static char *argv[22] = { PROGRAM, [1 ... 20] = "-I./include/linux" };

	return repeat_exec(argv, count);
}

static const struct call calls[] = {
	{ "getpid", loop_getpid, 1, { SYS_getpid } },
	{ "read", loop_read, 1, { SYS_read } },
	{ "stat", loop_stat, 1, { STAT_SYSCALL } },
	{ "open", loop_open, 2, { SYS_openat, SYS_close } },
	{ "enoent", loop_enoent, 1, { STAT_SYSCALL } },
	{ "openfail", loop_openfail, 1, { SYS_openat } },
	{ "denied", loop_denied, 1, { SYS_openat }, .unprivileged = true },
	{ "futex", loop_futex, 1, { SYS_futex } },
	{ "fchmod", loop_fchmod, 1, { SYS_fchmod } },
	{ "rename", loop_rename, 2, { SYS_renameat2, SYS_renameat2 } },
	{ "chdir", loop_chdir, 1, { SYS_chdir } },
	{ "setxattr", loop_setxattr, 2, { SYS_setxattr, SYS_fremovexattr } },
	{ "connect", loop_connect, 1, { SYS_connect } },
	{ "fork", loop_fork, 3, { SYS_clone, SYS_exit_group, SYS_wait4 }, .spawns = true },
	{ "exec", loop_exec, 4, { SYS_execve, VFORK_SYSCALL, SYS_exit_group, SYS_wait4 },
	  .spawns = true },
	{ "exec20", loop_exec20, 4, { SYS_execve, VFORK_SYSCALL, SYS_exit_group, SYS_wait4 },
	  .spawns = true },
};

static_assert(ARRAY_SIZE(calls) <= MAX_CALLS, "MAX_CALLS is too small");

const struct call *find_call(const char *name)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(calls); i++)
		if (!strcmp(calls[i].name, name))
			return &calls[i];
	return NULL;
}

const char *call_names(void)
{
	static char text[MAX_CALLS * 16];
	size_t i, used = 0;

	for (i = 0; i < ARRAY_SIZE(calls); i++)
		used += sprintf(text + used, "%s%s", i ? ", " : "", calls[i].name);
	return text;
}

/* @file is empty and only its owner may read it. @missing does not exist. */
bool calls_prepare(const char *file, const char *missing)
{
	struct stat st;

	file_name = file;
	missing_name = missing;
	if (data_fd >= 0)
		close(data_fd);
	data_fd = open(file, O_RDONLY | O_CLOEXEC);
	if (data_fd < 0 || fstat(data_fd, &st))
		return false;
	data_mode = st.st_mode & ALLPERMS;
	return true;
}

/* Get ready for the loop of @call. */
void call_select(const struct call *call)
{
	static bool unprivileged;

	if (call->unprivileged != unprivileged)
		setfsuid(call->unprivileged ? NOBODY : geteuid());
	unprivileged = call->unprivileged;
	if (call->loop == loop_connect && socket_fd < 0)
		socket_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

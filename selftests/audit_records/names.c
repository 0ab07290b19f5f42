// SPDX-License-Identifier: GPL-2.0
/* The names that a script may use for numbers. */
#include "records.h"

#include <sys/ipc.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/timex.h>
#include <linux/io_uring.h>

#define NAME(x) { #x, x }
#define TYPE(x) { #x, AUDIT_##x }

/*
 * Sorted, with the 64-bit and the 32-bit number. No one header has both. Only i386
 * has socketcall. Where arm64 has no such call, the number is that of its stand-in.
 */
static const struct syscall {
	const char *name;
	short x86[2], arm[2];
} syscalls[] = {
	{ "access", { 21, 33 }, { 48, 33 } },
	{ "adjtimex", { 159, 124 }, { 171, 124 } },
	{ "bind", { 49, 361 }, { 200, 282 } },
	{ "bpf", { 321, 357 }, { 280, 386 } },
	{ "capset", { 126, 185 }, { 91, 185 } },
	{ "chdir", { 80, 12 }, { 49, 12 } },
	{ "chmod", { 90, 15 }, { 53, 15 } },
	{ "chown", { 92, 182 }, { 54, 182 } },
	{ "chroot", { 161, 61 }, { 51, 61 } },
	{ "clone3", { 435, 435 }, { 435, 435 } },
	{ "close", { 3, 6 }, { 57, 6 } },
	{ "connect", { 42, 362 }, { 203, 283 } },
	{ "creat", { 85, 8 }, { 56, 8 } },
	{ "delete_module", { 176, 129 }, { 106, 129 } },
	{ "execve", { 59, 11 }, { 221, 11 } },
	{ "execveat", { 322, 358 }, { 281, 387 } },
	{ "exit", { 60, 1 }, { 93, 1 } },
	{ "exit_group", { 231, 252 }, { 94, 248 } },
	{ "faccessat", { 269, 307 }, { 48, 334 } },
	{ "fchdir", { 81, 133 }, { 50, 133 } },
	{ "fchmod", { 91, 94 }, { 52, 94 } },
	{ "fchown", { 93, 95 }, { 55, 95 } },
	{ "finit_module", { 313, 350 }, { 273, 379 } },
	{ "fremovexattr", { 199, 237 }, { 16, 237 } },
	{ "fsetxattr", { 190, 228 }, { 7, 228 } },
	{ "ftruncate", { 77, 93 }, { 46, 93 } },
	{ "getpid", { 39, 20 }, { 172, 20 } },
	{ "getppid", { 110, 64 }, { 173, 64 } },
	{ "getuid", { 102, 24 }, { 174, 24 } },
	{ "getxattr", { 191, 229 }, { 8, 229 } },
	{ "io_uring_enter", { 426, 426 }, { 426, 426 } },
	{ "kill", { 62, 37 }, { 129, 37 } },
	{ "link", { 86, 9 }, { 37, 9 } },
	{ "linkat", { 265, 303 }, { 37, 330 } },
	{ "lseek", { 8, 19 }, { 62, 19 } },
	{ "lstat", { 6, 107 }, { 79, 107 } },
	{ "mkdir", { 83, 39 }, { 34, 39 } },
	{ "mkdirat", { 258, 296 }, { 34, 323 } },
	{ "mknod", { 133, 14 }, { 33, 14 } },
	{ "mmap", { 9, 90 }, { 222, 192 } },
	{ "mount", { 165, 21 }, { 40, 21 } },
	{ "mq_open", { 240, 277 }, { 180, 274 } },
	{ "mq_unlink", { 241, 278 }, { 181, 275 } },
	{ "msgctl", { 71, 402 }, { 187, 304 } },
	{ "open", { 2, 5 }, { 56, 5 } },
	{ "openat", { 257, 295 }, { 56, 322 } },
	{ "openat2", { 437, 437 }, { 437, 437 } },
	{ "personality", { 135, 136 }, { 92, 136 } },
	{ "pipe", { 22, 42 }, { 59, 42 } },
	{ "pivot_root", { 155, 217 }, { 41, 218 } },
	{ "read", { 0, 3 }, { 63, 3 } },
	{ "readlink", { 89, 85 }, { 78, 85 } },
	{ "readv", { 19, 145 }, { 65, 145 } },
	{ "removexattr", { 197, 235 }, { 14, 235 } },
	{ "rename", { 82, 38 }, { 38, 38 } },
	{ "renameat", { 264, 302 }, { 38, 329 } },
	{ "rmdir", { 84, 40 }, { 35, 40 } },
	{ "seccomp", { 317, 354 }, { 277, 383 } },
	{ "sendto", { 44, 369 }, { 206, 290 } },
	{ "setfsgid", { 123, 139 }, { 152, 139 } },
	{ "setfsuid", { 122, 138 }, { 151, 138 } },
	{ "setgroups", { 116, 81 }, { 159, 81 } },
	{ "setns", { 308, 346 }, { 268, 375 } },
	{ "setresgid", { 119, 170 }, { 149, 170 } },
	{ "setresuid", { 117, 164 }, { 147, 164 } },
	{ "setxattr", { 188, 226 }, { 5, 226 } },
	{ "socket", { 41, 359 }, { 198, 281 } },
	{ "socketcall", { 102, 102 }, { 102, 102 } },
	{ "socketpair", { 53, 360 }, { 199, 288 } },
	{ "stat", { 4, 106 }, { 79, 106 } },
	{ "swapoff", { 168, 115 }, { 225, 115 } },
	{ "symlink", { 88, 83 }, { 36, 83 } },
	{ "tkill", { 200, 238 }, { 130, 238 } },
	{ "truncate", { 76, 92 }, { 45, 92 } },
	{ "umount2", { 166, 52 }, { 39, 52 } },
	{ "unlink", { 87, 10 }, { 35, 10 } },
	{ "unlinkat", { 263, 301 }, { 35, 328 } },
	{ "unshare", { 272, 310 }, { 97, 337 } },
	{ "wait4", { 61, 114 }, { 260, 114 } },
	{ "write", { 1, 4 }, { 64, 4 } },
	{ "writev", { 20, 146 }, { 66, 146 } },
};

/* The arguments of each stand-in. A0 to A2 are those that the script gives. */
enum { CWD = AT_FDCWD, A0 = INT_MIN, A1, A2 };

static const struct stand_in {
	const char *name;
	int args[6];
} stand_ins[] = {
	{ "access", { CWD, A0, A1 } },
	{ "chmod", { CWD, A0, A1 } },
	{ "chown", { CWD, A0, A1, A2 } },
	{ "creat", { CWD, A0, O_CREAT | O_WRONLY | O_TRUNC, A1 } },
	{ "link", { CWD, A0, CWD, A1 } },
	{ "lstat", { CWD, A0, A1, AT_SYMLINK_NOFOLLOW } },
	{ "mkdir", { CWD, A0, A1 } },
	{ "mknod", { CWD, A0, A1, A2 } },
	{ "open", { CWD, A0, A1, A2 } },
	{ "pipe", { A0 } },
	{ "readlink", { CWD, A0, A1, A2 } },
	{ "rename", { CWD, A0, CWD, A1 } },
	{ "rmdir", { CWD, A0, AT_REMOVEDIR } },
	{ "stat", { CWD, A0, A1 } },
	{ "symlink", { A0, CWD, A1 } },
	{ "unlink", { CWD, A0 } },
};

static const struct name uring_ops[] = {
	{ "openat", IORING_OP_OPENAT },
	{ "openat2", IORING_OP_OPENAT2 },
	{ "close", IORING_OP_CLOSE },
	{ "connect", IORING_OP_CONNECT },
	{ "renameat", 35 },
	{ "unlinkat", 36 },
	{ "mkdirat", 37 },
	{ "fsetxattr", 41 },
	{ }
};

static const struct name constants[] = {
	{ "cwd", AT_FDCWD },
	{ "b64", ARCH_B64 },
	{ "b32", ARCH_B32 },
	{ "unset", UINT32_MAX },
	{ "file", S_IFREG },
	{ "dir", S_IFDIR },
	{ "link", S_IFLNK },
	{ "character", S_IFCHR },
	{ "fifo", S_IFIFO },
	NAME(O_RDONLY),
	NAME(O_WRONLY),
	NAME(O_RDWR),
	NAME(O_CREAT),
	NAME(O_EXCL),
	NAME(O_TRUNC),
	NAME(O_PATH),
	NAME(O_NOFOLLOW),
	NAME(O_TMPFILE),
	NAME(AT_REMOVEDIR),
	NAME(AF_UNIX),
	NAME(AF_INET),
	NAME(SOCK_STREAM),
	NAME(SOCK_DGRAM),
	NAME(IPC_SET),
	NAME(IPC_STAT),
	NAME(MS_BIND),
	NAME(MS_REC),
	NAME(MNT_DETACH),
	NAME(CLONE_FS),
	NAME(CLONE_NEWNS),
	NAME(CLONE_NEWUSER),
	NAME(ADJ_SETOFFSET),
	NAME(ADJ_FREQUENCY),
	NAME(EACCES),
	NAME(EBADF),
	NAME(EEXIST),
	NAME(EIO),
	NAME(ENOENT),
	NAME(EPERM),
	{ }
};

const struct name record_types[] = {
	TYPE(SYSCALL),
	TYPE(PATH),
	TYPE(CWD),
	TYPE(PROCTITLE),
	TYPE(EOE),
	TYPE(CONFIG_CHANGE),
	TYPE(AVC),
	TYPE(SOCKADDR),
	TYPE(SOCKETCALL),
	TYPE(EXECVE),
	TYPE(IPC),
	TYPE(IPC_SET_PERM),
	TYPE(OBJ_PID),
	TYPE(FD_PAIR),
	TYPE(MMAP),
	TYPE(MQ_OPEN),
	TYPE(CAPSET),
	TYPE(BPRM_FCAPS),
	TYPE(SECCOMP),
	TYPE(LOGIN),
	TYPE(USER),
	TYPE(ANOM_LINK),
	TYPE(FANOTIFY),
	TYPE(BPF),
	TYPE(KERN_MODULE),
	TYPE(TIME_INJOFFSET),
	TYPE(TIME_ADJNTPVAL),
	TYPE(MAC_POLICY_LOAD),
	TYPE(SELINUX_ERR),
	{ "URINGOP", 1336 },
	{ "OPENAT2", 1337 },
	{ }
};

static long term(const char *text)
{
	const struct name *name;
	char *end;
	long value;

	if (*text == '-')
		return -term(text + 1);
	if (!strncmp(text, "SYS_", 4))
		return syscall_number(text + 4, false);
	if (*text >= '0' && *text <= '9') {
		value = strtoul(text, &end, 0);
		if (*end)
			die("%s is not a number", text);
		return value;
	}
	name = find_name(constants, text) ?: find_name(record_types, text);
	if (!name)
		die("unknown name '%s'", text);
	return name->value;
}

/* Numbers and names, joined by |. */
long number(char *text)
{
	long value = 0;

	while (text)
		value |= term(strsep(&text, "|"));
	return value;
}

/* Both tables' entries begin with a name. */
static int compare_name(const void *name, const void *entry)
{
	return strcmp(name, *(const char * const *)entry);
}

long syscall_number(const char *name, bool b32)
{
	const struct syscall *found;

	if (*name < 'a')
		return term(name);
	found = bsearch(name, syscalls, ARRAY_SIZE(syscalls), sizeof(*found), compare_name);
	if (!found)
		die("unknown syscall '%s'; give its number", name);
	return (IS_ARM64 ? found->arm : found->x86)[b32];
}

/* As syscall_number(), and make args fit the call that has that number. */
long syscall_arrange(const char *name, bool b32, long args[6])
{
	const long given[] = { args[0], args[1], args[2] };
	const struct stand_in *found = NULL;

	if (IS_ARM64 && !b32)
		found = bsearch(name, stand_ins, ARRAY_SIZE(stand_ins), sizeof(*found),
				compare_name);
	for (size_t i = 0; found && i < ARRAY_SIZE(found->args); i++)
		args[i] = found->args[i] > A2 ? found->args[i] : given[found->args[i] - A0];
	return syscall_number(name, b32);
}

long uring_number(const char *name)
{
	const struct name *op = find_name(uring_ops, name);

	return op ? op->value : term(name);
}
